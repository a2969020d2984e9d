"""Segments the lungs and their opacities in a CT, measures them, and reports the opacity finding."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ctviewer.analysis.coverage import Coverage
from ctviewer.analysis.lung_measurements import LungMeasurements, measure_lungs
from ctviewer.analysis.lungs import CT_SEGMENTS, LUNGS, Lungs, assemble_lungs, assign_laterality
from ctviewer.analysis.lungs import OPACITY as OPACITY_BIT
from ctviewer.analysis.opacities import LATERALITIES, ZONES
from ctviewer.analysis.resampling import downscale_image, resize_image
from ctviewer.imaging.segmentation import Segmentation
from ctviewer.imaging.spatial_map import SpatialMap
from ctviewer.inference.input_validation import NO_LUNGS
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.findings import FindingConfig
from ctviewer.inference.models.repository import get_default_model
from ctviewer.inference.models.segmentation import OPACITY, CtSegmentationConfig
from ctviewer.inference.preprocessing import PreprocessedSlice
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.tasks.task import SeriesContext, SliceContext, Task, register_task

LUNG_MASK = "lung-mask"
"""The name under which this task provides a `LungMask`."""
_MAX_LABEL_MAP_SIZE_PX = 512
_MIN_LUNG_FRACTION = 0.05
"""A slice is rejected if its lungs cover less of its crop than this."""
_UNILATERAL_FRACTION = 0.84
"""Opacity is unilateral if one lung contains at least this fraction of it."""


@dataclass(frozen=True, eq=False)
class LungMask:
    """The segmented lungs of a series, as other tasks receive them."""

    model: ModelBundle
    lungs: Lungs
    opacity: FindingPrediction


def decode_label_map(logits: np.ndarray, preprocessed: PreprocessedSlice) -> SpatialMap:
    """Return the labels of a crop from its lung and opacity `logits`. Opacity of any density counts as lung."""
    assert preprocessed.body_mask is not None
    body_mask = np.ascontiguousarray(downscale_image(preprocessed.body_mask, _MAX_LABEL_MAP_SIZE_PX))
    lung_logits, opacity_logits = (resize_image(np.ascontiguousarray(plane), *body_mask.shape) for plane in logits)
    is_opaque = opacity_logits > 0
    lung_mask = ((lung_logits > 0) | (is_opaque & (lung_logits > -3))).view(np.uint8) & body_mask
    labels = assign_laterality(lung_mask, body_mask.shape[1] / 2) | (lung_mask & is_opaque) * np.uint8(OPACITY_BIT)
    return SpatialMap(labels, preprocessed.box)


def compute_opacity_logit(lungs: Lungs) -> float:
    """Return the uncalibrated logit of the opacity finding: the logarithm of the opaque percentage of `lungs`."""
    lung_area, opacity_area = lungs.areas.sum((0, 1))
    return math.log(100 * opacity_area / lung_area + 0.01)


def _predict_opacity(
    config: FindingConfig, lungs: Lungs, measurements: LungMeasurements, coverage: Coverage | None
) -> FindingPrediction:
    """Return the opacity finding. It is never absent if `coverage` is partial."""
    probability = config.compute_probability(compute_opacity_logit(lungs), None)
    status = config.predict_status(probability)
    if status == "absent" and coverage and not coverage.is_complete:
        return FindingPrediction(config.title, probability, "unsure")
    score = config.compute_score(probability)
    if status == "absent":
        return FindingPrediction(config.title, probability, status, score=score)
    areas = lungs.areas[..., 1].sum(0)
    laterality = LATERALITIES[int(areas.argmax())] if areas.max() >= _UNILATERAL_FRACTION * areas.sum() else "both"
    zone_volumes_ml = {zone: volume.ml or 0 for zone, volume in measurements.opacities.items() if zone in ZONES}
    zone = max(zone_volumes_ml, key=zone_volumes_ml.__getitem__, default=None)
    return FindingPrediction(config.title, probability, status, laterality, zone, score)


def add_lungs(
    result: SeriesResult, config: CtSegmentationConfig, lungs: Lungs, coverage: Coverage | None
) -> tuple[SeriesResult, FindingPrediction | None]:
    """Return `result` with the segmentation and measurements of `lungs`, and the opacity finding if there are lungs."""
    measurements = measure_lungs(lungs, coverage)
    result = replace(result, lung_measurements=measurements)
    if not lungs.areas.any():
        return result, None
    segmentations = result.segmentations | {LUNGS: Segmentation(lungs.labels, CT_SEGMENTS)}
    return replace(result, segmentations=segmentations), _predict_opacity(config.opacity, lungs, measurements, coverage)


@register_task(CtSegmentationConfig)
class CtSegmentationTask(Task[CtSegmentationConfig]):
    """Provides the `LungMask`."""

    output_names = ("outlines",)
    provides = LUNG_MASK
    segment_descriptions = CT_SEGMENTS

    @classmethod
    def get_default_model(cls) -> ModelBundle:
        return get_default_model("ct")

    def process_slice(self, context: SliceContext, result: SliceResult) -> SliceResult:
        label_map = decode_label_map(context.outputs["outlines"], context.preprocessed)
        if (label_map.values > 0).mean() < _MIN_LUNG_FRACTION:
            return SliceResult(result.crop, NO_LUNGS, label_map=label_map)
        return replace(result, label_map=label_map)

    def accepts_series(self, context: SeriesContext) -> bool:
        """Accept a rejected series too if it is in HU, since it then cannot be a photograph."""
        is_ct = context.series.header.hounsfield or not context.rejection_reason
        return is_ct and bool(context.included_slice_indices)

    def process_series(self, context: SeriesContext, result: SeriesResult) -> SeriesResult:
        label_maps = [slice_result.label_map for slice_result in context.slice_results]
        lungs = assemble_lungs(context.series, label_maps, context.included_slice_indices)
        result, opacity = add_lungs(result, self.config, lungs, context.get_coverage())
        if opacity is None:
            return result
        context.provided[LUNG_MASK] = LungMask(self.model, lungs, opacity)
        if context.rejection_reason or not context.is_patient:
            return result
        return replace(result, findings=result.findings | {OPACITY: opacity})
