"""The marks of a radiograph's findings, as JSON and as label maps."""

from typing import Any

from ctviewer.errors import InputError
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.marks import FindingMark
from ctviewer.inference.results.series_result import SeriesResult


def encode_mark(mark: FindingMark) -> dict[str, Any]:
    """Return `mark` under the public keys of `predict --json`."""
    geometry: dict[str, Any] = {"shape": "outline", "points": mark.points}
    if mark.radius_px:
        geometry = {"shape": "circle", "center": mark.points[0], "radius": mark.radius_px}
    return {"slice": mark.slice_index, "side": mark.laterality, "zone": mark.zone, **geometry}


def list_mark_export_names() -> list[str]:
    """Return the values of `export --what` that write the marks of a finding."""
    return [term.mark_style.export_name for term in TERMINOLOGY.findings.values() if term.mark_style]


def select_marks(result: SeriesResult, export_name: str) -> list[FindingMark]:
    """Return the marks in `result` that `export_name` writes. Raises InputError if their finding was not assessed."""
    styles = {name: TERMINOLOGY.get_finding_term(name).mark_style for name in result.findings}
    names = [name for name, style in styles.items() if style and style.export_name == export_name]
    if not names:
        raise InputError(result.rejection_reason or f"The model does not assess {export_name} on this image.")
    flagged_names = (name for name in names if result.findings[name].status_text in ("detected", "borderline"))
    if any(name not in result.marks for name in flagged_names):
        raise InputError(f"The model does not locate {export_name} on this image.")
    return [mark for name in names for mark in result.marks.get(name, ())]
