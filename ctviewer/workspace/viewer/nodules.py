"""The detected nodules of one series, with the reader's decisions, the selection and their visibility."""

from dataclasses import dataclass, field, replace
from typing import Literal

from psygnal import Signal

from ctviewer.analysis.lesions.description import LesionDescription, describe_lesion
from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.nodules.marks import NoduleMark
from ctviewer.inference.active_models import NODULES
from ctviewer.inference.results.nodule_filter import omit_nodules, retain_nodules
from ctviewer.inference.results.parts import Detection, DetectionSet
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.reporting.nodule_decisions import NoduleDecision, match_decisions
from ctviewer.workspace.viewer.analysis_state import AnalysisState
from ctviewer.workspace.viewer.annotations import AnnotationModel
from ctviewer.workspace.viewer.cursor import Cursor
from ctviewer.workspace.viewer.layers import Layers
from ctviewer.workspace.viewer.report_model import ReportModel

NoduleStatus = Literal["undecided", "confirmed", "dismissed"]
_MIN_OVERLAP_FRACTION = 1 / 3
"""A detection and a reader's lesion are one nodule if they share this fraction of the smaller one's voxels."""


@dataclass(frozen=True)
class NoduleItem:
    """One detection, and what the reader has made of it."""

    detection: Detection
    lesion: Lesion
    """The detector's segmentation."""
    mark: NoduleMark = field(compare=False)
    description: LesionDescription
    """That of the reader's lesion if the nodule is confirmed, and otherwise that of `lesion`."""
    decision: NoduleDecision | None = None
    lesion_id: str | None = None
    """The reader's lesion at this site, whether it was confirmed or was measured independently."""

    @property
    def position_mm(self) -> tuple[float, float, float]:
        return self.detection.position_mm

    @property
    def long_axis_mm(self) -> float:
        return self.lesion.measurements.long_axis_mm

    @property
    def status(self) -> NoduleStatus:
        if self.decision and self.decision.lesion_id is None:
            return "dismissed"
        return "confirmed" if self.lesion_id else "undecided"


