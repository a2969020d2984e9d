"""The messages that the worklist's process sends to the analysis queue while it analyzes a study."""

from dataclasses import dataclass, field

from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.services.worker_process import Query


@dataclass(eq=False)
class AnalysisProgress:
    """The work that is done on one series. As a message, it has only what has not been sent before."""

    slice_results: dict[int, SliceResult] = field(default_factory=dict)
    partial_result: SeriesResult | None = None
    """The result of the tasks that have finished."""
    encoded_result: bytes | None = None
    """The complete result."""

    def update(self, increment: AnalysisProgress) -> None:
        """Add the work in `increment`. A complete result replaces the partial work, to release its memory."""
        if increment.encoded_result:
            self.encoded_result = increment.encoded_result
            self.slice_results = {}
            self.partial_result = None
        else:
            self.slice_results.update(increment.slice_results)
            self.partial_result = increment.partial_result or self.partial_result


@dataclass(frozen=True)
class ClaimQuery(Query):
    """Asks to analyze the series with `cache_key`. The reply is the `AnalysisProgress` that exists for it."""

    cache_key: str


class CheckpointQuery(Query):
    """Asks to continue. The reply is the index of the visible slice, or None if the series is not on screen."""
