"""The segmentation of the lungs and their opacities in a CT series, assembled from per-slice label maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.imaging.segmentation import SegmentDescription
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import SpatialMap

LATERALITY_BITS = RIGHT | LEFT
"""The bits of a label that specify the lung."""
OPACITY = 4
"""The bit of a label that is set where the lung is opaque."""
LUNGS = "lungs"
"""The key of the lungs' segmentation in a result."""
OPACITY_COLOR = (255, 110, 80)
LUNG_SEGMENTS = (
    SegmentDescription(
        "right-lung",
        "Right lung",
        (86, 212, 221),
        (RIGHT, RIGHT | OPACITY),
        is_abnormal=False,
        snomed_code="3341006",
        export_name="lungs",
    ),
    SegmentDescription(
        "left-lung",
        "Left lung",
        (240, 181, 77),
        (LEFT, LEFT | OPACITY),
        is_abnormal=False,
        snomed_code="44029006",
        export_name="lungs",
    ),
)
CT_SEGMENTS = (
    *LUNG_SEGMENTS,
    SegmentDescription("opacity", "Opacity", OPACITY_COLOR, (RIGHT | OPACITY, LEFT | OPACITY), export_name="opacities"),
)
_SEED_AREA_FRACTION = 0.15
"""A component with this fraction of the peak lung area is retained even if it is connected to no other lung."""
_GAS_HU = -960
_MAX_CONNECTED_STEP_MM = 12
"""The maximum slice spacing at which connectivity between slices is used."""
_MAX_SMOOTHED_STEP_MM = 4
"""The maximum slice spacing at which the opacity mask is smoothed between slices."""


def assign_laterality(lung_mask: np.ndarray, midline_x: float) -> np.ndarray:
    """Label each pixel of the binary, canonically oriented `lung_mask` RIGHT or LEFT of the body's `midline_x`.

    Lungs that are in contact are eroded until they separate, and each pixel is assigned to the nearer one.
    """
    eroded_mask = lung_mask
    for _ in range(12):
        _, components, statistics, centroids = cv2.connectedComponentsWithStats(eroded_mask, connectivity=4)
        lefts = statistics[1:, cv2.CC_STAT_LEFT]
        rights = lefts + statistics[1:, cv2.CC_STAT_WIDTH]
        is_bilateral = np.minimum(midline_x - lefts, rights - midline_x) > 0.2 * lung_mask.shape[1]
        if not is_bilateral.any():
            component_labels = np.array([0, *np.where(centroids[1:, 0] < midline_x, RIGHT, LEFT)], np.uint8)
            labels = component_labels.take(np.asarray(components, np.intp))
            break
        eroded_mask = cv2.erode(eroded_mask, np.ones((5, 5), np.uint8))
    else:
        labels = lung_mask * np.where(np.arange(lung_mask.shape[1]) < midline_x, RIGHT, LEFT).astype(np.uint8)
    if eroded_mask is lung_mask:
        return labels
    right_distances = cv2.distanceTransform((labels != RIGHT).view(np.uint8), cv2.DIST_L2, 3)
    left_distances = cv2.distanceTransform((labels != LEFT).view(np.uint8), cv2.DIST_L2, 3)
    return lung_mask * np.where(right_distances < left_distances, np.uint8(RIGHT), np.uint8(LEFT))


