"""Resampling of masks and contours to the voxel grid of a series, by patient coordinates."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctviewer.errors import InputError
from ctviewer.imaging.coordinates import get_pixel_steps_mm
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.geometry import POSITION_TOLERANCE_MM
from ctviewer.imaging.series import SeriesHeader


def _find_nearest_indices(sorted_mm: np.ndarray, queries_mm: np.ndarray, max_distance_mm: float) -> np.ndarray:
    """Return the index of the element of `sorted_mm` nearest to each of `queries_mm`; -1 beyond `max_distance_mm`."""
    indices = np.searchsorted((sorted_mm[1:] + sorted_mm[:-1]) / 2, queries_mm)
    return np.where(np.abs(sorted_mm[indices] - queries_mm) <= max_distance_mm + 1e-3, indices, -1)


def resample_masks(
    masks: Sequence[np.ndarray],
    positions_mm: np.ndarray,
    steps_mm: np.ndarray,
    thickness_mm: float,
    header: SeriesHeader,
) -> CroppedMask:
    """Resample the parallel 2-D `masks`, each `thickness_mm` thick, to the voxel grid of `header`.

    `positions_mm` holds the center of each mask's first pixel, and `steps_mm` the displacements of one column and row.
    """
    series_steps_mm = get_pixel_steps_mm(header)
    assert header.geometry
    # Mask coordinates are (column, row, millimeters along the masks' normal).
    normal = np.cross(*steps_mm)
    patient_to_mask = np.linalg.inv(np.vstack([steps_mm, normal / np.linalg.norm(normal)]))
    mask_origins = positions_mm @ patient_to_mask
    order = np.argsort(mask_origins[:, 2])
    mask_origins = mask_origins[order]
    slice_origins = header.geometry.positions_mm @ patient_to_mask
    slice_steps = series_steps_mm @ patient_to_mask
    row_count, column_count = header.shape[1:]
    size = (column_count, row_count)
    volume = np.zeros(header.shape, bool)

    if np.abs(slice_steps[:, 2]) @ size < thickness_mm / 2:  # The slices are parallel to the masks.
        center_offsets_mm = slice_origins[:, 2] + slice_steps[:, 2] @ size / 2
        mask_indices = _find_nearest_indices(mask_origins[:, 2], center_offsets_mm, thickness_mm / 2)
        for slice_index, mask_index in enumerate(mask_indices.tolist()):
            if mask_index >= 0:
                translation = (slice_origins[slice_index] - mask_origins[mask_index])[:2]
                matrix = np.column_stack([slice_steps[:, :2].T, translation])
                image = masks[order[mask_index]] * np.uint8(255)
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                volume[slice_index] = cv2.warpAffine(image, matrix, size, flags=flags) > 127
        return CroppedMask.from_mask(volume)

    sorted_masks = np.stack(masks)[order]
    pixel_offsets = np.indices((row_count, column_count))[::-1].transpose(1, 2, 0) @ slice_steps
    for output_slice, origin in zip(volume, slice_origins, strict=True):
        mask_indices = _find_nearest_indices(mask_origins[:, 2], pixel_offsets[..., 2] + origin[2], thickness_mm / 2)
        points = pixel_offsets[..., :2] + origin[:2] - mask_origins[:, :2][mask_indices]
        x, y = points.round().astype(int).transpose(2, 0, 1)
        inside = (mask_indices >= 0) & (x >= 0) & (x < sorted_masks.shape[2]) & (y >= 0) & (y < sorted_masks.shape[1])
        output_slice[inside] = sorted_masks[mask_indices[inside], y[inside], x[inside]]
    return CroppedMask.from_mask(volume)


def fill_polygons(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of the pixels whose centers are in an odd number of `polygons`, so that inner ones form holes.

    Vertices are (x, y), with integers at pixel centers. cv2.fillPoly would include every pixel that an edge touches.
    """
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    for edge_starts in polygons:
        edge_ends = np.roll(edge_starts, -1, 0)
        edge_y = np.sort([edge_starts[:, 1], edge_ends[:, 1]], 0)
        start_rows, stop_rows = np.ceil(edge_y).clip(0, shape[0]).astype(int)
        # One element for each intersection of an edge with a row.
        edge_indices = np.repeat(np.arange(len(edge_starts)), stop_rows - start_rows)
        rows = np.arange(len(edge_indices)) - (np.cumsum(stop_rows - start_rows) - stop_rows)[edge_indices]
        x, y = edge_starts[edge_indices].T
        delta_x, delta_y = (edge_ends - edge_starts)[edge_indices].T
        columns = np.ceil(x + (rows - y) * delta_x / delta_y).clip(0, shape[1]).astype(int)
        np.add.at(crossings, (rows, columns), 1)
    return (crossings.cumsum(1, np.uint8)[:, :-1] & 1).view(bool)


def rasterize_contours(contours: Sequence[np.ndarray], header: SeriesHeader) -> CroppedMask:
    """Return the voxels of `header` inside `contours`: closed, planar (n, 3) polygons in patient coordinates."""
    series_steps_mm = get_pixel_steps_mm(header)
    assert header.geometry
    # Series coordinates are (column, row, millimeters along the slice normal).
    patient_to_series = np.linalg.inv(np.vstack([series_steps_mm, header.geometry.normal]))
    slice_origins = header.geometry.positions_mm @ patient_to_series
    polygons = [contour @ patient_to_series for contour in contours]
    step_mm = header.geometry.step_mm or 1
    if any(np.ptp(polygon[:, 2]) > max(step_mm, 1) for polygon in polygons):
        raise InputError("its contours are not parallel to the slices of the series")

    polygon_offsets_mm = np.array([polygon[:, 2].mean() for polygon in polygons])
    plane_offsets_mm = np.sort(polygon_offsets_mm)
    plane_offsets_mm = plane_offsets_mm[np.diff(plane_offsets_mm, prepend=-np.inf) > 10 * POSITION_TOLERANCE_MM]
    # Contours from thicker slices apply throughout that thickness, up to 5 mm on each side.
    plane_step_mm = float(np.median(np.diff(plane_offsets_mm))) if len(plane_offsets_mm) > 2 else 0
    max_distance_mm = max(min(plane_step_mm / 2, 5), step_mm / 2)
    polygon_planes = _find_nearest_indices(plane_offsets_mm, polygon_offsets_mm, np.inf)
    slice_planes = _find_nearest_indices(plane_offsets_mm, slice_origins[:, 2], max_distance_mm)

    volume = np.zeros(header.shape, bool)
    for slice_index, plane_index in enumerate(slice_planes.tolist()):
        if plane_index >= 0:
            origin = slice_origins[slice_index, :2]
            slice_polygons = [
                polygons[index][:, :2] - origin for index in np.flatnonzero(polygon_planes == plane_index)
            ]
            volume[slice_index] = fill_polygons(slice_polygons, header.shape[1:])
    return CroppedMask.from_mask(volume)
