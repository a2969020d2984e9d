"""Applies a guideline to the reader's lesions in a report, with their history from tracking."""

from dataclasses import replace

from ctviewer.imaging.series import DicomMetadata
from ctviewer.reporting.growth import LesionSize, count_days
from ctviewer.reporting.guidelines import fleischner, lung_rads
from ctviewer.reporting.guidelines.assessment import Recommendation, create_recommendation
from ctviewer.reporting.guidelines.inputs import GuidelineName
from ctviewer.reporting.guidelines.nodule import Nodule, NoduleSize
from ctviewer.reporting.study_report import StudyReport
from ctviewer.reporting.tracking import LesionHistory, LesionTrack, build_history


def _convert_earlier_size(earlier: LesionSize, current: NoduleSize, study_date: str) -> NoduleSize:
    """A lesion that was stored without a type is given the type and the solid fraction of `current`."""
    days_before = count_days(earlier.study_date, study_date)
    if earlier.nodule_type is None or earlier.solid_diameter_mm is None:
        solid_mm = current.solid_diameter_mm * earlier.mean_diameter_mm / current.mean_diameter_mm
        return NoduleSize(current.nodule_type, earlier.mean_diameter_mm, solid_mm, days_before)
    return NoduleSize(earlier.nodule_type, earlier.mean_diameter_mm, earlier.solid_diameter_mm, days_before)


def _add_history(nodule: Nodule, track: LesionTrack, study_date: str) -> Nodule:
    """Return `nodule` with the earlier measurements in `track`, from the study in which it last appeared."""
    new_indices = [index for index, point in enumerate(track.points) if point.status == "new"]
    points = track.points[max(new_indices, default=0) : -1]
    sizes = tuple(_convert_earlier_size(point.size, nodule.size, study_date) for point in points if point.size)
    return replace(nodule, earlier_sizes=sizes, is_new=bool(new_indices))


def _list_history_notes(name: GuidelineName, nodules: list[Nodule], history: LesionHistory) -> list[str]:
    has_grown = lung_rads.has_grown if name == "lung-rads" else fleischner.has_grown
    notes = []
    uncompared_titles = [nodule.title for nodule in nodules if not (nodule.earlier_sizes or nodule.is_new)]
    if uncompared_titles and len(history.study_dates) > 1:
        notes.append(f"Not compared with the prior study, so rated as at baseline: {', '.join(uncompared_titles)}.")
    if pending_count := sum(track.status == "not yet measured" for track in history.tracks):
        notes.append(f"Lesions of a prior study that are not yet measured, and not counted: {pending_count}.")
    for nodule in nodules:
        track = history.get_track(nodule.lesion_id)
        if track and track.status == "grown" and not has_grown(nodule):
            notes.append(f"{nodule.title} has grown, but the guideline counts only growth in diameter.")
    return notes


def recommend_for_report(name: GuidelineName, report: StudyReport, metadata: DicomMetadata) -> Recommendation:
    """Apply the guideline `name` to the lesions in `report` that have a nodule type. `metadata` is of its study."""
    history = build_history(report, metadata.study_date)
    nodules = []
    untyped_titles = []
    for number, entry in enumerate(report.entries, 1):
        description = entry.annotation.lesion_description
        if description is None:
            continue
        title = f"Finding {number}"
        if description.nodule_type is None:
            untyped_titles.append(title)
            continue
        nodule = Nodule(
            title,
            NoduleSize(description.nodule_type, description.mean_diameter_mm, description.solid_diameter_mm or 0),
            description.long_axis_mm,
            is_calcified=description.is_calcified,
            morphology=report.guideline.morphologies.get(entry.id),
            lesion_id=entry.id,
        )
        track = history.get_track(entry.id)
        nodules.append(_add_history(nodule, track, metadata.study_date) if track else nodule)
    omissions = _list_history_notes(name, nodules, history)
    if untyped_titles:
        omissions.append(f"Not counted, for lack of a nodule type: {', '.join(untyped_titles)}.")
    return create_recommendation(name, nodules, report.guideline, metadata).add_notes(*omissions)
