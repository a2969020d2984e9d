"""Detection of the white border around a radiograph that was photographed on a light box or captured from a screen."""

import cv2
import numpy as np

from ctviewer.imaging.spatial_map import BoundingBox

_SIZE_PX = 128
"""The height and width of the thumbnail on which the border is detected."""
_GRADIENT_THRESHOLDS = (0.003, 0.008)
"""Maximum gradients within a border, as fractions of the intensity range. The second allows for camera noise."""


def find_content_box(image: np.ndarray) -> BoundingBox:
    """Return the bounding box of the content inside a bright, uniform border, or of all `image` if it has none."""
    stride = max(min(image.shape) // (2 * _SIZE_PX), 1)
    subsampled = image[::stride, ::stride].astype(np.float32)
    thumbnail = cv2.resize(subsampled, (_SIZE_PX, _SIZE_PX), interpolation=cv2.INTER_AREA)
    minimum = thumbnail.min()
    thumbnail = (thumbnail - minimum) / max(thumbnail.max() - minimum, 1e-6)
    gradient = np.hypot(*np.gradient(thumbnail))
    for threshold in _GRADIENT_THRESHOLDS:
        blank_mask = (thumbnail > 0.65) & (gradient < threshold)
        if box := _find_radiograph_box(blank_mask, thumbnail):
            scaled_box = box.scale_coordinates(image.shape[0] / _SIZE_PX, image.shape[1] / _SIZE_PX)
            return BoundingBox(*map(round, scaled_box))
    return BoundingBox.from_shape(image.shape)


def _find_radiograph_box(blank_mask: np.ndarray, thumbnail: np.ndarray) -> BoundingBox | None:
    """Return the box within the central component of `~blank_mask`, if that is a rectangle with a blank surround.

    The component's convex hull is used, so that a saturated abdomen is included.
    """
    if np.count_nonzero(blank_mask) < 0.8 * _SIZE_PX:  # Too few pixels for the smallest accepted `outer_ring`.
        return None
    content_mask = cv2.morphologyEx((~blank_mask).view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    label_count, labels = cv2.connectedComponents(content_mask)
    central_third = slice(_SIZE_PX // 3, -_SIZE_PX // 3)
    central_areas = np.bincount(labels[central_third, central_third].ravel().astype(int), minlength=label_count)[1:]
    if not central_areas.any():
        return None

    radiograph_mask = (labels == central_areas.argmax() + 1).view(np.uint8)
    (contour,), _ = cv2.findContours(radiograph_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(contour)
    rectangle = cv2.minAreaRect(hull)
    area = rectangle[1][0] * rectangle[1][1]
    if not 0.06 * _SIZE_PX**2 < area < 0.93 * _SIZE_PX**2 or cv2.contourArea(hull) < 0.8 * area:
        return None

    corners = cv2.boxPoints(rectangle)
    interior = cv2.fillConvexPoly(np.zeros_like(radiograph_mask), corners.round().astype(np.int32), (1,))
    outer_ring = cv2.dilate(interior, np.ones((9, 9), np.uint8)) > cv2.dilate(interior, np.ones((3, 3), np.uint8))
    inner_ring = interior > cv2.erode(interior, np.ones((11, 11), np.uint8), borderValue=(1,))
    if outer_ring.sum() < _SIZE_PX or blank_mask[outer_ring].mean() < 0.8:
        return None
    if np.median(thumbnail[outer_ring]) - np.percentile(thumbnail[inner_ring], 30) < 0.1:
        return None

    # The middle two coordinates on each axis bound the axis-aligned box inside the rotated rectangle.
    sorted_x, sorted_y = np.sort(corners.clip(-2, _SIZE_PX + 1), 0).T.tolist()
    left, right = sorted_x[1:3]
    top, bottom = sorted_y[1:3]
    return BoundingBox(top + 2, left + 2, bottom - 1, right - 1) if min(bottom - top, right - left) > 16 else None
