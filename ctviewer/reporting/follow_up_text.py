"""The sentences and the table that describe the course of a patient's lesions."""

from dataclasses import dataclass
from decimal import Decimal

from ctviewer.analysis.lesions.description import format_volume
from ctviewer.imaging.series import format_date
from ctviewer.reporting.growth import Change, LesionSize
from ctviewer.reporting.recist import RecistAssessment, assess_response, get_target_organ
from ctviewer.reporting.study_report import ReportEntry, StudyReport
from ctviewer.reporting.tracking import LesionHistory, LesionTrack, TrackPoint, get_lesion_course, is_resolved_lesion

_SUMMARY_HEADINGS = ("Status", "Volume change", "Doubling time")


@dataclass(frozen=True)
class FollowUpRow:
    """The text of one row of the table of lesions by studies."""

    title: str
    study_cells: tuple[str, ...]
    summary_cells: tuple[str, ...] = ("",) * len(_SUMMARY_HEADINGS)

    @property
    def cells(self) -> tuple[str, ...]:
        return self.title, *self.study_cells, *self.summary_cells


def _format_prior_date(study_date: str) -> str:
    return format_date(study_date) or "the prior"


def format_size(size: LesionSize, separator: str = ", ") -> str:
    """Return the axial axes, the volume and any solid part of `size`, joined by `separator`."""
    parts = [
        f"{size.long_axis_mm:.1f} \u00d7 {size.short_axis_mm:.1f} mm",
        format_volume(size.volume_mm3),
    ]
    if size.nodule_type == "part-solid" and size.solid_diameter_mm:
        parts.append(f"solid {size.solid_diameter_mm:.1f} mm")
    return separator.join(parts)


def format_change(change: Change) -> str:
    """Return `change` as a sentence that starts with its status."""
    prior = change.prior
    clauses = [f"long axis {change.current.long_axis_mm - prior.long_axis_mm:+z.1f} mm"]
    if change.has_solid_part_grown:
        clauses.append(f"solid part {change.solid_change_mm:+.1f} mm")
    clauses.append(f"volume {change.volume_ratio - 1:+z.0%}")
    if change.status == "stable":
        lower_limit = 1 / change.min_volume_ratio - 1
        clauses.append(f"within the error of measurement ({lower_limit:.0%} to {change.min_volume_ratio - 1:+.0%})")
    if change.doubling_time_days:
        clauses.append(f"doubling time {change.doubling_time_days:,.0f} days")
    text = f"{change.status.capitalize()} since {_format_prior_date(prior.study_date)}: {', '.join(clauses)}."
    return f"{text} The prior segmentation is uncertain." if prior.is_uncertain else text


def _get_slow_change(track: LesionTrack) -> Change | None:
    """Return the change since the first measurement, if it exceeds the error while the last step does not."""
    change = track.overall_change
    return change if change and change.status != track.status == "stable" else None


def format_course(track: LesionTrack) -> str:
    """Return the status of `track` in its last study as sentences; empty if it has none there."""
    if track.change:
        return " ".join(map(format_change, filter(None, (track.change, _get_slow_change(track)))))
    if track.status == "new":
        return f"New since {_format_prior_date(track.points[-1].absent_on_date or '')}."
    if track.status:
        size = track.sizes[-1]
        return f"{track.status.capitalize()}; it was {format_size(size)} on {_format_prior_date(size.study_date)}."
    return ""


def format_entry_course(report: StudyReport, entry: ReportEntry, study_date: str) -> str:
    """Return the status of `entry` of `report`, whose study is on `study_date`; empty if it has none."""
    course = format_course(get_lesion_course(report, entry, study_date))
    return course or ("Resolved." if is_resolved_lesion(entry) else "")


def format_track_title(history: LesionHistory, track: LesionTrack) -> str:
    """Return the name of the lesion of `track`, with its number in the last report, its lobe and its RECIST role."""
    entry = track.points[-1].entry
    details = [f"finding {history.entry_ids.index(entry.id) + 1}"] if entry else []
    details += [size.lobe for size in track.sizes if size.lobe][-1:]
    if get_target_organ(history, track):
        details.append("target")
    title = next(entry.annotation.title for entry in reversed(track.entries) if entry.annotation.lesion_mask)
    return f"{title}\n({', '.join(details)})" if details else title


