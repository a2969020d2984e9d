"""Transfers a lesion's mask from the segmenter's patch to the voxel grid of its series."""

import numpy as np

from ctviewer.analysis.nodules.lesion_patch import PatchGrid
from ctviewer.imaging.coordinates import to_patient_coordinates
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series

_DENSITY_WEIGHT = 0.3
"""The change in a voxel's probability that its density can cause, from aerated lung to the lesion's density."""


def rasterize_patch_mask(series: Series, grid: PatchGrid, probabilities: np.ndarray, mask: np.ndarray) -> CroppedMask:
    """Return the voxels of `series` that best match the non-empty `mask` on `grid`, as many as have its volume.

    The volume is that of `probabilities` in and beside `mask`, so thick slices do not round it up. Near the boundary,
    denser voxels are preferred, which restores detail that is finer than `grid`.
    """
    from scipy import ndimage

    header = series.header
    assert header.voxels_ml is not None and header.geometry
    support = ndimage.binary_dilation(mask, iterations=2)
    probabilities = probabilities * support
    (box,) = ndimage.find_objects(support.view(np.uint8))
    start, stop = grid.find_series_range(header, box)
    voxels = np.moveaxis(np.indices(stop - start, np.float32), 0, -1) + start
    indices = grid.to_indices(to_patient_coordinates(header, voxels))

    # A slice that is thicker than the patch's voxels is sampled at several depths.
    thickness = (header.geometry.step_mm or 0) / grid.spacing_mm
    depth_count = max(round(thickness), 1)
    depths = ((np.arange(depth_count) + 0.5) / depth_count - 0.5) * thickness
    fractions = np.zeros(indices.shape[:-1], np.float32)
    for depth in depths:
        offset = depth * header.geometry.normal[::-1]
        shifted_indices = indices + offset
        coordinates = np.moveaxis(shifted_indices, -1, 0)
        fractions += ndimage.map_coordinates(probabilities, coordinates, np.float32, order=1) / depth_count

    is_candidate = fractions >= min(0.02, float(fractions.max()))
    fractions = fractions[is_candidate]
    voxels_ml = header.voxels_ml[start[0] + is_candidate.nonzero()[0]]
    values_hu = series.pixels[tuple(map(slice, start, stop, strict=True))][is_candidate]
    lung_hu = np.percentile(values_hu, 10)
    is_core = fractions >= 0.8 * fractions.max()
    core_values_hu = values_hu[is_core]
    median_hu = np.median(core_values_hu)
    lesion_hu = min(median_hu, 50)
    densities = ((values_hu - lung_hu) / max(lesion_hu - lung_hu, 200)).clip(0, 1)
    order = np.argsort(-fractions - _DENSITY_WEIGHT * densities, kind="stable")
    midpoints_ml = voxels_ml[order].cumsum() - voxels_ml[order] / 2
    voxel_count = max(int(np.searchsorted(midpoints_ml, fractions @ voxels_ml)), 1)
    is_selected = np.zeros(len(order), bool)
    is_selected[order[:voxel_count]] = True
    region = np.zeros(is_candidate.shape, bool)
    region[is_candidate] = is_selected
    return CroppedMask.from_mask(region, tuple(start))
