"""Segments the lungs and the heart of a frontal radiograph, and measures the cardiothoracic ratio."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctviewer.analysis.lungs import LUNG_SEGMENTS, LUNGS
from ctviewer.analysis.resampling import downscale_image
from ctviewer.imaging.border_detection import find_content_box
from ctviewer.imaging.segmentation import Segmentation
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.repository import get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import RadiographSegmentationConfig
from ctviewer.inference.preprocessing import MAX_IMAGE_SIZE_PX, PreprocessedSlice
from ctviewer.inference.radiograph_anatomy import (
    MASK_SIZE_PX,
    OUTPUT_NAMES,
    RADIOGRAPH_ANATOMY,
    decode_anatomy,
    normalize_radiograph,
)
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.tasks.task import SeriesContext, SliceContext, Task, register_task


def create_radiograph_segmentation(series: Series, lung_masks: Sequence[np.ndarray]) -> Segmentation:
    """Return the segmentation of `series` from one `RadiographAnatomy.lungs` for each of its images."""
    labels = np.ascontiguousarray(series.header.canonical_transform.apply_inverse(np.stack(lung_masks)))
    return Segmentation(labels, LUNG_SEGMENTS, spans_image=True)


@register_task(RadiographSegmentationConfig)
class RadiographSegmentationTask(Task[RadiographSegmentationConfig]):
    """Provides the `RadiographAnatomy` by which other models crop a radiograph or reject it."""

    output_names = OUTPUT_NAMES
    provides = RADIOGRAPH_ANATOMY
    segment_descriptions = LUNG_SEGMENTS
    cpu_only = True  # It takes a few milliseconds.

    @classmethod
    def get_default_model(cls) -> ModelBundle:
        return get_radiograph_segmentation_model()

    @property
    def requirements(self) -> tuple[str, ...]:
        return ()

    def preprocess_slice(self, image: np.ndarray, provided: Mapping[str, Any]) -> PreprocessedSlice:
        """Return an input whose `crop` is the downscaled `image`, and whose `box` is in the pixels of `crop`."""
        downscaled = downscale_image(image, MAX_IMAGE_SIZE_PX)
        content_box = find_content_box(downscaled)
        channel = normalize_radiograph(content_box.crop_image(downscaled), self.model.card.preprocessing.image_size)
        return PreprocessedSlice(channel[None], content_box, downscaled, image.shape)

    def process_slice(self, context: SliceContext, result: SliceResult) -> SliceResult:
        preprocessed = context.preprocessed
        anatomy = decode_anatomy(self.config, context.outputs, preprocessed.box, preprocessed.crop.shape)
        context.provided[RADIOGRAPH_ANATOMY] = anatomy
        image_box = BoundingBox.from_shape(preprocessed.image_shape)
        if anatomy.rejection_reason:
            return SliceResult(image_box, anatomy.rejection_reason)
        diameters = anatomy.measure_diameters(preprocessed.image_shape)
        return replace(
            result, crop=image_box, label_map=SpatialMap(anatomy.lungs, image_box), cardiothoracic_diameters=diameters
        )

    def process_series(self, context: SeriesContext, result: SeriesResult) -> SeriesResult:
        lung_masks = [np.zeros((MASK_SIZE_PX, MASK_SIZE_PX), np.uint8)] * len(context.series)
        for index in context.included_slice_indices:
            if label_map := context.slice_results[index].label_map:
                lung_masks[index] = label_map.values
        segmentation = create_radiograph_segmentation(context.series, lung_masks)
        context.provided[RADIOGRAPH_ANATOMY] = segmentation
        diameters = context.slice_results[0].cardiothoracic_diameters if len(context.series) == 1 else None
        segmentations = result.segmentations | {LUNGS: segmentation}
        return replace(result, segmentations=segmentations, cardiothoracic_diameters=diameters)
