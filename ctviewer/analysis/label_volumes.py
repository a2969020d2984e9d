"""Expands a segmentation to the full voxel grid of its series."""

import numpy as np

from ctviewer.analysis.resampling import resize_labels
from ctviewer.imaging.segmentation import Segmentation
from ctviewer.imaging.series import Series


def get_label_volume(segmentation: Segmentation, series: Series) -> np.ndarray:
    """Return the labels of `segmentation` with the shape of `series.pixels`. The result must not be modified."""
    labels = segmentation.labels
    if labels.shape == series.pixels.shape and not segmentation.spans_image:
        return labels
    volume = np.zeros(series.pixels.shape, np.uint8)
    if not segmentation.spans_image:
        box = (slice(start, start + size) for start, size in zip(segmentation.origin, labels.shape, strict=True))
        volume[*box] = labels
        return volume
    for slice_index, plane in enumerate(labels, segmentation.origin[0]):
        row_count, column_count = series.get_slice(slice_index).shape
        volume[slice_index, :row_count, :column_count] = resize_labels(plane, row_count, column_count)
    return volume
