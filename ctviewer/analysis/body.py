"""Background removal: segments the body, which excludes the table, blankets and burned-in text.

The method follows Zahedi Nasab et al. (AFEX-Net): smoothing with an "irrational mask", an adaptive threshold,
morphological opening with a disk proportional to the image, selection of the largest components, and hole filling.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ctviewer.analysis.resampling import downscale_image
from ctviewer.imaging.spatial_map import BoundingBox

_MAX_COARSE_SIZE_PX = 288


def create_irrational_kernel() -> np.ndarray:
    """Return a reconstruction of the 5x5 kernel of Moldovanu et al. 2015, whose weights are not published.

    Summed in pairs, the terms of the Gregory-Leibniz series 4 - 4/3 + 4/5 - ... are 8 / ((4k+1)(4k+3)).
    The first pair is distributed over the inner 3x3 cells, and the next 23 over the 16 outer cells.

    >>> round(float(create_irrational_kernel().sum()), 1)
    3.1
    """
    pair_sums = 8 / ((4 * np.arange(24) + 1) * (4 * np.arange(24) + 3))
    kernel = np.full((5, 5), pair_sums[1:].sum() / 16, np.float32)
    kernel[1:4, 1:4] = pair_sums[0] / 9
    return kernel


_KERNEL = create_irrational_kernel() / create_irrational_kernel().sum()


@dataclass(frozen=True, eq=False)
class BodySegmentation:
    """The segmentation of the patient's body in one image, without the table and the surrounding air."""

    image_shape: tuple[int, ...]
    coarse_mask: np.ndarray
    """1 inside the body, on a downsampled grid."""
    coarse_foreground: np.ndarray
    """1 above the threshold, inside or outside the body, on the same grid."""

    @cached_property
    def mask(self) -> np.ndarray:
        """The binary mask at `image_shape`."""
        return cv2.resize(self.coarse_mask * np.uint8(255), self.image_shape[::-1], interpolation=cv2.INTER_LINEAR) >> 7

    @cached_property
    def box(self) -> BoundingBox:
        """The bounding box in image pixels, or the entire image if the mask is empty."""
        left, top, width, height = cv2.boundingRect(self.coarse_mask)
        if not width:
            return BoundingBox.from_shape(self.image_shape)
        return self.scale_box_to_image(BoundingBox(top, left, top + height, left + width))

    def scale_box_to_image(self, coarse_box: BoundingBox) -> BoundingBox:
        """Convert `coarse_box` from the grid of `coarse_mask` to image pixels."""
        row_scale = self.image_shape[0] / self.coarse_mask.shape[0]
        column_scale = self.image_shape[1] / self.coarse_mask.shape[1]
        return BoundingBox(*map(round, coarse_box.scale_coordinates(row_scale, column_scale)))


def segment_body(image: np.ndarray, is_radiograph: bool = False) -> BodySegmentation:
    """Segment the body in `image`: an 8-bit CT slice, or a radiograph if `is_radiograph`."""
    coarse_image = downscale_image(image, _MAX_COARSE_SIZE_PX)
    smoothed = cv2.filter2D(coarse_image, -1, _KERNEL)
    threshold, foreground = cv2.threshold(smoothed, 0, 1, cv2.THRESH_OTSU)
    minimum, maximum, *_ = cv2.minMaxLoc(smoothed)
    if maximum - minimum < 24 or not cv2.countNonZero(foreground):
        return BodySegmentation(image.shape, np.zeros_like(coarse_image), np.zeros_like(coarse_image))

    row_count, column_count = smoothed.shape
    row_margin = row_count // 6
    column_margin = column_count // 6
    center = smoothed[row_margin : row_count - row_margin, column_margin : column_count - column_margin]
    if (center <= minimum + 3).mean() > 0.15:
        # In a soft-tissue window air is clipped to black, and Otsu's threshold would separate fat from muscle.
        foreground = (smoothed > min(threshold, minimum + 12)).view(np.uint8)
    elif is_radiograph:
        # On a radiograph Otsu's threshold separates lung from mediastinum. The skin line is much darker.
        foreground = (smoothed > minimum + 0.3 * (threshold - minimum)).view(np.uint8)

    radius = max(round(max(coarse_image.shape) / 110), 1)
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    tissue_mask = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, disk, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    if _is_cropped(tissue_mask):
        # A cropped image has no table to remove, and the opening could erase a truncated chest wall.
        tissue_mask = foreground.copy()
    _close_borders(tissue_mask)

    contours = cv2.findContours(tissue_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [cv2.contourArea(contour) for contour in contours]
    body_contours = [contour for contour, area in zip(contours, areas, strict=True) if area >= 0.3 * max(areas)]
    if is_radiograph and body_contours:
        body_contours = [cv2.convexHull(np.concatenate(body_contours))]
    coarse_mask = np.zeros_like(coarse_image)
    for contour in body_contours:
        cv2.drawContours(coarse_mask, [contour], 0, 1, cv2.FILLED)
    return BodySegmentation(image.shape, coarse_mask, foreground)


def _get_borders(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return views of the outermost rows and columns of `mask`."""
    return mask[0], mask[-1], mask[:, 0], mask[:, -1]


def _is_cropped(tissue_mask: np.ndarray) -> bool:
    """Return whether `tissue_mask` covers over 20% of at least three image borders."""
    return sum(border.mean() > 0.2 for border in _get_borders(tissue_mask)) >= 3


def _close_borders(tissue_mask: np.ndarray) -> None:
    """Fill the gaps along each border of `tissue_mask`, so that a lung truncated by the border remains enclosed."""
    for border in _get_borders(tissue_mask):
        indices = np.flatnonzero(border)
        if len(indices):
            border[indices[0] : indices[-1]] = 1
