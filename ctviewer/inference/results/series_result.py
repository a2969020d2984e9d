"""The one result type. JSON, CSV, the panel, the worklist and the exports are views of it."""

from dataclasses import dataclass, field

import numpy as np

from ctviewer.analysis.cardiothoracic import CardiothoracicDiameters
from ctviewer.analysis.coverage import Coverage
from ctviewer.analysis.lung_measurements import LungMeasurements
from ctviewer.analysis.lungs import LUNGS, Lungs
from ctviewer.analysis.opacities import render_coronal_projection
from ctviewer.errors import InputError
from ctviewer.imaging.segmentation import Segment, Segmentation
from ctviewer.imaging.series import Series, SeriesHeader
from ctviewer.imaging.spatial_map import SpatialMap
from ctviewer.inference.decision_rules import compute_abnormality_score
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.detection import DetectionConfig
from ctviewer.inference.models.formatting import format_validation_summary
from ctviewer.inference.results.marks import FindingMark
from ctviewer.inference.results.parts import (
    Classification,
    Detection,
    DetectionSet,
    FindingPrediction,
    MeasurementGroup,
)
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.results.urgency import NO_VERDICT, Abnormality, rank_abnormalities, sort_findings
from ctviewer.inference.selection import get_ct_rank

EDITED = "The segmentation was corrected by the reader, and this result follows the correction."
IN_PROGRESS = "Analysing\u2026"