def format_assessment(assessment: RecistAssessment) -> str:
    """Return `assessment` as sentences."""
    if assessment.response == "baseline":
        return f"RECIST 1.1 baseline: the targets add up to {assessment.sum_mm} mm."
    text = f"RECIST 1.1: {assessment.response}"
    text += f" ({assessment.reason})." if assessment.reason else "."
    if assessment.sum_mm is not None:
        text += (
            f" The targets add up to {assessment.sum_mm} mm:"
            f" {_format_difference(assessment.sum_mm, assessment.baseline_sum_mm)} from the baseline of"
            f" {assessment.baseline_sum_mm} mm on {_format_prior_date(assessment.baseline_date)}"
        )
        if assessment.nadir_sum_mm < assessment.baseline_sum_mm:
            difference = _format_difference(assessment.sum_mm, assessment.nadir_sum_mm)
            text += f", and {difference} from the nadir of {assessment.nadir_sum_mm} mm"
        text += "."
    return f"{text} Non-target lesions are not assessed."


def _format_difference(sum_mm: Decimal, reference_mm: Decimal) -> str:
    return f"{sum_mm / reference_mm - 1:+z.1%}" if reference_mm else f"{sum_mm:+} mm"


def _format_point(point: TrackPoint) -> str:
    return format_size(point.size, "\n") if point.size else point.status or ""


def _format_summary(track: LesionTrack) -> tuple[str, ...]:
    status: str = track.status or "first measurement"
    change = track.change
    if change is None:
        return status, "", ""
    volume_text = f"{change.volume_ratio - 1:+z.0%}"
    doubling_time_days = change.doubling_time_days
    if change.has_solid_part_grown:
        status += "\n(solid part)"
    if slow_change := _get_slow_change(track):
        status += f"\n({slow_change.status} overall)"
        volume_text += f"\n({slow_change.volume_ratio - 1:+z.0%} overall)"
        doubling_time_days = slow_change.doubling_time_days
    return status, volume_text, f"{doubling_time_days:,.0f} days" if doubling_time_days else ""


def create_heading_row(history: LesionHistory) -> FollowUpRow:
    """Return the headings of the table of `history`."""
    dates = tuple(format_date(study_date) or "No date" for study_date in history.study_dates)
    return FollowUpRow("Lesion", dates, _SUMMARY_HEADINGS)


def create_lesion_rows(history: LesionHistory) -> list[FollowUpRow]:
    """Return a row for each track of `history`."""
    return [
        FollowUpRow(format_track_title(history, track), tuple(map(_format_point, track.points)), _format_summary(track))
        for track in history.tracks
    ]


def create_recist_rows(history: LesionHistory) -> list[FollowUpRow]:
    """Return the rows of the sums and the responses of `history`; none if it has no targets."""
    assessments = assess_response(history)
    if not any(assessments):
        return []
    sums = tuple(f"{item.sum_mm} mm" if item and item.sum_mm is not None else "" for item in assessments)
    responses = tuple(item.response if item else "" for item in assessments)
    return [FollowUpRow("Sum of the targets", sums), FollowUpRow("RECIST 1.1", responses)]


def has_follow_up(history: LesionHistory) -> bool:
    """Return whether the reader has related any lesion of the last study of `history` to an earlier study."""
    return any(track.points[-1].entry and track.status for track in history.tracks)


def format_response(history: LesionHistory) -> str:
    """Return the RECIST result that the last study of `history` reports; empty if it reports none."""
    assessment = assess_response(history)[-1]
    has_lesions = any(track.points[-1].entry for track in history.tracks)
    return format_assessment(assessment) if assessment and has_lesions else ""


def format_follow_up(history: LesionHistory) -> list[str]:
    """Return the table of `history` as one line for each lesion, and then the RECIST result."""
    lines = []
    dates = create_heading_row(history).study_cells
    for row in create_lesion_rows(history) if has_follow_up(history) else ():
        cells = (f"{date} {cell}" for date, cell in zip(dates, row.study_cells, strict=True) if cell)
        status, volume_change, doubling_time = row.summary_cells
        line = f"{row.title}: {'; '.join(cells)}."
        if status != row.study_cells[-1]:
            summary = (
                status,
                volume_change and f"volume {volume_change}",
                doubling_time and f"doubling time {doubling_time}",
            )
            line += f" {', '.join(filter(None, summary)).capitalize()}."
        lines.append(line.replace("\n(", " (").replace("\n", ", "))
    return [*lines, *filter(None, [format_response(history)])]
