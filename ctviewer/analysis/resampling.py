"""Resizing of images and label maps, and resampling of spatial maps."""

import cv2
import numpy as np

from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap


def resize_image(image: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Resize `image` to (`row_count`, `column_count`): by area averaging if that is smaller, otherwise linearly."""
    is_downscaling = row_count * column_count < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(image, (column_count, row_count), interpolation=interpolation)


def resize_labels(labels: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Resize each label of `labels` separately, which gives smooth boundaries without intermediate labels."""
    output = np.zeros((row_count, column_count), np.uint8)
    for label in range(1, int(labels.max()) + 1):
        mask = np.ascontiguousarray(labels == label).view(np.uint8) * np.uint8(255)
        np.maximum(output, (resize_image(mask, row_count, column_count) >> 7) * np.uint8(label), out=output)
    return output


def downscale_image(image: np.ndarray, max_size_px: int) -> np.ndarray:
    """Downscale `image` by an integer factor, which is fastest, so that no dimension exceeds `max_size_px`."""
    factor = -(-max(image.shape) // max_size_px)
    return image if factor == 1 else resize_image(image, *(max(size // factor, 1) for size in image.shape))


def resample_map(
    source: SpatialMap, shape: tuple[int, ...], box: BoundingBox | None = None, extend: bool = False
) -> np.ndarray:
    """Resample `source` to a grid of `shape` that covers `box`, which defaults to an image of `shape`.

    Samples outside `source` are 0, or its nearest value if `extend`.
    """
    box = box or BoundingBox.from_shape(shape)
    row_count, column_count = source.values.shape
    row_scale = row_count / source.box.height
    column_scale = column_count / source.box.width
    row_step = box.height / shape[0] * row_scale
    column_step = box.width / shape[1] * column_scale
    output_to_source = np.array(
        [
            [column_step, 0, (box.left - source.box.left) * column_scale + (column_step - 1) / 2],
            [0, row_step, (box.top - source.box.top) * row_scale + (row_step - 1) / 2],
        ]
    )
    return cv2.warpAffine(
        np.ascontiguousarray(source.values, np.float32),
        output_to_source,
        (shape[1], shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if extend else cv2.BORDER_CONSTANT,
    )
