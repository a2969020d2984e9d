"""The cardiothoracic ratio: the maximum transverse cardiac diameter over the maximum internal thoracic diameter."""

from dataclasses import dataclass

import cv2
import numpy as np

from ctviewer.imaging.series import DicomMetadata

Line = tuple[tuple[float, float], tuple[float, float]]
"""Two points (x, y), from left to right."""
_MIN_RATIO = 0.25
_MAX_RATIO = 0.85


@dataclass(frozen=True)
class CardiothoracicDiameters:
    """The cardiac and thoracic diameters, in pixels of the radiograph in its canonical orientation.

    The field names are stored keys.
    """

    heart: Line
    chest: Line

    @property
    def ratio(self) -> float:
        return (self.heart[1][0] - self.heart[0][0]) / (self.chest[1][0] - self.chest[0][0])


def _measure_diameter(mask: np.ndarray, scale_xy: np.ndarray) -> Line:
    """Return the horizontal line between the outermost columns of `mask`, at their mean row, scaled by `scale_xy`."""
    left, _, width, _ = cv2.boundingRect(mask)
    row = np.mean([np.flatnonzero(mask[:, column]).mean() for column in (left, left + width - 1)]) + 0.5
    endpoints = np.array([(left, row), (left + width, row)])
    (start_x, y), (end_x, _) = (endpoints * scale_xy).tolist()
    return (start_x, y), (end_x, y)


def measure_cardiothoracic_diameters(
    lung_mask: np.ndarray, heart_mask: np.ndarray, image_shape: tuple[int, ...]
) -> CardiothoracicDiameters | None:
    """Measure `lung_mask` and `heart_mask`, which span a canonically oriented radiograph of `image_shape`.

    Returns None if the heart is not adjacent to the lungs, or if the ratio is implausible.
    """
    # The cardiac border is visible only against lung. Elsewhere the mask merges with an effusion or the diaphragm.
    cardiac_borders = heart_mask * (cv2.dilate(lung_mask, np.ones((1, 9), np.uint8)) > 0)
    if not cardiac_borders.any():
        return None
    scale_xy = np.divide(image_shape, lung_mask.shape)[::-1]
    diameters = CardiothoracicDiameters(
        heart=_measure_diameter(cardiac_borders, scale_xy),
        chest=_measure_diameter(lung_mask, scale_xy),
    )
    return diameters if _MIN_RATIO < diameters.ratio < _MAX_RATIO else None


def get_projection_warning(metadata: DicomMetadata) -> str:
    """Return a warning unless `metadata` specifies a PA view. The ratio is defined on an erect PA radiograph."""
    if metadata.view_position == "PA":
        return ""
    keywords = set(f"{metadata.description} {metadata.study_description}".upper().replace("_", " ").split())
    if metadata.view_position.startswith("AP") or keywords & {"AP", "PORTABLE", "SUPINE"}:
        return "This is an AP radiograph, which magnifies the heart."
    return "The file does not specify a PA projection. An AP radiograph magnifies the heart."
