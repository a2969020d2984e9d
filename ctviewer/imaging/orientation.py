"""The orientation of an image in the patient coordinate system.

Directions are unit vectors in LPS: x increases to the patient's left, y to posterior and z to the head
(PS3.3 C.7.6.2.1.1).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_AXIS_LETTERS = ("RL", "AP", "FH")
"""The letters of the negative and the positive direction of each axis."""
PLANES = ("sagittal", "coronal", "axial")
_CANONICAL_DIRECTIONS = {
    "sagittal": ((0, 1, 0), (0, 0, -1)),
    "coronal": ((1, 0, 0), (0, 0, -1)),
    "axial": ((1, 0, 0), (0, 1, 0)),
}
"""The directions of the screen's x and y axes in each plane, by radiological convention."""


def format_direction(direction: np.ndarray) -> str:
    """Return the anatomical letters of `direction`, largest component first: "L", or "PF" if it is oblique."""
    components = sorted(zip(direction.tolist(), _AXIS_LETTERS, strict=True), key=lambda item: -abs(item[0]))
    return "".join(letter_pair[cosine > 0] for cosine, letter_pair in components if abs(cosine) > 0.25)


def parse_direction(code: str) -> np.ndarray | None:
    """Return the unit vector of the first letter of `code`, a value of Patient Orientation (0020,0020)."""
    for axis, letter_pair in enumerate(_AXIS_LETTERS):
        if code and code[0] in letter_pair:
            sign = -1 if code[0] == letter_pair[0] else 1
            return np.eye(3)[axis] * sign
    return None


@dataclass(frozen=True)
class OrientationTransform:
    """One of the eight axis-aligned rotations and reflections of an image: a transposition followed by flips."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image` with its last two axes transformed."""
        return self._flip_axes(image.swapaxes(-1, -2) if self.transpose else image)

    def apply_inverse(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image` with the inverse transform applied to its last two axes."""
        image = self._flip_axes(image)
        return image.swapaxes(-1, -2) if self.transpose else image

    def _flip_axes(self, image: np.ndarray) -> np.ndarray:
        row_step = -1 if self.flip_rows else 1
        column_step = -1 if self.flip_columns else 1
        return image[..., ::row_step, ::column_step]

    @property
    def matrix(self) -> np.ndarray:
        """The 2 x 2 matrix that maps an (x, y) displacement in the stored image to the transformed image."""
        x_sign = -1 if self.flip_columns else 1
        y_sign = -1 if self.flip_rows else 1
        return np.array([[0, x_sign], [y_sign, 0]] if self.transpose else [[x_sign, 0], [0, y_sign]])

    def compose_with(self, other: OrientationTransform) -> OrientationTransform:
        """Return the transform that applies this one and then `other`."""
        flip_rows = self.flip_columns if other.transpose else self.flip_rows
        flip_columns = self.flip_rows if other.transpose else self.flip_columns
        return OrientationTransform(
            self.transpose != other.transpose, flip_rows != other.flip_rows, flip_columns != other.flip_columns
        )


ROTATE_CLOCKWISE = OrientationTransform(transpose=True, flip_columns=True)


class DirectionCosines(NamedTuple):
    """Image Orientation (Patient) (0020,0037): the directions of increasing column index and row index."""

    row_direction: np.ndarray
    column_direction: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        # The cross product is expanded because np.cross takes longer than painting a viewport's text.
        x1, y1, z1 = self.row_direction.tolist()
        x2, y2, z2 = self.column_direction.tolist()
        return np.array([y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2])

    @property
    def plane(self) -> str:
        """The nearest of `PLANES`."""
        return PLANES[int(np.abs(self.normal).argmax())]

    def apply_transform(self, transform: OrientationTransform) -> DirectionCosines:
        """Return the direction cosines of the image after `transform`."""
        return DirectionCosines(*(transform.matrix @ np.array(self)))

    def get_canonical_transform(self) -> OrientationTransform:
        """Return the transform that displays the image in the conventional orientation of its plane."""
        cosines = np.array(_CANONICAL_DIRECTIONS[self.plane]) @ np.stack(self).T
        transpose = abs(cosines[0, 1]) + abs(cosines[1, 0]) > np.abs(cosines.diagonal()).sum()
        x_cosine, y_cosine = (cosines[:, ::-1] if transpose else cosines).diagonal()
        return OrientationTransform(bool(transpose), flip_rows=bool(y_cosine < 0), flip_columns=bool(x_cosine < 0))
