"""Conversion between voxel coordinates and patient coordinates (LPS, mm).

Voxel coordinates are (slice, row, column), with integers at voxel centers.
"""

import numpy as np

from ctviewer.errors import InputError
from ctviewer.imaging.series import Series, SeriesHeader


def get_pixel_steps_mm(header: SeriesHeader) -> np.ndarray:
    """Return a (2, 3) array: the displacements in patient coordinates of one column and of one row of `header`."""
    if not (header.geometry and header.pixel_mm):
        raise InputError("the series has no slice positions or no pixel spacing")
    return np.array(header.geometry.directions) * np.array(header.pixel_mm)[::-1, None]


def to_patient_coordinates(header: SeriesHeader, voxels: np.ndarray) -> np.ndarray:
    """Return the patient coordinates of `voxels`, a (..., 3) array of voxel coordinates."""
    steps_mm = get_pixel_steps_mm(header)
    assert header.geometry
    slice_indices = np.arange(header.shape[0])
    origins_mm = [np.interp(voxels[..., 0], slice_indices, axis_mm) for axis_mm in header.geometry.positions_mm.T]
    return np.stack(origins_mm, -1) + voxels[..., :0:-1] @ steps_mm


def to_voxel_coordinates(header: SeriesHeader, points_mm: np.ndarray) -> np.ndarray:
    """Return the voxel coordinates of the (..., 3) array `points_mm`.

    Beyond the first and last slices, the slice index is extrapolated at the nominal spacing.
    """
    steps_mm = get_pixel_steps_mm(header)
    geometry = header.geometry
    assert geometry
    patient_to_series = np.linalg.inv(np.vstack([geometry.normal, steps_mm[::-1]]))
    origins = geometry.positions_mm @ patient_to_series
    voxels = points_mm @ patient_to_series
    offsets_mm = voxels[..., 0].copy()
    extrapolation = (offsets_mm - offsets_mm.clip(origins[0, 0], origins[-1, 0])) / (geometry.step_mm or 1)
    voxels[..., 0] = np.interp(offsets_mm, origins[:, 0], np.arange(len(origins))) + extrapolation
    for axis in (1, 2):
        is_tilted = np.ptp(origins[:, axis]) > 0.01
        voxels[..., axis] -= np.interp(offsets_mm, origins[:, 0], origins[:, axis]) if is_tilted else origins[0, axis]
    return voxels


def contains_voxels(header: SeriesHeader, voxels: np.ndarray) -> np.ndarray:
    """Return whether each point of the (..., 3) array `voxels` is within `header.shape`."""
    return np.asarray(((voxels > -0.5) & (voxels < np.array(header.shape) - 0.5)).all(-1))


def interpolate_values(series: Series, voxels: np.ndarray) -> np.ndarray:
    """Return `series` linearly interpolated at the (..., 3) array `voxels`. Points outside take the nearest value."""
    from scipy.ndimage import map_coordinates

    return map_coordinates(series.pixels, np.moveaxis(voxels, -1, 0), np.float32, order=1, mode="nearest")


def validate_point(header: SeriesHeader, point_mm: np.ndarray) -> None:
    """Raise InputError if `point_mm`, in patient coordinates, is outside the series of `header`."""
    if not contains_voxels(header, to_voxel_coordinates(header, point_mm)):
        x, y, z = point_mm
        raise InputError(f"The point ({x:.1f}, {y:.1f}, {z:.1f}) mm is outside the scan.")
