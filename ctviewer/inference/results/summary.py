"""The result for a series as one row of plain values, for the worklist and for CSV files."""

import os
from collections import defaultdict
from collections.abc import Iterable
from copy import replace
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr

from ctviewer.analysis.cardiothoracic import get_projection_warning
from ctviewer.analysis.opacities import OpacityVolume
from ctviewer.imaging.series import SeriesHeader
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.results.parts import Detection, FindingPrediction
from ctviewer.inference.results.scope import format_not_assessed
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.urgency import NO_VERDICT, Abnormality, rank_abnormalities
from ctviewer.readers.files import SkippedFile

State = Literal["waiting", "analysed", "declined", "failed"]


class NoduleSummary(Struct, frozen=True):
    """One detected nodule, without its mask."""

    position_mm: tuple[float, float, float] = field(name="at")
    probability: float = field(name="probability")
    long_axis_mm: float = field(name="long_axis_mm")

    @classmethod
    def from_detection(cls, detection: Detection) -> NoduleSummary:
        """Return the summary of `detection`. Its long axis is 0 if it is not segmented."""
        long_axis_mm = detection.lesion.measurements.long_axis_mm if detection.lesion else 0.0
        return cls(detection.position_mm, detection.probability, long_axis_mm)


class ResultSummary(Struct, frozen=True):
    """The identity of a series and its result. The worklist stores it as JSON, under the explicit keys."""

    source: str = field(name="source")
    state: State = field(name="state", default="waiting")
    patient: str = field(name="patient", default="")
    patient_id: str = field(name="patient_id", default="")
    accession: str = field(name="accession", default="")
    study_time: str = field(name="study_time", default="")
    modality: str = field(name="modality", default="")
    series_description: str = field(name="series", default="")
    slice_count: int = field(name="slices", default=0)
    warnings: str = field(name="warnings", default="")
    model_name: str = field(name="model", default="")
    predicted_label: str = field(name="verdict", default="")
    display_text: str = field(name="wording", default="")
    reason: str = field(name="reason", default="")
    probabilities: dict[str, float] = field(name="probabilities", default_factory=dict)
    abnormal_probabilities: dict[str, float] = field(name="findings", default_factory=dict)
    """The probability of each abnormal label, by its display text."""
    findings: dict[str, FindingPrediction] = field(name="calls", default_factory=dict)
    cardiothoracic_ratio: float | None = field(name="cardiothoracic_ratio", default=None)
    ratio_note: str = field(name="ratio_note", default="")
    opacities: dict[str, OpacityVolume] = field(name="opacities", default_factory=dict)
    note: str = field(name="note", default=format_not_assessed())
    measurements: dict[str, float] = field(name="measures", default_factory=dict)
    """The values in `SeriesResult.measurement_groups`, by key."""
    detection_counts: dict[str, int] = field(name="detections", default_factory=dict)
    summary: str = field(name="summary", default="")
    """If it is omitted from an analyzed row, it and `urgency` are derived from the label and the findings."""
    urgency: int = field(name="urgency", default=0)
    """The urgency of `summary`; 0 if nothing was detected."""
    nodules: tuple[NoduleSummary, ...] | None = field(name="nodules", default=None)
    """None if they were not assessed."""

    def __post_init__(self) -> None:
        if self.summary or self.state != "analysed":
            return
        is_abnormal = self.display_text in self.abnormal_probabilities
        labels = {self.predicted_label: self.display_text} if is_abnormal else {}
        negative = Abnormality(0, self.display_text or NO_VERDICT)
        headline = next(iter(rank_abnormalities(labels, self.findings)), negative)
        force_setattr(self, "summary", headline.text)
        force_setattr(self, "urgency", headline.urgency)

    @property
    def status(self) -> str:
        return self.state if self.state == "analysed" else f"not analysed ({self.state})"

    @property
    def largest_nodule_mm(self) -> float | None:
        """The longest long axis among `nodules`, or None if there are none."""
        return max((nodule.long_axis_mm for nodule in self.nodules or ()), default=None)

    @classmethod
    def from_result(cls, header: SeriesHeader, result: SeriesResult | None = None) -> ResultSummary:
        """Return the row of the series with `header`. Its state is "waiting" if `result` is None."""
        details = header.metadata
        row = cls(
            header.source,
            patient=details.patient_name,
            patient_id=details.patient_id,
            accession=details.accession,
            study_time=details.study_datetime,
            modality=header.modality,
            series_description=details.description,
            slice_count=header.shape[0],
            warnings=" ".join(header.warnings + (result.warnings if result else ())),
        )
        if result is None:
            return row
        quantities = (quantity for group in result.measurement_groups for quantity in group.measurements)
        return replace(
            row,
            state="analysed" if result.is_analyzed else "declined",
            model_name=result.model.name if result.model else "",
            predicted_label=result.predicted_label or "",
            display_text=result.display_text or "",
            reason=result.reason or "",
            probabilities=result.probabilities or {},
            abnormal_probabilities=_get_abnormal_probabilities(result),
            findings=result.findings,
            cardiothoracic_ratio=result.cardiothoracic_ratio,
            ratio_note=get_projection_warning(details) if result.cardiothoracic_ratio else "",
            opacities=result.lung_measurements.opacities,
            note=format_not_assessed(result),
            measurements={quantity.key: quantity.value for quantity in quantities},
            detection_counts={name: len(group.detections) for name, group in result.detections.items()},
            summary=result.summary,
            urgency=result.urgency,
            nodules=None if result.nodules is None else tuple(map(NoduleSummary.from_detection, result.nodules)),
        )


def _get_abnormal_probabilities(result: SeriesResult) -> dict[str, float]:
    """Return nothing for a model that is no better than chance, whose scores must not sort a worklist."""
    config = result.card.find_task(ClassificationConfig) if result.card else None
    if not (config and result.classification) or config.probabilities_only_reason:
        return {}
    return {
        config.display_text[label]: probability
        for label, probability in result.classification.label_probabilities.items()
        if label != config.negative_class
    }


def summarize_skipped_files(skipped_files: Iterable[SkippedFile]) -> list[ResultSummary]:
    """Return a failed row for each directory or ZIP file with damaged images, so that no study goes unnoticed."""
    by_directory = defaultdict(list)
    for file in skipped_files:
        if not file.is_non_image:
            by_directory[file.path if file.path.lower().endswith(".zip") else os.path.dirname(file.path)].append(file)
    rows = []
    for directory, files in by_directory.items():
        if len(files) == 1:
            rows.append(ResultSummary(files[0].path, "failed", reason=f"Cannot be read: {files[0].reason}."))
        else:
            reason = f"{len(files):,} files cannot be read. The first: {files[0].reason}."
            rows.append(ResultSummary(directory, "failed", reason=reason))
    return rows
