"""The outlines and circles that mark a finding on a radiograph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.segmentation import Segmentation, SegmentDescription

_CIRCLE_VERTEX_COUNT = 72


@dataclass(frozen=True)
class FindingMark:
    """An outline or a circle. Points are (x, y) in pixels, with integers on pixel edges."""

    points: tuple[tuple[float, float], ...]
    """The vertices of an outline, or the center of a circle."""
    laterality: str
    zone: str
    radius_px: float = 0
    """0 for an outline."""
    slice_index: int = 0

    @property
    def polygon(self) -> np.ndarray:
        """The vertices of the outline, or of a polygon on the circle, with the shape (n, 2)."""
        if not self.radius_px:
            return np.array(self.points)
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        return self.points[0] + self.radius_px * directions

    def apply_inverse(self, transform: OrientationTransform, shape: tuple[int, ...]) -> FindingMark:
        """Return the mark in the coordinates of the stored image. `shape` is that of the image after `transform`."""
        flip_offset = (shape[1] if transform.flip_columns else 0, shape[0] if transform.flip_rows else 0)
        points = np.subtract(self.points, flip_offset) @ transform.matrix
        return replace(self, points=tuple((x, y) for x, y in points.tolist()))


def rasterize_marks(
    marks: Sequence[FindingMark], series_shape: tuple[int, ...], descriptions: tuple[SegmentDescription, ...] = ()
) -> Segmentation:
    """Return the interiors of `marks`, cropped. All outlines have the label 1, and circles are numbered from 1."""
    polygons = [np.rint(mark.polygon - 0.5).astype(np.int32) for mark in marks]
    last_pixel = (series_shape[2] - 1, series_shape[1] - 1)
    left, top, width, height = cv2.boundingRect(np.concatenate(polygons).clip(0, last_pixel).astype(np.int32))
    labels = np.zeros((series_shape[0], height, width), np.uint8)
    # The first mark is the most probable, so it is drawn over the others.
    for index, mark in reversed(list(enumerate(marks))):
        label = index + 1 if mark.radius_px else 1
        cv2.fillPoly(labels[mark.slice_index], [polygons[index]], (label,), offset=(-left, -top))
    return Segmentation(labels, descriptions, (0, top, left))
