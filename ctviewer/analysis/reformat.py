"""Multiplanar reformats along the three axes of a series, at the true slice positions.

The slices are aligned on a common orthogonal grid: each is shifted by its in-plane offset from gantry tilt, rounded
to a pixel, and located at its distance along the normal. Gaps between slices are filled with a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from ctviewer.analysis.resampling import resample_map
from ctviewer.imaging.orientation import DirectionCosines, OrientationTransform
from ctviewer.imaging.series import PADDING_HU, Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

SLICE, ROW, COLUMN = range(3)
SLAB_MODES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "MIP": np.max,
    "MinIP": np.min,
    "Mean": lambda block, axis: block.mean(axis, np.float32),
}
_MAX_ROW_COUNT = 4096
_OVERLAY_SHAPE = (192, 128)
"""The maximum row count and the column count of a reformatted overlay."""


@dataclass(frozen=True)
class Slab:
    """A projection through `thickness_mm` of the volume, or a thin slice if `mode` is None.

    The field names are stored keys.
    """

    mode: str | None = None
    thickness_mm: float = 10

    @property
    def half_thickness_mm(self) -> float:
        return self.thickness_mm / 2 if self.mode else 0

    @property
    def title(self) -> str:
        return f"{self.mode} {self.thickness_mm:g} mm" if self.mode else ""


@dataclass(frozen=True, eq=False)
class PlanarReformat:
    """One plane of a series: an acquired slice, a reformat or a slab projection."""

    values: np.ndarray
    pixel_mm: tuple[float, float] | None
    directions: DirectionCosines | None
    is_calibrated: bool = False
    """`pixel_mm` is from the reader's calibration against a known length."""

    @cached_property
    def canonical_transform(self) -> OrientationTransform:
        return self.directions.get_canonical_transform() if self.directions else OrientationTransform()


def can_reformat(series: Series) -> bool:
    """Return whether `series` has the geometry that multiplanar reformats require."""
    header = series.header
    if header.geometry is None or header.pixel_mm is None or len(series) < 2:
        return False
    # Slices whose in-plane offset exceeds their field of view do not form one volume.
    return bool((np.abs(header.geometry.in_plane_offsets_mm) <= np.multiply(header.pixel_mm, header.shape[1:])).all())


def compute_plane(
    series: Series, axis: int, position: int, slab: Slab, pixel_scale_mm: float | None = None
) -> PlanarReformat:
    """Return plane `position` along `axis` of the loaded `series`, projected through `slab`.

    `pixel_scale_mm` is the reader's calibration of an image without geometry, which replaces its pixel spacing.
    """
    header = series.header
    if (axis != SLICE or slab.mode) and can_reformat(series):
        return MultiplanarReformatter(series).compute_reformat(axis, position, slab)
    if pixel_scale_mm:
        height, width = header.pixel_shape
        return PlanarReformat(
            series.get_slice(position), (height * pixel_scale_mm, width * pixel_scale_mm), header.directions, True
        )
    return PlanarReformat(series.get_slice(position), header.pixel_mm, header.directions)


