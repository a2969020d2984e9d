"""Derives a finding's side, zone and marks on a canonical radiograph from its map of cell logits."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.analysis.opacities import ZONES
from ctviewer.analysis.resampling import resample_map
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.results.marks import FindingMark

_LOCATION_GRID_SHAPE = (48, 48)
_BILATERAL_LOGIT_MARGIN = 0.7
"""A finding is bilateral if the weaker side is present by itself, or its logit is within this of the other side's."""
_MARK_GRID_SIZE = 256
_SMOOTHING_SIGMA_CELLS = 0.3
_MIN_RELATIVE_PEAK = 0.6
"""A further peak is marked from this fraction of the highest one's probability, or if it is present by itself."""
_MAX_MARK_COUNT = 8
_CIRCLE_MARGIN_FACTOR = 1.2
_MIN_RADIUS_FRACTION = 0.04
"""Of the width of the chest."""


@dataclass(frozen=True)
class ChestGeometry:
    """The bounding box of both lungs and the column of the midline, in the pixels of a canonical radiograph."""

    box: BoundingBox
    midline_x: float

    @classmethod
    def from_lung_mask(cls, lung_mask: np.ndarray, image_shape: tuple[int, ...]) -> ChestGeometry:
        """Return the geometry on a radiograph of `image_shape`, which the labels in `lung_mask` span."""
        left, top, width, height = cv2.boundingRect(lung_mask)
        row_scale, column_scale = np.divide(image_shape, lung_mask.shape).tolist()
        box = BoundingBox(top, left, top + height, left + width).scale_coordinates(row_scale, column_scale)
        # The midline is taken between the medial edges of the upper lungs, which the heart does not displace.
        upper_lungs = lung_mask[: top + (height - 1) // 3 + 1]
        right_columns, left_columns = (np.flatnonzero((upper_lungs == label).any(0)) for label in (RIGHT, LEFT))
        midline_x = box.left + box.width / 2
        if len(right_columns) and len(left_columns):
            midline_x = float(right_columns[-1] + left_columns[0] + 1) / 2 * column_scale
        return cls(box, min(max(midline_x, box.left + 0.3 * box.width), box.left + 0.7 * box.width))

    def locate_point(self, x: float, y: float) -> tuple[str, str]:
        """Return the laterality and the zone of the point (`x`, `y`), which may be outside the lungs."""
        zone_index = int((y - self.box.top) / self.box.height * len(ZONES))
        return "right" if x < self.midline_x else "left", ZONES[min(max(zone_index, 0), len(ZONES) - 1)]


def locate_finding(cell_logits: SpatialMap, chest: ChestGeometry, present_logit: float) -> tuple[str, str]:
    """Return the laterality and zone of `cell_logits` within `chest`."""
    row_count, column_count = _LOCATION_GRID_SHAPE
    logits = resample_map(cell_logits, _LOCATION_GRID_SHAPE, chest.box, extend=True)
    split_column = int((chest.midline_x - chest.box.left) / chest.box.width * column_count)
    right_logit = logits[:, :split_column].max()
    left_logit = logits[:, split_column:].max()
    laterality = "right" if right_logit > left_logit else "left"
    if min(right_logit, left_logit) >= min(present_logit, max(right_logit, left_logit) - _BILATERAL_LOGIT_MARGIN):
        laterality = "both"
    return laterality, ZONES[int(logits.max(1).argmax()) * len(ZONES) // row_count]


@dataclass(frozen=True, eq=False)
class _Peak:
    """A local maximum of a map, and the contour at half of its height. Points are (x, y) in the image's pixels."""

    probability: float
    position: np.ndarray
    contour: np.ndarray


def _compute_sigmoid(logits: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _find_peaks(cell_logits: SpatialMap, box: BoundingBox) -> Iterator[_Peak]:
    """Yield the maxima within `box`, highest first, apart from those whose contour would enclose a higher one."""
    cell_probabilities = SpatialMap(_compute_sigmoid(cell_logits.values), cell_logits.box)
    resampled = resample_map(cell_probabilities, (_MARK_GRID_SIZE, _MARK_GRID_SIZE), box, extend=True)
    step_px = np.array([box.width, box.height]) / _MARK_GRID_SIZE
    cell_size = cell_logits.box.width / cell_logits.values.shape[1] / step_px[0]
    smoothed = cv2.GaussianBlur(resampled, (0, 0), _SMOOTHING_SIGMA_CELLS * cell_size)
    is_candidate = smoothed >= cv2.dilate(smoothed, np.ones((3, 3), np.uint8))
    while is_candidate.any():
        row, column = divmod(int(np.where(is_candidate, smoothed, -1).argmax()), _MARK_GRID_SIZE)
        height = smoothed[row, column]
        components = cv2.connectedComponents((smoothed >= height / 2).view(np.uint8))[1]
        region = components == components[row, column]
        is_candidate &= ~region
        if smoothed[region].max() <= height:
            contour = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
            vertices = np.vstack([(column, row), _smooth_contour(contour[:, 0])])
            points = (vertices + 0.5) * step_px + (box.left, box.top)
            yield _Peak(float(resampled[region].max()), points[0], points[1:])


def _smooth_contour(contour: np.ndarray) -> np.ndarray:
    """Return at least four vertices along the closed `contour`, with its pixel steps averaged out."""
    averaged = np.mean([np.roll(contour, shift, 0) for shift in range(-2, 3)], 0)
    indices = np.linspace(0, len(contour), max(len(contour) // 3, 4), endpoint=False).astype(int)
    return averaged[indices]


def _select_peaks(cell_logits: SpatialMap, box: BoundingBox, present_logit: float) -> Iterator[tuple[_Peak, bool]]:
    """Yield the highest peak and the further ones to mark, each with whether it is present by itself."""
    present_probability = float(_compute_sigmoid(max(present_logit, 0)))
    min_probability = 0.0
    for index, peak in zip(range(_MAX_MARK_COUNT), _find_peaks(cell_logits, box), strict=False):
        if peak.probability < min_probability:
            return
        if index == 0:
            min_probability = min(_MIN_RELATIVE_PEAK * peak.probability, present_probability)
        yield peak, peak.probability >= present_probability


def outline_finding(
    cell_logits: SpatialMap, box: BoundingBox, chest: ChestGeometry, present_logit: float
) -> tuple[FindingMark, ...]:
    """Return an outline at half of the height of each peak in `box`. The other side must be present by itself."""
    marks: list[FindingMark] = []
    for peak, is_present in _select_peaks(cell_logits, box, present_logit):
        laterality, zone = chest.locate_point(*peak.position)
        if is_present or not marks or laterality == marks[0].laterality:
            marks.append(FindingMark(tuple((x, y) for x, y in peak.contour.round(1).tolist()), laterality, zone))
    return tuple(marks)


def circle_finding(
    cell_logits: SpatialMap, box: BoundingBox, chest: ChestGeometry, present_logit: float
) -> tuple[FindingMark, ...]:
    """Return a circle around each peak in `box`, which encloses the region above half of its height."""
    marks = []
    for peak, _ in _select_peaks(cell_logits, box, present_logit):
        (x, y), radius_px = cv2.minEnclosingCircle(peak.contour.astype(np.float32))
        radius_px = max(_CIRCLE_MARGIN_FACTOR * radius_px, _MIN_RADIUS_FRACTION * chest.box.width)
        marks.append(FindingMark(((round(x, 1), round(y, 1)),), *chest.locate_point(x, y), round(radius_px, 1)))
    return tuple(marks)
