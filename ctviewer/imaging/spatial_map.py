"""Bounding boxes, and 2-D maps that cover a bounding box of an image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctviewer.imaging.orientation import OrientationTransform


class BoundingBox(NamedTuple):
    """A rectangle in pixel coordinates, with integers on pixel edges."""

    top: float
    left: float
    bottom: float
    right: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def width(self) -> float:
        return self.right - self.left

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> BoundingBox:
        """Return the box that covers an entire image of `shape`."""
        return cls(0, 0, shape[0], shape[1])

    def scale_coordinates(self, row_scale: float, column_scale: float) -> BoundingBox:
        """Return the corresponding box in an image resized by `row_scale` and `column_scale`."""
        return BoundingBox(
            self.top * row_scale, self.left * column_scale, self.bottom * row_scale, self.right * column_scale
        )

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the region of `image` inside the box."""
        return image[round(self.top) : round(self.bottom), round(self.left) : round(self.right)]


@dataclass(frozen=True, eq=False)
class SpatialMap:
    """A 2-D map, such as a heatmap, with the bounding box that it covers in an image."""

    values: np.ndarray
    """(..., rows, columns), sampled uniformly over `box`."""
    box: BoundingBox

    def apply_inverse(self, transform: OrientationTransform, shape: tuple[int, ...]) -> SpatialMap:
        """Return the map in the coordinates of the stored image. `shape` is that of the image after `transform`."""
        top, left, bottom, right = self.box
        if transform.flip_rows:
            top, bottom = shape[0] - bottom, shape[0] - top
        if transform.flip_columns:
            left, right = shape[1] - right, shape[1] - left
        box = BoundingBox(left, top, right, bottom) if transform.transpose else BoundingBox(top, left, bottom, right)
        return SpatialMap(transform.apply_inverse(self.values), box)
