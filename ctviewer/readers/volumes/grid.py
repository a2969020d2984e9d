"""The voxel grid of a volume file, and its conversion to a series header."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.orientation import DirectionCosines
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers import limits


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """The size and geometry of a volume. Axes are in file order, fastest-varying first."""

    dimensions: tuple[int, ...]
    spacing_mm: np.ndarray | None
    axes: np.ndarray | None
    """(3, 3): each row is the direction of one axis in patient coordinates."""
    origin_mm: np.ndarray
    decoder: str
    is_8_bit: bool
    """The voxels have 8 bits, as those of most label maps do."""
    warnings: tuple[str, ...] = ()


def build_volume_header(path: str, grid: VoxelGrid) -> SeriesHeader:
    """Return the header of the volume at `path` with `grid`. The modality is CT until the voxels have been read."""
    width, height, depth = (*grid.dimensions, 1)[:3]
    stored_shape = (depth, height, width)
    limits.validate_shape(int(np.prod(grid.dimensions[2:], dtype=object)), height, width)
    messages = grid.warnings
    if np.prod(grid.dimensions[3:]) > 1:
        messages += ("Only the first volume of this file is shown.",)
    header = SeriesHeader(path, "CT", stored_shape, (path,) * depth, inferred_image_type="ct", decoder=grid.decoder)
    if grid.axes is None or grid.spacing_mm is None:
        messages += ("The file gives no orientation: left and right may be swapped.",)
        pixel_mm = None if grid.spacing_mm is None else (float(grid.spacing_mm[1]), float(grid.spacing_mm[0]))
        return replace(header, pixel_mm=pixel_mm, reader_warnings=messages)

    axes = grid.axes[::-1]
    spacing_mm = grid.spacing_mm[::-1]
    # Slices are axial for any axis order in the file, unless it was acquired as thick slices in another plane.
    has_thick_slices = spacing_mm.max() > 1.5 * np.median(spacing_mm)
    z_components = np.abs(axes[:, 2])
    axis_scores = spacing_mm if has_thick_slices else z_components
    slice_axis = int(axis_scores.argmax())
    row_axis, column_axis = (axis for axis in range(3) if axis != slice_axis)
    axis_order = [slice_axis, row_axis, column_axis]
    slice_count = stored_shape[slice_axis]

    row_direction = axes[column_axis]
    column_direction = axes[row_axis]
    shear = float(row_direction @ column_direction)
    if abs(shear) > 0.01:
        shear_degrees = math.degrees(math.asin(min(abs(shear), 1)))
        messages += (
            f"Its rows and columns are {shear_degrees:.1f} degrees from orthogonal, and are shown orthogonal.",
        )
    directions = DirectionCosines(row_direction, (column_direction - shear * row_direction) / np.sqrt(1 - shear**2))
    positions_mm = grid.origin_mm + np.outer(np.arange(slice_count), axes[slice_axis] * spacing_mm[slice_axis])
    return replace(
        header,
        shape=(slice_count, stored_shape[row_axis], stored_shape[column_axis]),
        files=(path,) * slice_count,
        geometry=Geometry(directions, positions_mm),
        directions=directions,
        pixel_mm=(float(spacing_mm[row_axis]), float(spacing_mm[column_axis])),
        stored_axes=(axis_order.index(0), axis_order.index(1), axis_order.index(2)),
        reader_warnings=messages,
    )
