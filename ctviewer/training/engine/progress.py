"""Reports the progress of a run through its stages, and estimates the remaining time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ctviewer.training.engine.schedule import EpochMetrics

_MIN_REPORT_INTERVAL_S = 0.2
_MIN_ESTIMATION_TIME_S = 2


@dataclass(frozen=True)
class TrainingProgress:
    """The progress of a run."""

    stage: str
    completed_fraction: float
    """The completed fraction of the entire run."""
    remaining_s: float | None
    history: tuple[EpochMetrics, ...]
    """The completed epochs of the current stage."""

    @property
    def remaining_time_text(self) -> str:
        return "" if self.remaining_s is None else f"{format_duration(self.remaining_s)} left"


def format_duration(seconds: float) -> str:
    """Return `seconds` as an approximate duration, such as "about 3 min"."""
    if seconds < 50:
        return "under a minute"
    if seconds < 5400:
        return f"about {round(seconds / 60)} min"
    return f"about {seconds / 3600:.1f} h"


class ProgressMonitor:
    """Passes the progress of a run to `callback`, which may raise an exception to cancel the run."""

    def __init__(self, callback: Callable[[TrainingProgress], None] = lambda progress: None) -> None:
        self._callback = callback
        self._stage_name = ""
        self._stage_weight = 0.0
        self._completed_weight = 0.0
        self._total_weight = 0.0
        self._estimate_origin: tuple[float, float] | None = None
        """The time and the completed fraction from which the speed is measured."""
        self._last_report_time = 0.0
        self.history: tuple[EpochMetrics, ...] = ()

    def set_total_weight(self, total_weight: float) -> None:
        """Set the sum of the weights of the following stages. Preceding stages are not counted."""
        self._total_weight = total_weight
        self._completed_weight = 0
        self._stage_weight = 0

    def begin_stage(self, name: str, weight: float = 0) -> None:
        """Begin the stage `name`, which contributes `weight` to the total weight."""
        self._completed_weight += self._stage_weight
        self._stage_name = name
        self._stage_weight = weight
        self.history = ()
        self.report_progress(0, force=True)

    def reset_time_estimate(self) -> None:
        """Measure the speed from now on. Call it after restoring a checkpoint, whose epochs took no time."""
        self._estimate_origin = None

    def report_item_count(self, completed_count: int, total_count: int) -> None:
        """Report that `completed_count` of the stage's `total_count` items are complete."""
        self.report_progress(completed_count / total_count)

    def report_progress(self, stage_fraction: float, force: bool = False) -> None:
        """Report that `stage_fraction` of the stage is complete. Unless `force` is set, calls are rate-limited."""
        now = time.monotonic()
        if now - self._last_report_time < _MIN_REPORT_INTERVAL_S and not force:
            return
        self._last_report_time = now
        fraction = stage_fraction
        remaining_s = None
        if self._total_weight:
            fraction = min((self._completed_weight + stage_fraction * self._stage_weight) / self._total_weight, 1)
            if stage_fraction:
                remaining_s = self._estimate_remaining_s(now, fraction)
        self._callback(TrainingProgress(self._stage_name, fraction, remaining_s, self.history))

    def _estimate_remaining_s(self, now: float, fraction: float) -> float | None:
        if self._estimate_origin is None:
            self._estimate_origin = (now, fraction)
        start_time, start_fraction = self._estimate_origin
        elapsed_s = now - start_time
        if elapsed_s <= _MIN_ESTIMATION_TIME_S or fraction <= start_fraction:
            return None
        return elapsed_s / (fraction - start_fraction) * (1 - fraction)
