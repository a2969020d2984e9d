"""Oblique multiplanar reformats."""

import numpy as np

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.plane_coordinates import map_plane_to_patient
from ctviewer.analysis.reformat import MultiplanarReformatter, PlanarReformat
from ctviewer.imaging.coordinates import (
    contains_voxels,
    interpolate_values,
    to_patient_coordinates,
    to_voxel_coordinates,
)
from ctviewer.imaging.orientation import DirectionCosines

_SIZE_PX = 384


def compute_oblique_reformat(
    reformatter: MultiplanarReformatter, ruler: Annotation, offset_mm: float = 0
) -> PlanarReformat:
    """Return the plane through `ruler`, perpendicular to the ruler's image, shifted by `offset_mm` along its normal."""
    series = reformatter.series
    header = series.header
    start_mm, end_mm = map_plane_to_patient(series, ruler.axis, ruler.position, ruler.points)
    x_direction = (end_mm - start_mm) / np.linalg.norm(end_mm - start_mm)
    y_direction = np.cross(*reformatter.get_directions(ruler.axis))
    axes = np.array([x_direction, y_direction])
    step_mm = float(np.multiply(header.shape[1:], reformatter.pixel_mm).max() / _SIZE_PX)
    center_mm = (start_mm + end_mm) / 2 + offset_mm * np.cross(x_direction, y_direction)
    # Center the image on the projection of the series' center onto the plane.
    center_mm += (to_patient_coordinates(header, (np.array(header.shape) - 1) / 2) - center_mm) @ axes.T @ axes
    offsets_mm = (np.arange(_SIZE_PX) - (_SIZE_PX - 1) / 2) * step_mm
    points_mm = center_mm + offsets_mm[None, :, None] * x_direction + offsets_mm[:, None, None] * y_direction
    voxels = to_voxel_coordinates(header, points_mm)
    values = np.where(
        contains_voxels(header, voxels), interpolate_values(series, voxels), np.float32(reformatter.padding_value)
    )
    return PlanarReformat(values, (step_mm, step_mm), DirectionCosines(x_direction, y_direction))
