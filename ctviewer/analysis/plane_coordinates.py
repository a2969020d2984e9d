"""Conversions between the pixels of a slice or reformat and patient coordinates (LPS, in millimeters)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctviewer.analysis.reformat import ROW, SLICE, MultiplanarReformatter
from ctviewer.imaging.coordinates import contains_voxels, to_voxel_coordinates
from ctviewer.imaging.series import Series


class PlaneGeometry(NamedTuple):
    """The position of a plane in the patient."""

    corner_mm: np.ndarray
    """The outer corner of its first pixel."""
    steps_mm: np.ndarray
    """(2, 3): the displacement of one pixel in x and in y."""


def get_plane_geometry(series: Series, axis: int, position: int) -> PlaneGeometry | None:
    """Return the geometry of plane `position` along `axis`, or None if `series` has no patient coordinates."""
    geometry = series.header.geometry
    pixel_mm = series.header.pixel_mm
    if geometry is None or pixel_mm is None:
        return None
    x_step, y_step = np.array(geometry.directions) * np.array(pixel_mm)[::-1, None]
    if axis == SLICE:
        first_center = geometry.positions_mm[position]
        steps = np.stack([x_step, y_step])
    else:
        volume = MultiplanarReformatter(series)
        in_plane_step, normal_step = (x_step, y_step) if axis == ROW else (y_step, x_step)
        origin = geometry.positions_mm[0] - volume.slice_shifts_px[0] @ np.stack([y_step, x_step])
        first_center = origin + position * normal_step
        steps = np.stack([in_plane_step, geometry.normal * volume.row_offsets_mm[1]])
    return PlaneGeometry(first_center - steps.sum(0) / 2, steps)


def map_plane_to_patient(series: Series, axis: int, position: int, points: ArrayLike) -> np.ndarray:
    """Return the patient coordinates of (x, y) `points` on a plane; none if `series` has no patient coordinates."""
    plane = get_plane_geometry(series, axis, position)
    return plane.corner_mm + np.array(points) @ plane.steps_mm if plane else np.zeros((0, 3))


def get_covered_voxels(series: Series, axis: int, position: int, mask: np.ndarray) -> np.ndarray:
    """Return the (n, 3) indices of the voxels that `mask`, on plane `position` along `axis`, covers."""
    if axis == SLICE:
        return np.insert(np.argwhere(mask), 0, position, 1)
    points_mm = map_plane_to_patient(series, axis, position, np.argwhere(mask)[:, ::-1] + 0.5)
    voxels = to_voxel_coordinates(series.header, points_mm)
    return voxels[contains_voxels(series.header, voxels)].round().astype(int)
