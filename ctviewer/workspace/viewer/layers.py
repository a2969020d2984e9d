"""The segmentations, heat maps and texture maps of a series, sampled at the cursor."""

import numpy as np
from psygnal import Signal

from ctviewer.analysis.annotations import get_corrections
from ctviewer.analysis.lung_measurements import LungMeasurements
from ctviewer.analysis.lungs import CT_SEGMENTS, LUNGS, resample_labels_to_slice
from ctviewer.analysis.reformat import SLICE
from ctviewer.analysis.resampling import resize_labels
from ctviewer.analysis.segmentation_edits import SegmentationEdit, apply_segmentation_edits
from ctviewer.analysis.texture import SliceMaps
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.segmentation import Segment, Segmentation, SegmentDescription
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import DEFAULT_SALIENCY_METHOD
from ctviewer.inference.segmentation_edits import replace_lung_labels
from ctviewer.workspace.viewer.analysis_state import AnalysisState
from ctviewer.workspace.viewer.annotations import AnnotationModel
from ctviewer.workspace.viewer.cursor import Cursor


class Layers:
    """The overlays of one series. A method that takes `axis` samples the cursor's reformat along that axis."""

    changed = Signal()
    """The heat-map class, an imported segment or a segmentation edit changed."""
    heatmap_class_selected = Signal()

    def __init__(self, cursor: Cursor, annotations: AnnotationModel, analysis: AnalysisState) -> None:
        self._cursor = cursor
        self._annotations = annotations
        self._analysis = analysis
        self.imported_segments: dict[Segment, bool] = {}
        """The visibility of each segment that was loaded with the series."""
        self.selected_heatmap_class: str | None = None
        """None until the user selects one."""
        self._corrections: tuple[SegmentationEdit, ...] = ()
        self._result_cache: tuple[object, SeriesResult] | None = None
        self._texture_cache: tuple[object, SliceMaps] | None = None
        annotations.changed.connect(self._on_annotations_changed)

    def set_analysis(self, analysis: AnalysisState) -> None:
        """Take the model's layers from `analysis`, and clear the selected heat-map class."""
        self._analysis = analysis
        self.selected_heatmap_class = None
        self._texture_cache = None

    def set_imported_segments(self, segments: list[Segment]) -> None:
        """Replace the imported segments with `segments`, all visible."""
        self.imported_segments = dict.fromkeys(segments, True)
        self.changed.emit()

    def set_segment_visible(self, segment: Segment, is_visible: bool) -> None:
        """Show or hide the imported `segment`."""
        self.imported_segments = self.imported_segments | {segment: is_visible}
        self.changed.emit()

    def get_region_mask(self, region: CroppedMask, axis: int) -> SpatialMap | None:
        """Return the cross-section of `region`, or None if the current slice does not intersect it."""
        return self.get_labels(Segmentation(region.mask.view(np.uint8), (), region.origin), axis)

    def get_labels(self, segmentation: Segmentation, axis: int) -> SpatialMap | None:
        """Return the cross-section of `segmentation`, or None if the current slice does not intersect it."""
        cursor = self._cursor
        if axis == SLICE:
            return segmentation.get_slice(cursor.slice_index, cursor.get_reformat(SLICE).values.shape)
        if cursor.volume is None or segmentation.spans_image:
            return None
        labels = cursor.volume.reformat_labels(axis, cursor.position[axis], segmentation.labels, segmentation.origin)
        return SpatialMap(labels, BoundingBox.from_shape(labels.shape))

    def get_model_labels(self, axis: int) -> list[tuple[SpatialMap, tuple[SegmentDescription, ...]]]:
        """Return the cross-section and the descriptions of each of the models' segmentations that is in view.

        Those of a finding's marks are omitted, because the marks are drawn instead.
        """
        result = self.corrected_result or SeriesResult()
        segmentations = result.segmentations
        lung_descriptions = segmentations[LUNGS].descriptions if LUNGS in segmentations else CT_SEGMENTS
        sections = [(self.get_lung_labels(axis), lung_descriptions)]
        for name, segmentation in segmentations.items():
            if name != LUNGS and name not in result.marks:
                sections.append((self.get_labels(segmentation, axis), segmentation.descriptions))
        return [(labels, descriptions) for labels, descriptions in sections if labels]

    @property
    def texture_maps(self) -> SliceMaps:
        """The body mask, GLCM and DWT maps of the current slice."""
        cache_key = (self._cursor.slice_index, self._analysis.image_type)
        if self._texture_cache is None or self._texture_cache[0] != cache_key:
            self._texture_cache = cache_key, SliceMaps(self._cursor.series, *cache_key)
        return self._texture_cache[1]

    @property
    def corrected_result(self) -> SeriesResult | None:
        """The latest result of the analysis, with the user's edits of a CT's lung segmentation applied."""
        result = self._analysis.latest_result
        lungs = result.segmentations.get(LUNGS) if result else None
        corrections = get_corrections(self._annotations.committed_items)
        if not (result and lungs and corrections) or lungs.spans_image:
            return result
        cache_key = (result, corrections)
        if self._result_cache is None or self._result_cache[0] != cache_key:
            labels = apply_segmentation_edits(lungs.labels, corrections)
            self._result_cache = cache_key, replace_lung_labels(result, self._cursor.series, labels)
        return self._result_cache[1]

    @property
    def lung_segmentation(self) -> Segmentation | None:
        return self.corrected_result.segmentations.get(LUNGS) if self.corrected_result else None

    @property
    def radiograph_lung_mask(self) -> np.ndarray | None:
        """The model's lung labels for the current radiograph, in canonical orientation."""
        lungs = self.lung_segmentation
        if not (lungs and lungs.spans_image and lungs.labels[self._cursor.slice_index].any()):
            return None
        return np.ascontiguousarray(
            self._cursor.series.header.canonical_transform.apply(lungs.labels[self._cursor.slice_index])
        )

    @property
    def lung_measurements(self) -> LungMeasurements | None:
        """The measurements in `corrected_result`. None until there is one."""
        return self.corrected_result.lung_measurements if self.corrected_result else None

    def get_lung_labels(self, axis: int = SLICE) -> SpatialMap | None:
        """Return the label map of the lungs and their opacities, or None if it is not available yet."""
        if self.corrected_result is None:
            return self._get_preliminary_labels() if axis == SLICE else None
        lungs = self.lung_segmentation
        if not (lungs and (labels := self.get_labels(lungs, axis))):
            return None
        # `corrected_result` has the committed edits of a CT already.
        if axis != SLICE or not (lungs.spans_image or self._annotations.pending_item):
            return labels
        corrections = [
            edit.extract_slice(self._cursor.slice_index) for edit in get_corrections(self._annotations.items)
        ]
        if not corrections:
            return labels
        values = labels.values
        if lungs.spans_image:
            values = resize_labels(values, *self._cursor.get_reformat(SLICE).values.shape)
        return SpatialMap(apply_segmentation_edits(values[None], corrections)[0], labels.box)

    def _get_preliminary_labels(self) -> SpatialMap | None:
        """Return the current slice's own label map, while the other slices are being analyzed."""
        slice_index = self._cursor.slice_index
        slice_result = self._analysis.results.get(slice_index)
        for model_result in slice_result.model_results if slice_result else ():
            if model_result.label_map:
                labels = resample_labels_to_slice(self._cursor.series, slice_index, model_result.label_map)
                return SpatialMap(labels, BoundingBox.from_shape(labels.shape))
        return None

    def _on_annotations_changed(self) -> None:
        corrections = get_corrections(self._annotations.committed_items)
        if corrections != self._corrections:
            self._corrections = corrections
            self.changed.emit()

    @property
    def heatmap_class(self) -> str | None:
        """The class or finding whose heat map is displayed."""
        model = self._analysis.model
        if model is None:
            return None
        result = self._analysis.latest_result or SeriesResult((model,))
        return self.selected_heatmap_class or result.initial_heatmap_name

    def select_heatmap_class(self, class_name: str) -> None:
        """Display the heat map of `class_name`."""
        self.selected_heatmap_class = class_name
        self.heatmap_class_selected.emit()
        self.changed.emit()

    def resolve_heatmap_method(self, preferred_method: str) -> str:
        """Return `preferred_method` if the model supports it, else `DEFAULT_METHOD`."""
        model = self._analysis.model
        return (
            preferred_method if model and preferred_method in model.card.saliency_methods else DEFAULT_SALIENCY_METHOD
        )

    def get_heatmap(self, axis: int, preferred_method: str) -> SpatialMap | None:
        """Return the heat map of `heatmap_class`, or None if there is none."""
        analysis = self._analysis
        cursor = self._cursor
        class_name = self.heatmap_class
        if not (analysis.model and class_name and analysis.model.card.saliency_methods and analysis.results):
            return None
        class_index = analysis.model.card.logit_names.index(class_name)
        method = self.resolve_heatmap_method(preferred_method)
        if axis == SLICE or cursor.volume is None:
            return analysis.get_heatmap(cursor.slice_index, method, class_index)
        return cursor.volume.reformat_overlay(
            axis, cursor.position[axis], lambda slice_index: analysis.get_heatmap(slice_index, method, class_index)
        )