class MultiplanarReformatter:
    """Computes the reformats of a series that satisfies `can_reformat`. Rows and columns are on the common grid."""

    def __init__(self, series: Series) -> None:
        assert series.header.geometry and series.header.pixel_mm
        self.series = series
        self.geometry = series.header.geometry
        self.pixel_mm = series.header.pixel_mm
        offsets_px = np.rint(self.geometry.in_plane_offsets_mm / self.pixel_mm).astype(int)
        self.slice_shifts_px = offsets_px - offsets_px.min(0)
        """(slices, 2): the (row, column) on the common grid of each slice's first pixel."""
        self.shape = (len(series), *(self.slice_shifts_px.max(0) + series.pixels.shape[1:]).tolist())
        self.row_offsets_mm = self._compute_row_offsets(min(*self.pixel_mm, self.geometry.step_mm or 1))
        """The distance of each row of a reformat from the first slice, along the normal."""
        self.padding_value = PADDING_HU if series.header.hounsfield else 0

    def _compute_row_offsets(self, step_mm: float) -> np.ndarray:
        """Return evenly spaced distances along the normal, about `step_mm` apart, from the first slice to the last."""
        length_mm = self.geometry.offsets_mm[-1]
        step_count = int(np.clip(round(length_mm / step_mm), 1, max(_MAX_ROW_COUNT, self.shape[0])))
        return np.linspace(0, length_mm, step_count + 1)

    def get_slice_row(self, slice_index: int) -> float:
        """Return the y coordinate, in pixels, at which slice `slice_index` intersects a reformat."""
        return float(self.geometry.offsets_mm[slice_index] / self.row_offsets_mm[1] + 0.5)

    def find_nearest_slice(self, row: float) -> int:
        """Return the index of the slice nearest to the y coordinate `row` of a reformat."""
        return int(np.abs(self.geometry.offsets_mm - (row - 0.5) * self.row_offsets_mm[1]).argmin())

    def get_directions(self, axis: int) -> DirectionCosines:
        """Return the direction cosines of the planes perpendicular to `axis`."""
        slice_directions = self.geometry.directions
        return slice_directions if axis == SLICE else DirectionCosines(slice_directions[axis - 1], self.geometry.normal)

    def get_slab_slices(self, slice_index: int, slab: Slab) -> range:
        """Return the indices of the slices in `slab`, centered on `slice_index`."""
        distances_mm = np.abs(self.geometry.offsets_mm - self.geometry.offsets_mm[slice_index])
        slab_indices = np.flatnonzero(distances_mm <= slab.half_thickness_mm + 1e-6)
        return range(slab_indices[0], slab_indices[-1] + 1)

    def compute_reformat(self, axis: int, position: int, slab: Slab) -> PlanarReformat:
        """Return plane `position` along `axis`, projected through `slab`."""
        project = SLAB_MODES[slab.mode or "MIP"]
        pixels = self.series.pixels
        if axis == SLICE:
            slice_range = self.get_slab_slices(position, slab)
            block = self._extract_block(
                pixels, slice_range, self.slice_shifts_px[position], pixels.shape[1:], self.padding_value
            )
            return PlanarReformat(project(block, 0), self.pixel_mm, self.get_directions(axis))

        half_thickness_px = int(slab.half_thickness_mm / self.pixel_mm[axis - 1])
        origin = np.zeros(2, int)
        size = np.array(self.shape[1:])
        origin[axis - 1] = max(position - half_thickness_px, 0)
        size[axis - 1] = min(position + half_thickness_px + 1, size[axis - 1]) - origin[axis - 1]
        lines = project(
            self._extract_block(pixels, range(self.shape[0]), origin, tuple(size), self.padding_value), axis
        )
        pixel_mm = (float(self.row_offsets_mm[1]), self.pixel_mm[2 - axis])
        return PlanarReformat(
            self._interpolate_slices(lines, self.row_offsets_mm, self.padding_value),
            pixel_mm,
            self.get_directions(axis),
        )

    def reformat_labels(
        self, axis: int, position: int, labels: np.ndarray, origin: tuple[int, ...] = (0, 0, 0)
    ) -> np.ndarray:
        """Return plane `position` along `axis` of `labels`, whose first voxel is at `origin` in the series.

        Each row is copied from the nearest slice.
        """
        line_axis = 3 - axis
        slice_indices = np.arange(len(labels))
        grid_origins = self.slice_shifts_px[slice_indices + origin[0]] + origin[1:]
        local_positions = position - grid_origins[:, axis - 1]
        slice_indices = slice_indices[(local_positions >= 0) & (local_positions < labels.shape[axis])]
        columns = grid_origins[slice_indices, line_axis - 1, None] + np.arange(labels.shape[line_axis])
        label_lines = np.moveaxis(labels, axis, 1)[slice_indices, local_positions[slice_indices]]
        lines = np.zeros((self.shape[0], self.shape[line_axis]), np.uint8)
        lines[slice_indices[:, None] + origin[0], columns] = label_lines
        lower_indices, fractions, is_missing = self._locate_offsets(self.row_offsets_mm)
        nearest_indices = lower_indices + (fractions > 0.5)
        nearest_lines = lines[nearest_indices]
        is_present = ~is_missing[:, None]
        return nearest_lines * is_present

    def _extract_block(
        self, array: np.ndarray, slice_range: range, origin: np.ndarray, size: tuple[int, ...], fill_value: float
    ) -> np.ndarray:
        """Return `slice_range` of `array` in the rectangle of `size` at `origin` on the common grid."""
        start = slice_range.start
        if not self.slice_shifts_px.any():
            return array[start : slice_range.stop, origin[0] : origin[0] + size[0], origin[1] : origin[1] + size[1]]
        dtype = np.promote_types(array.dtype, np.min_scalar_type(fill_value))
        block = np.full((len(slice_range), *size), fill_value, dtype)
        for shift, group in groupby(slice_range, lambda index: tuple(self.slice_shifts_px[index])):
            indices = list(group)
            local_origin = origin - shift
            lower = np.maximum(local_origin, 0)
            upper = np.minimum(local_origin + size, array.shape[1:])
            if (upper > lower).all():
                top, left = lower - local_origin
                bottom, right = upper - local_origin
                values = array[indices[0] : indices[-1] + 1, lower[0] : upper[0], lower[1] : upper[1]]
                block[indices[0] - start : indices[-1] + 1 - start, top:bottom, left:right] = values
        return block

    def _locate_offsets(self, offsets_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each of `offsets_mm`: the preceding slice, the weight of the next, and whether data is missing.

        There is no interpolation over a gap: each adjacent slice extends into it by half the nominal spacing.
        """
        geometry = self.geometry
        lower_indices = np.clip(np.searchsorted(geometry.offsets_mm, offsets_mm + 1e-6) - 1, 0, self.shape[0] - 2)
        fractions = (offsets_mm - geometry.offsets_mm[lower_indices]) / geometry.steps_mm[lower_indices]
        is_in_gap = np.isin(lower_indices, geometry.gap_indices)
        slice_distances_mm = np.minimum(fractions, 1 - fractions) * geometry.steps_mm[lower_indices]
        is_missing = is_in_gap & (slice_distances_mm > (geometry.step_mm or 0) / 2)
        return lower_indices, np.where(is_in_gap, fractions.round(), fractions), is_missing

    def _interpolate_slices(self, slices: np.ndarray, offsets_mm: np.ndarray, fill_value: float) -> np.ndarray:
        """Interpolate `slices` linearly along axis 0 at `offsets_mm`, with `fill_value` in gaps."""
        lower_indices, fractions, is_missing = self._locate_offsets(offsets_mm)
        weights = np.expand_dims(fractions.astype(np.float32), tuple(range(1, slices.ndim)))
        values = slices[lower_indices].astype(np.float32)
        values += (slices[lower_indices + 1] - values) * weights
        values[is_missing] = fill_value
        return values

    def reformat_overlay(
        self, axis: int, position: int, get_slice_map: Callable[[int], SpatialMap | None]
    ) -> SpatialMap:
        """Return plane `position` along `axis` of the maps that `get_slice_map` returns for each slice index."""
        height = len(self.row_offsets_mm)
        width = self.shape[3 - axis]
        max_row_count, column_count = _OVERLAY_SHAPE
        row_count = min(height, max_row_count)
        offsets_mm = ((np.arange(row_count) + 0.5) * height / row_count - 0.5) * self.row_offsets_mm[1]
        lower_indices, fractions, is_missing = self._locate_offsets(offsets_mm)
        nearest_indices = lower_indices + (fractions > 0.5)
        values = np.zeros((row_count, column_count), np.float32)
        for slice_index in np.unique(nearest_indices[~is_missing]).tolist():
            if slice_map := get_slice_map(slice_index):
                top, left = -self.slice_shifts_px[slice_index]
                if axis == ROW:
                    line_box = BoundingBox(top + position, left, top + position + 1, left + width)
                    line = resample_map(slice_map, (1, column_count), line_box)
                else:
                    line_box = BoundingBox(top, left + position, top + width, left + position + 1)
                    line = resample_map(slice_map, (column_count, 1), line_box)
                values[(nearest_indices == slice_index) & ~is_missing] = line.ravel()
        return SpatialMap(values, BoundingBox(0, 0, height, width))

    def resample_to_regular_grid(self, array: np.ndarray, fill_value: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Resample `array`, which has the shape of the series, to an orthogonal grid with uniform slice spacing.

        Returns the values, the origin and the spacing. Values that are already on such a grid are not resampled.
        """
        geometry = self.geometry
        row_direction, column_direction = geometry.directions
        shift_y_mm, shift_x_mm = self.slice_shifts_px[0] * self.pixel_mm
        origin_mm = geometry.positions_mm[0] - shift_y_mm * column_direction - shift_x_mm * row_direction
        block = self._extract_block(array, range(len(array)), np.zeros(2, int), self.shape[1:], fill_value)
        offsets_mm = np.linspace(0, geometry.offsets_mm[-1], len(array))
        if np.abs(offsets_mm - geometry.offsets_mm).max() > max(0.1 * offsets_mm[1], 0.06):
            offsets_mm = self._compute_row_offsets(geometry.step_mm or 1)
            chunks = []
            for chunk_offsets_mm in np.array_split(offsets_mm, len(offsets_mm) // 16 + 1):
                chunk = self._interpolate_slices(block, chunk_offsets_mm, fill_value)
                chunks.append((chunk if block.dtype.kind == "f" else chunk.round()).astype(block.dtype))
            block = np.concatenate(chunks)
        return block, origin_mm, float(offsets_mm[1])
