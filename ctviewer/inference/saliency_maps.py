"""Scales a network's saliency maps, places them on the slice, and sums them inside and outside the lungs."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ctviewer.analysis.resampling import resample_map, resize_image
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.preprocessing import PreprocessedSlice
from ctviewer.inference.results.slice_result import HEATMAP_SHAPE, SliceResult, resample_to_crop
from ctviewer.inference.tasks.task import SliceContext

_QUANTIZATION_LEVELS = 512
"""Finer than any colormap, and coarse enough for the maps of a whole scan to compress well."""


def add_saliency_maps(
    context: SliceContext, result: SliceResult, methods: Sequence[str], peaks: Sequence[float]
) -> SliceResult:
    """Return `result` with the maps of `methods`. Each logit's Grad-CAM is scaled to its value in `peaks`."""
    scale = np.array(peaks, np.float32)[:, None, None]
    maps = {}
    for method in methods:
        values = context.outputs[method] if method == "evidence" else context.outputs[method] * scale
        quantized = np.rint(values * _QUANTIZATION_LEVELS) / _QUANTIZATION_LEVELS
        maps[method] = context.locate_feature_map(quantized.astype(np.float16))
    is_outside_lungs = _get_background_mask(context.preprocessed, result.label_map)
    if is_outside_lungs is None:
        return replace(result, saliency_maps=maps)
    sums = {}
    for method, method_maps in maps.items():
        heatmaps = np.stack([resample_to_crop(method_maps, i, result.crop) for i in range(len(method_maps.values))])
        sums[method] = np.column_stack([heatmaps[:, is_outside_lungs].sum(1), heatmaps.sum((1, 2))])
    return replace(result, saliency_maps=maps, saliency_sums=sums)


def _get_background_mask(preprocessed: PreprocessedSlice, label_map: SpatialMap | None) -> np.ndarray | None:
    """Return True outside the lungs, over the crop, or None if the lungs are unknown.

    Without a `label_map` each lung is replaced by its convex hull, because the preprocessing mask omits dense lesions.
    """
    if preprocessed.lung_mask is None:
        return None
    if label_map:
        return resize_image((label_map.values > 0) * np.uint8(255), *HEATMAP_SHAPE) < 128
    hulls = np.zeros_like(preprocessed.lung_mask)
    for contour in cv2.findContours(preprocessed.lung_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hulls, cv2.convexHull(contour), 1)
    return (
        resample_map(
            SpatialMap(hulls, BoundingBox.from_shape(preprocessed.image_shape)), HEATMAP_SHAPE, preprocessed.box
        )
        < 0.5
    )