class NoduleModel:
    """Joins the detections with the study's report. It stores neither, so it cannot disagree with them."""

    changed = Signal()
    """A status, the selection or the visibility changed. New detections are announced by the scheduler."""

    def __init__(
        self, cursor: Cursor, annotations: AnnotationModel, report: ReportModel, layers: Layers, analysis: AnalysisState
    ) -> None:
        self._cursor = cursor
        self._annotations = annotations
        self._report = report
        self._layers = layers
        self.is_hidden = False
        """The reader has yet to ask for the nodules, so nothing that depends on them may be displayed."""
        self.set_analysis(analysis)
        annotations.changed.connect(self._on_annotations_changed)
        layers.heatmap_class_selected.connect(self._on_heatmap_class_selected)

    def set_analysis(self, analysis: AnalysisState) -> None:
        """Take the detections from `analysis`, and clear the selection."""
        self._analysis = analysis
        self.selected_index: int | None = None
        self._is_saliency_requested: bool | None = None
        self._detected_items: tuple[NoduleItem, ...] = ()
        self._items: tuple[NoduleItem, ...] = ()
        self._announced_items: tuple[NoduleItem, ...] = self._items
        self._item_inputs: tuple[object, ...] = (None, None, None)

    @property
    def detection_set(self) -> DetectionSet | None:
        """None while the detector runs, and if it does not run on this series."""
        result = self._analysis.latest_result
        return result.detections.get(NODULES) if result else None

    @property
    def is_pending(self) -> bool:
        """Whether the detector is expected to report on this series."""
        analysis = self._analysis
        header = analysis.series.header
        is_accepted = analysis.image_type == "ct" and header.hounsfield and not header.synthetic
        return bool(analysis.detector and is_accepted and not (analysis.result or self.detection_set))

    @property
    def is_withholding(self) -> bool:
        """Whether the detector's output is hidden. It does not depend on what was detected."""
        return self.is_hidden and (self.is_pending or self.detection_set is not None)

    @property
    def items(self) -> tuple[NoduleItem, ...]:
        """Every detection, most probable first. It is cached, because each frame reads it."""
        inputs = (self.detection_set, self._report.value, self._annotations.committed_items)
        if any(value is not cached for value, cached in zip(inputs, self._item_inputs, strict=True)):
            if inputs[0] is not self._item_inputs[0]:
                self._detected_items = self._create_items()
            self._item_inputs = inputs
            self._items = self._apply_report(self._detected_items)
        return self._items

    @property
    def visible_items(self) -> tuple[NoduleItem, ...]:
        return () if self.is_hidden else self.items

    @property
    def selected_item(self) -> NoduleItem | None:
        items = self.visible_items
        return items[self.selected_index] if items and self.selected_index is not None else None

    def _create_items(self) -> tuple[NoduleItem, ...]:
        volume = self._cursor.volume
        if not (self.detection_set and volume):
            return ()

        def create_mark(lesion: Lesion) -> NoduleMark:
            """Its slice is the one that the findings and the exports cite."""
            return replace(NoduleMark.from_region(lesion.region, volume), slice_index=lesion.measurements.slice_index)

        return tuple(
            NoduleItem(detection, lesion, create_mark(lesion), describe_lesion(lesion))
            for detection in self.detection_set.detections
            if (lesion := detection.lesion)
        )

    def _apply_report(self, items: tuple[NoduleItem, ...]) -> tuple[NoduleItem, ...]:
        frame_of_reference = self._cursor.series.header.metadata.frame_of_reference
        decisions = match_decisions(items, self._report.value.list_nodule_decisions(frame_of_reference))
        return tuple(self._apply_decision(item, decisions.get(index)) for index, item in enumerate(items))

    def _apply_decision(self, item: NoduleItem, decision: NoduleDecision | None) -> NoduleItem:
        report = self._report.value
        entry = report.get_entry(decision.lesion_id) if decision else None
        entry = entry or report.get_entry(self._find_overlapping_lesion(item.lesion))
        item = replace(item, decision=decision, lesion_id=entry.id if entry else None)
        description = entry.annotation.lesion_description if entry and item.status == "confirmed" else None
        return replace(item, description=description or item.description)

    def _find_overlapping_lesion(self, lesion: Lesion) -> str | None:
        """Return the ID of the reader's lesion, on any series of the study, that is the same nodule as `lesion`."""
        regions = {item.id: item.lesion.region for item in self._annotations.committed_items if item.lesion}
        for lesion_id, region in (regions | self._annotations.projected_lesions).items():
            if lesion.region.compute_overlap_fraction(region) >= _MIN_OVERLAP_FRACTION:
                return lesion_id
        return None

    @property
    def reviewed_result(self) -> SeriesResult | None:
        """`Layers.corrected_result` without the dismissed nodules."""
        result = self._layers.corrected_result
        if not (result and any(item.status == "dismissed" for item in self.items)):
            return result
        return retain_nodules(result, [item.detection for item in self.items if item.status != "dismissed"])

    @property
    def displayed_result(self) -> SeriesResult | None:
        """`reviewed_result` or, while `is_hidden`, the result without any output of the detector."""
        result = self.reviewed_result
        return omit_nodules(result) if result and self.is_hidden else result

    @property
    def shows_saliency(self) -> bool:
        """Whether the heat map is the detector's. By default it is, unless the classifier has found a pattern."""
        if not self.visible_items:
            return False
        if self._is_saliency_requested is not None:
            return self._is_saliency_requested
        result = self._analysis.latest_result
        has_pattern = result and result.classification and result.classification.is_abnormal
        return not has_pattern and any(item.status != "dismissed" for item in self.items)

    def request_saliency(self) -> None:
        """Show the detector's heat map, until one of the classifier's is selected."""
        self._is_saliency_requested = True
        self.changed.emit()

    def _on_heatmap_class_selected(self) -> None:
        self._is_saliency_requested = False

    def select(self, index: int) -> None:
        """Select `items[index]`, and show the detector's heat map."""
        self.selected_index = index
        self.request_saliency()

    def set_hidden(self, is_hidden: bool) -> None:
        """Hide or reveal the nodules."""
        if is_hidden != self.is_hidden:
            self.is_hidden = is_hidden
            self.changed.emit()

    def _on_annotations_changed(self) -> None:
        if self.items != self._announced_items:
            self._announced_items = self.items
            self.changed.emit()
