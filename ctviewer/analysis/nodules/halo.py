"""Recognizes a lesion whose boundary lies in ground glass rather than at the edge of solid tissue."""

import numpy as np

from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.lesions.nodule_type import MIN_SOLID_HU
from ctviewer.analysis.nodules.lesion_patch import get_voxel_range
from ctviewer.imaging.series import Series

_LUNG_DISTANCE_MM = 7
_RIM_DEPTH_MM = 1.2


def _compute_weight(value: float, zero_at: float, one_at: float) -> float:
    return min(max((value - zero_at) / (one_at - zero_at), 0), 1)


def estimate_clipping_hu(series: Series, lesion: Lesion) -> float | None:
    """Return the density above which to clip `lesion` to hide its core, or None if it has no halo of ground glass.

    It falls from the core's density to the halo's as the evidence for a halo grows. A threshold would let noise double
    the volume between two scans.
    It is measured on the lesion's largest slice, where thick slices blur the boundary least.
    """
    from scipy.ndimage import distance_transform_edt

    header = series.header
    region = lesion.region
    size_weight = _compute_weight(lesion.measurements.long_axis_mm, 40, 32)
    if not size_weight:
        return None
    slice_index = region.largest_slice_index
    mask = np.zeros(header.shape[1:], bool)
    mask[region.box[1:]] = region.mask[slice_index - region.origin[0]]
    reach = np.array([0, *(_LUNG_DISTANCE_MM / np.array(header.pixel_shape))])
    start, stop = get_voxel_range(header, np.array([region.origin - reach, region.origin + reach + region.mask.shape]))
    box = (slice(start[1], stop[1]), slice(start[2], stop[2]))
    mask = mask[box]
    values_hu = series.pixels[slice_index][box]
    depths_mm = distance_transform_edt(mask, header.pixel_shape)
    distances_mm = distance_transform_edt(~mask, header.pixel_shape)
    inner_hu = values_hu[mask & (depths_mm <= max(_RIM_DEPTH_MM, *header.pixel_shape))]
    outer_hu = values_hu[distances_mm > _LUNG_DISTANCE_MM / 2]
    if not (inner_hu.size and outer_hu.size):
        return None
    lung_hu = float(np.percentile(outer_hu, 30))
    core_hu = float(np.percentile(values_hu[mask], 97))
    # In a mostly solid lesion, a rim of low density is only partial volume.
    solid_fraction = (values_hu[mask] > MIN_SOLID_HU).mean()
    estimates = [(_compute_weight(solid_fraction, 0.55, 0.3), float(np.median(inner_hu)))]
    # If the mask is only the core, the halo is outside it. A low percentile excludes vessels and the chest wall.
    ring_hu = values_hu[(distances_mm > _RIM_DEPTH_MM) & (distances_mm <= 2 * _RIM_DEPTH_MM)]
    if ring_hu.size:
        ring_contrast_hu = float(np.percentile(ring_hu, 20)) - lung_hu
        estimates.append((_compute_weight(ring_contrast_hu, 90, 190), float(np.median(ring_hu))))

    def compute_level(weight: float, halo_hu: float) -> float:
        weight *= size_weight * _compute_weight(halo_hu - lung_hu, 60, 130) * _compute_weight(halo_hu, -330, -430)
        weight *= _compute_weight(core_hu - halo_hu, 150, 250)
        return core_hu + weight * (halo_hu - core_hu)

    level_hu = min(compute_level(*estimate) for estimate in estimates)
    return level_hu if level_hu < core_hu else None