@dataclass(frozen=True, eq=False)
class SeriesResult:
    """Everything that the tasks produced for one series. With `models` emptied, msgspec can serialize all of it."""

    models: tuple[ModelBundle, ...] = ()
    """The primary model, which supplies the heatmaps, then the other models that ran."""
    rejection_reason: str | None = None
    """Why the series was not analyzed."""
    classifications: tuple[Classification, ...] = ()
    findings: dict[str, FindingPrediction] = field(default_factory=dict)
    segmentations: dict[str, Segmentation] = field(default_factory=dict)
    detections: dict[str, DetectionSet] = field(default_factory=dict)
    measurement_groups: tuple[MeasurementGroup, ...] = ()
    lung_measurements: LungMeasurements = field(default_factory=LungMeasurements)
    cardiothoracic_diameters: CardiothoracicDiameters | None = None
    slice_results: tuple[SliceResult, ...] = ()
    included_slice_indices: tuple[int, ...] = ()
    """The slices on which the predictions are based."""
    coverage: Coverage | None = None
    is_complete: bool = True
    """False while further tasks are running."""
    is_edited: bool = False
    """True if the user has edited a segmentation, and the dependent parts were recomputed."""
    marks: dict[str, tuple[FindingMark, ...]] = field(default_factory=dict)
    """The outlines or circles of findings on a radiograph, by name. `segmentations` has their masks under that name."""

    @property
    def model(self) -> ModelBundle | None:
        return self.models[0] if self.models else None

    @property
    def card(self) -> ModelCard | None:
        return self.models[0].card if self.models else None

    @property
    def is_analyzed(self) -> bool:
        return bool(self.models) and not self.rejection_reason

    @property
    def classification(self) -> Classification | None:
        """The first of `classifications`, to which `predicted_label`, `probabilities` and `reason` refer."""
        return self.classifications[0] if self.classifications else None

    @property
    def predicted_label(self) -> str | None:
        return self.classification.predicted_label if self.classification else None

    @property
    def display_text(self) -> str | None:
        return self.classification.display_text if self.classification else None

    @property
    def probabilities(self) -> dict[str, float] | None:
        return self.classification.probabilities if self.classification else None

    @property
    def key_slice_indices(self) -> tuple[int, ...]:
        return self.classification.key_slice_indices if self.classification else ()

    @property
    def reason(self) -> str | None:
        """Why there is no `predicted_label`."""
        return self.classification.abstention_reason if self.classification else self.rejection_reason

    @property
    def displayed_reason(self) -> str:
        """`reason`, unless present findings make it redundant. On a CT it may also state the coverage."""
        return "" if self.present_findings and self.coverage is None else self.reason or ""

    @property
    def present_findings(self) -> dict[str, FindingPrediction]:
        """The findings whose status is "present", most urgent first."""
        return {name: finding for name, finding in sort_findings(self.findings).items() if finding.status == "present"}

    @property
    def nodules(self) -> tuple[Detection, ...] | None:
        """The detected nodules, most probable first, or None if the detector has not run."""
        detection_set = self.detections.get("nodules")
        return detection_set.detections if detection_set else None

    @property
    def segments(self) -> list[Segment]:
        return [segment for segmentation in self.segmentations.values() for segment in segmentation.segments]

    @property
    def cardiothoracic_ratio(self) -> float | None:
        return self.cardiothoracic_diameters.ratio if self.cardiothoracic_diameters else None

    @property
    def abnormalities(self) -> list[Abnormality]:
        """What any task detected, most urgent first."""
        labels = {
            classification.predicted_label: classification.display_text
            for classification in self.classifications
            if classification.is_abnormal and classification.predicted_label and classification.display_text
        }
        return rank_abnormalities(labels, self.findings, self.detections.values())

    @property
    def urgency(self) -> int:
        """The urgency of `summary`; 0 if nothing was detected."""
        return max((abnormality.urgency for abnormality in self.abnormalities), default=0)

    @property
    def summary(self) -> str:
        """The most urgent abnormality. A negative statement is returned only if every task has detected nothing."""
        if abnormalities := self.abnormalities:
            return abnormalities[0].text
        if not self.is_complete:
            return IN_PROGRESS
        if self.classifications:
            return self.display_text or NO_VERDICT
        return next((group.summary for group in self.detections.values()), NO_VERDICT)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The coverage of a partial chest scan, unless `reason` already states it, and a note on any edit."""
        warnings = [EDITED] if self.is_edited else []
        if self.coverage and not self.coverage.is_complete and self.coverage.description not in (self.reason or ""):
            warnings.append(self.coverage.description)
        return tuple(warnings)

    @property
    def validation_summary(self) -> list[str]:
        """Sentences on the tests of the primary model, and of each of `additional_detectors`."""
        cards = (
            [self.card, *(model.card for model in self.additional_detectors)] if self.card and self.is_analyzed else []
        )
        return [sentence for card in cards for sentence in format_validation_summary(card)]

    @property
    def additional_detectors(self) -> list[ModelBundle]:
        """The models after the primary one that have contributed to `detections`."""
        return [
            model
            for model in self.models[1:]
            if (config := model.card.find_task(DetectionConfig)) and config.name in self.detections
        ]

    def render_coronal_projection(self, series: Series) -> np.ndarray | None:
        """Return an RGBA frontal view of the opacity in the lungs of `series`, or None without a 3-D volume."""
        if "upper" not in self.lung_measurements.opacities:
            return None
        return render_coronal_projection(Lungs(series, self.segmentations[LUNGS].labels))

    def get_rank(self, header: SeriesHeader) -> tuple[float, ...]:
        """Return a sort key that is greatest for the result that represents a study.

        That is the CT stack that `select_series` lists first, or the most urgent and then most abnormal radiograph.
        """
        if header.priority.ct_stack:
            return True, self.is_analyzed, *get_ct_rank(header, self.coverage)
        if not (self.card and self.is_analyzed):
            return False, False, *header.priority[1:]
        config = self.card.find_task(ClassificationConfig)
        if not (config and self.probabilities):
            return False, True, bool(self.abnormalities), 0
        is_negative = self.predicted_label is not None and not self.abnormalities
        score = float(compute_abnormality_score(np.array([*self.probabilities.values()]), config.negative_index))
        if self.present_findings:
            score = max(score, config.confidence_threshold)
        return False, True, not is_negative, self.urgency + score

    @property
    def most_probable_abnormal_class(self) -> str | None:
        """Before there are probabilities it is the first abnormal class. None if the model has no classes."""
        config = self.card.find_task(ClassificationConfig) if self.card else None
        if not config:
            return None
        probabilities = self.probabilities or {}
        abnormal_classes = (name for name in config.classes if name != config.negative_class)
        return max(abnormal_classes, key=lambda name: probabilities.get(name, 0))

    @property
    def initial_heatmap_name(self) -> str | None:
        """The class or finding whose heatmap is shown first: the finding that heads `summary`, if it has a logit."""
        for abnormality in self.abnormalities[:1]:
            if self.card and abnormality.finding_name in self.card.logit_names:
                return abnormality.finding_name
        return self.most_probable_abnormal_class

    def get_logit_index(self, name: str | None = None) -> int:
        """Return the logit of the class, label or finding `name`, by default `most_probable_abnormal_class`.

        Raises InputError if the primary model has no such name.
        """
        assert self.model
        card = self.model.card
        probabilities = self.probabilities or {}
        names = {finding.name.casefold(): finding.name for finding in card.reported_findings}
        if config := card.find_task(ClassificationConfig):
            names = {class_name.casefold(): class_name for class_name in config.classes} | names
            for label, members in config.class_groups.items():
                names.setdefault(label.casefold(), max(members, key=lambda member: probabilities.get(member, 0)))
        name = name or self.most_probable_abnormal_class or next(iter(names), "")
        if name.casefold() not in names:
            raise InputError(f"The model {self.model.name} has no class {name}; it has {', '.join(names)}.")
        return card.logit_names.index(names[name.casefold()])

    def get_heatmap(self, series: Series, slice_index: int, method: str, name: str | None = None) -> SpatialMap | None:
        """Return the heatmap of `name` on one slice. A finding that has a segment and no logit yields its mask."""
        if not (self.card and slice_index in self.included_slice_indices):
            return None
        if name and name.casefold() not in self.card.logit_names:
            for segment in self.segments:
                if segment.description.name == name.casefold():
                    return segment.get_slice(slice_index, series.get_slice(slice_index).shape)
        if not self.card.logit_names:
            return None
        return self.slice_results[slice_index].get_heatmap(series, slice_index, method, self.get_logit_index(name))

    def compute_saliency_outside_lungs(self, method: str, name: str | None = None) -> float | None:
        """Return the fraction of the heatmap of `name` that lies outside the lungs, or None if it is unknown."""
        if not (self.card and self.card.logit_names and self.included_slice_indices):
            return None
        logit_index = self.get_logit_index(name)
        slice_sums = (self.slice_results[index].saliency_sums for index in self.included_slice_indices)
        sums = [by_method[method][logit_index] for by_method in slice_sums if method in by_method]
        outside, total = np.sum(sums, 0) if sums else (0, 0)
        return float(outside / total) if total > 1e-6 else None
