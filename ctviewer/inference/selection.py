"""Selects the series that represent a study, for the window, the worklist, the commands and training."""

from collections.abc import Sequence

from ctviewer.analysis.coverage import Coverage, estimate_coverage
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers.series_reader import SeriesReader


def get_ct_rank(header: SeriesHeader, coverage: Coverage | None) -> tuple[float, ...]:
    """Return a sort key that is greatest for the CT stack whose `coverage` of the lungs is complete, or largest."""
    priority = header.priority
    is_complete = bool(coverage and coverage.is_complete)
    lung_length_mm = round(coverage.lung_mm, -1) if coverage and not is_complete else 0
    return is_complete, priority.unprocessed, lung_length_mm, priority.original, priority.slice_count


def _estimate_ct_rank(source: SeriesReader) -> tuple[float, ...]:
    """Return `get_ct_rank` from a sample of the slices of `source`."""
    try:
        return get_ct_rank(
            source.header,
            estimate_coverage(source.header, lambda index: source.read_preview(index).get_windowed_slice(0)),
        )
    except Exception:
        # A damaged slice must not cause another series to be selected. A full read omits such slices.
        series = source.try_read_series([])
        return get_ct_rank(
            source.header, estimate_coverage(series.header, series.get_windowed_slice) if series else None
        )


def select_series(sources: Sequence[SeriesReader]) -> list[SeriesReader]:
    """Return the CT stacks in `sources`, best first; if there is none, all of `sources`, frontal radiographs first."""
    stacks = [source for source in sources if source.header.priority.ct_stack]
    if len(stacks) > 1:
        return sorted(stacks, key=_estimate_ct_rank, reverse=True)
    return stacks or sorted(sources, key=lambda source: source.header.priority, reverse=True)