def resample_labels_to_slice(series: Series, slice_index: int, label_map: SpatialMap | None) -> np.ndarray:
    """Resample the canonically oriented `label_map` to the stored pixel grid of slice `slice_index` of `series`."""
    transform = series.header.canonical_transform
    labels = np.zeros(transform.apply(series.get_slice(slice_index)).shape, np.uint8)
    if label_map:
        cropped = label_map.box.crop_image(labels)
        cropped[:] = cv2.resize(label_map.values, cropped.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.ascontiguousarray(transform.apply_inverse(labels))


@dataclass(frozen=True, eq=False)
class Lungs:
    """The label map of both lungs in a CT series."""

    series: Series
    labels: np.ndarray
    """Has the shape of `series.pixels`."""

    @cached_property
    def corners(self) -> np.ndarray:
        """The first and the last voxel of the bounding box of `labels`, which must not be empty."""
        projection = self.labels.max(0)
        extents = map(np.flatnonzero, (self.areas.any((1, 2)), projection.any(1), projection.any(0)))
        return np.array([indices[[0, -1]] for indices in extents]).T

    @cached_property
    def areas(self) -> np.ndarray:
        """Pixel counts with shape (slices, 2, 2), indexed by slice, (right, left) and (entire lung, opacity)."""
        counts = np.array([cv2.calcHist([plane], [0], None, [8], [0, 8]).ravel() for plane in self.labels], float)
        aerated_areas = counts[:, [RIGHT, LEFT]]
        opaque_areas = counts[:, [RIGHT | OPACITY, LEFT | OPACITY]]
        return np.stack([aerated_areas + opaque_areas, opaque_areas], -1)


def _remove_disconnected_components(labels: np.ndarray, series: Series, chest_indices: Sequence[int]) -> None:
    """Clear the components of `labels` that are not connected through adjacent slices to a seed component.

    A seed is large, is within the range of `chest_indices`, and is not mostly gas, as the stomach is.
    """
    stride = max(labels.shape[1] // 128, 1)
    components = []
    areas = []
    for plane in labels:
        subsampled = plane[::stride, ::stride].copy()
        _, plane_components, statistics, _ = cv2.connectedComponentsWithStats(subsampled, ltype=cv2.CV_16U)
        components.append(np.asarray(plane_components, np.uint16))
        areas.append(statistics[:, cv2.CC_STAT_AREA])
    min_seed_area = _SEED_AREA_FRACTION * max(plane_areas[1:].sum() for plane_areas in areas)
    is_retained = [
        (plane_areas > min_seed_area) & (chest_indices[0] <= index <= chest_indices[-1])
        for index, plane_areas in enumerate(areas)
    ]
    if series.header.hounsfield:
        for index in chest_indices:
            is_gas = series.pixels[index, ::stride, ::stride] < _GAS_HU
            gas_areas = np.bincount(components[index][is_gas], minlength=len(areas[index]))
            is_retained[index] &= gas_areas < 0.7 * areas[index]
    if not any(flags[1:].any() for flags in is_retained):
        return  # The lungs themselves have the density of gas, as in a phantom or in severe emphysema.

    def dilate_retained_mask(slice_index: int) -> np.ndarray:
        mask = is_retained[slice_index][components[slice_index]] & (components[slice_index] > 0)
        return cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8))

    slice_indices = range(len(labels))
    for previous_index, index in (*pairwise(slice_indices), *pairwise(reversed(slice_indices))):
        if not is_retained[index][1:].all():
            is_retained[index][components[index][dilate_retained_mask(previous_index) > 0]] = True
    for index, plane in enumerate(labels):
        plane *= cv2.resize(dilate_retained_mask(index), plane.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _fill_holes(labels: np.ndarray) -> None:
    """Fill the holes in each lung of `labels`, such as nodules, that have lung both above and below them.

    A hole with lung in only one of those directions is the dome of the diaphragm.
    """
    for slice_index, plane in enumerate(labels):
        contours, hierarchy = cv2.findContours(plane, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        holes = [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] >= 0]
        for hole in holes:
            left, top, width, height = cv2.boundingRect(hole)
            box = np.s_[top : top + height, left : left + width]
            lateralities = np.unique(plane[hole[:, 0, 1], hole[:, 0, 0]] & LATERALITY_BITS)
            hole_mask = (cv2.fillPoly(np.zeros_like(plane[box]), [hole - (left, top)], (1,)) > 0) & (plane[box] == 0)
            is_enclosed = np.asarray(labels[:slice_index, *box].any(0) & labels[slice_index + 1 :, *box].any(0))
            if len(lateralities) == 1 and hole_mask.any() and is_enclosed[hole_mask].mean() > 0.9:
                plane[box][hole_mask] = lateralities[0]


def _smooth_opacity(labels: np.ndarray, slice_offset: int) -> None:
    """Set the opacity of each slice of `labels` to the majority of itself and the two slices `slice_offset` away.

    The network segments each slice independently, so its output is inconsistent between adjacent slices.
    """
    packed_masks = [np.packbits(plane >= OPACITY, -1) for plane in labels]
    for index in range(slice_offset, len(labels) - slice_offset):
        previous = packed_masks[index - slice_offset]
        current = packed_masks[index]
        following = packed_masks[index + slice_offset]
        majority = (previous & following) | (current & (previous | following))
        if (majority != current).any():
            plane = labels[index]
            opacity_mask = np.unpackbits(majority, -1, labels.shape[2])
            # Consolidation that was missed only on this slice takes its laterality from the previous slice.
            lateralities = np.where(plane > 0, plane, labels[index - slice_offset] * opacity_mask) & LATERALITY_BITS
            plane[:] = lateralities | (opacity_mask & (lateralities > 0)) * np.uint8(OPACITY)


def assemble_lungs(series: Series, label_maps: Sequence[SpatialMap | None], chest_indices: Sequence[int]) -> Lungs:
    """Stack and postprocess `label_maps`, one for each slice of `series` in canonical orientation.

    `chest_indices` are the slices that are known to be in the chest.
    """
    labels = np.zeros(series.pixels.shape, np.uint8)
    for slice_index, label_map in enumerate(label_maps):
        if label_map:
            plane = resample_labels_to_slice(series, slice_index, label_map)
            labels[slice_index, : plane.shape[0], : plane.shape[1]] = plane
    geometry = series.header.geometry
    if geometry and geometry.step_mm and geometry.step_mm <= _MAX_CONNECTED_STEP_MM:
        _remove_disconnected_components(labels, series, chest_indices)
        _fill_holes(labels)
        if geometry.step_mm <= _MAX_SMOOTHED_STEP_MM:
            _smooth_opacity(labels, max(round(2 / geometry.step_mm), 1))
    return Lungs(series, labels)
