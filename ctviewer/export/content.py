"""The content of an export: the study's report, and the model's result for one of its series."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ctviewer.analysis.annotations import Annotation, create_ratio_annotation
from ctviewer.analysis.cardiothoracic import get_projection_warning
from ctviewer.analysis.densities import DensityHistogram
from ctviewer.analysis.lung_measurements import LungMeasurements
from ctviewer.analysis.reformat import PlanarReformat, compute_plane
from ctviewer.export.nodules import DetectedNodule, list_detected_nodules
from ctviewer.imaging.series import ImageType, Series
from ctviewer.inference.models.formatting import format_heat_outside_lungs
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.scope import NODULE_FINDING
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import DEFAULT_SALIENCY_METHOD
from ctviewer.inference.results.urgency import sort_findings
from ctviewer.readers.dicom.reader import FileHeaders
from ctviewer.reporting.follow_up_text import format_follow_up
from ctviewer.reporting.guidelines.assessment import Recommendation
from ctviewer.reporting.recommendation import recommend_for_report
from ctviewer.reporting.study_report import StudyReport
from ctviewer.reporting.text import format_findings, format_plain_text
from ctviewer.reporting.tracking import LesionHistory, build_history

RESEARCH_USE_NOTICE = "Research use only. Not a signed report, and not made with a certified medical device."
INCOMPLETE_WARNING = "Incomplete: exported before the automatic analysis, including any nodule detection, had finished."


@dataclass(frozen=True, eq=False)
class AnnotatedSeries:
    """One series of the study, with the annotations that are measured on it."""

    headers: FileHeaders | None
    series: Series
    annotations: tuple[Annotation, ...] = ()
    pixel_scale_mm: float | None = None

    def compute_plane(self, annotation: Annotation) -> PlanarReformat:
        """Return the slice, reformat or slab on which `annotation` was drawn."""
        return compute_plane(self.series, annotation.axis, annotation.position, annotation.slab, self.pixel_scale_mm)


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The inputs of an export. It opens no file itself, so it cannot mix in another patient's data."""

    headers: FileHeaders | None
    series: Series
    image_type: ImageType | None
    result: SeriesResult
    saliency_method: str = DEFAULT_SALIENCY_METHOD
    class_name: str | None = None
    report: StudyReport = field(default_factory=StudyReport)
    annotations: tuple[Annotation, ...] = ()
    """The annotations of `report` that are measured on `series`."""
    other_series: tuple[AnnotatedSeries, ...] = ()
    """The study's other series that have annotations, as far as they could be read."""
    reader: str = ""
    with_model: bool = True
    opacity_change: str = ""
    """The change in opacity since the prior study; exported only if `with_model` is True."""
    nodule_statuses: tuple[str, ...] = ()
    """The reader's status for each of the detector's nodules, if they were reviewed. `result` omits the dismissed."""

    @cached_property
    def annotated_series(self) -> tuple[AnnotatedSeries, ...]:
        """`series`, then `other_series`."""
        return AnnotatedSeries(
            self.headers, self.series, self.annotations, self.report.pixel_scale_mm
        ), *self.other_series

    def find_annotation(self, annotation_id: str) -> tuple[AnnotatedSeries, Annotation] | None:
        """Return the annotation `annotation_id` with its series, or None if that series is not loaded."""
        pairs = ((annotated, item) for annotated in self.annotated_series for item in annotated.annotations)
        return next((pair for pair in pairs if pair[1].id == annotation_id), None)

    @property
    def findings_text(self) -> list[str]:
        """The lines of the Findings section."""
        lines = format_findings(self.report, self.series.header.metadata.study_date)
        return [*lines, self.opacity_change] if self.with_model and self.opacity_change else lines

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """The outcome of the report's guideline, if it has one. It counts only the reader's lesions."""
        name = self.report.guideline.name
        if name is None:
            return None
        recommendation = recommend_for_report(name, self.report, self.series.header.metadata)
        if not self.result.is_complete:
            return recommendation.add_notes("The automatic analysis had not finished.")
        if nodule_count := len(self.detected_nodules):
            return recommendation.add_notes(f"Detected nodules that are not reviewed, and not counted: {nodule_count}.")
        return recommendation

    @property
    def recommendation_text(self) -> list[str]:
        """The lines of the Recommendation section."""
        return self.recommendation.lines if self.recommendation else []

    @cached_property
    def lesion_history(self) -> LesionHistory:
        return build_history(self.report, self.series.header.metadata.study_date)

    @property
    def plain_text(self) -> str:
        """The reader's sections as plain text, for a dictation system."""
        return format_plain_text(
            self.series.header.metadata,
            self.findings_text,
            format_follow_up(self.lesion_history),
            self.report.impression,
            self.recommendation_text,
        )

    def format_reader_status(self, finding_name: str) -> str:
        """Return the reader's assertion on the model's finding `finding_name`; empty if there is none."""
        assertion = self.report.assertions.get(finding_name)
        return f"{assertion.status} according to the reader" if assertion and assertion.status != "unconfirmed" else ""

    @cached_property
    def detected_nodules(self) -> list[DetectedNodule]:
        """The nodules to export as the model's: the undecided ones, with their numbers in the window."""
        nodules = list_detected_nodules(self.result) if self.with_model else []
        if not self.nodule_statuses:
            return nodules
        retained = ((number, status) for number, status in enumerate(self.nodule_statuses, 1) if status != "dismissed")
        return [
            replace(nodule, number=number)
            for nodule, (number, status) in zip(nodules, retained, strict=False)
            if status == "undecided"
        ]

    @property
    def nodule_notes(self) -> list[str]:
        """Sentences on the detector's output, apart from `detected_nodules`."""
        if self.result.nodules is None:
            return []
        if not self.result.nodules:
            return ["No detected nodule remains after review." if self.nodule_statuses else "No nodule was detected."]
        counts = {
            "confirmed and listed with the reader's findings": self.nodule_statuses.count("confirmed"),
            "not reviewed by the reader": len(self.detected_nodules),
        }
        return [f"{count} {'is' if count == 1 else 'are'} {text}." for text, count in counts.items() if count]

    @property
    def model_findings(self) -> dict[str, FindingPrediction]:
        """The findings of `result` in display order, without the one that only summarizes its nodules."""
        findings = sort_findings(self.result.findings).items()
        return {name: finding for name, finding in findings if name != NODULE_FINDING or self.result.nodules is None}

    @property
    def lung_measurements(self) -> LungMeasurements:
        return self.result.lung_measurements

    @property
    def densities(self) -> dict[str, DensityHistogram]:
        return self.lung_measurements.densities

    @property
    def warnings(self) -> tuple[str, ...]:
        warnings = self.series.warnings + self.result.warnings
        return warnings if self.result.is_complete else (INCOMPLETE_WARNING, *warnings)

    @property
    def key_slice_indices(self) -> tuple[int, ...]:
        """The model's key slices or, if it has none, the middle slice of the lungs or of the series."""
        indices = self.result.included_slice_indices or range(len(self.series))
        return self.result.key_slice_indices or (indices[len(indices) // 2],)

    @property
    def ratio_annotation(self) -> Annotation | None:
        """The cardiothoracic ratio annotation: the reader's if there is one, otherwise the model's."""
        diameters = self.result.cardiothoracic_diameters
        return self.user_ratio_annotation or (create_ratio_annotation(diameters, self.series) if diameters else None)

    @property
    def user_ratio_annotation(self) -> Annotation | None:
        return next((item for item in self.annotations if item.tool == "ratio"), None)

    @property
    def ratio_note(self) -> str:
        """A note on who measured the ratio, with any projection warning."""
        attribution = "Measured by the reader." if self.user_ratio_annotation else "Measured by the model."
        return f"{attribution} {get_projection_warning(self.series.header.metadata)}".strip()

    @property
    def _has_other_abnormality(self) -> bool:
        has_finding = any(finding.status == "present" for finding in self.model_findings.values())
        return has_finding or any(classification.is_abnormal for classification in self.result.classifications)

    @property
    def key_images(self) -> list[tuple[int, str | None]]:
        """The slice index and heatmap name of each key image. A radiograph has one per marked or present finding.

        There are none if the nodules' images are shown and nothing else is detected.
        """
        if self.detected_nodules and not self._has_other_abnormality:
            return []
        logit_names = self.result.card.logit_names if self.result.card else ()
        marked_names = sorted(self.result.marks, key=TERMINOLOGY.get_urgency, reverse=True)
        key_images: list[tuple[int, str | None]] = [
            (mark.slice_index, name) for name in marked_names if name in logit_names for mark in self.result.marks[name]
        ]
        key_images += [(index, self.class_name) for index in self.key_slice_indices]
        if len(self.series) == 1:
            key_images += [(0, name) for name in self.result.present_findings if name in logit_names]
        return list(dict.fromkeys(key_images))

    @property
    def performance_notes(self) -> list[str]:
        return [
            *self.result.validation_summary,
            *format_heat_outside_lungs(
                self.result.compute_saliency_outside_lungs(self.saliency_method, self.class_name)
            ),
        ]
