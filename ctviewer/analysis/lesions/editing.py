"""Manual editing of a mask: adding and removing voxels, and interpolation between slices."""

from itertools import pairwise

import cv2
import numpy as np

from ctviewer.imaging.cropped_mask import CroppedMask


def edit_mask(region: CroppedMask | None, voxels: np.ndarray, add: bool) -> CroppedMask:
    """Return `region` with the (n, 3) `voxels` set if `add`, and otherwise cleared. The result may be empty."""
    bounding_voxels = voxels
    if region:
        bounding_voxels = np.vstack([voxels, region.origin, np.add(region.origin, region.mask.shape) - 1])
    origin = bounding_voxels.min(0)
    mask = np.zeros(bounding_voxels.max(0) - origin + 1, bool)
    if region:
        mask[CroppedMask(tuple(region.origin - origin), region.mask).box] = region.mask
    mask[tuple((voxels - origin).T)] = add
    return CroppedMask.from_mask(mask, tuple(origin))


def _compute_signed_distances(mask: np.ndarray) -> np.ndarray:
    """Return the distance of each pixel from the boundary of the 2-D `mask`, positive inside."""
    padded = np.pad(mask, 1).view(np.uint8)
    inner_distances = cv2.distanceTransform(padded, cv2.DIST_L2, 5)
    outer_distances = cv2.distanceTransform(1 - padded, cv2.DIST_L2, 5)
    return (inner_distances - outer_distances)[1:-1, 1:-1]


def interpolate_empty_slices(region: CroppedMask) -> CroppedMask:
    """Fill the empty slices of `region` by shape-based interpolation (Raya and Udupa 1990)."""
    mask = region.mask.copy()
    for start, stop in pairwise(np.flatnonzero(mask.any((1, 2))).tolist()):
        weights = (np.arange(1, stop - start) / (stop - start))[:, None, None]
        start_distances = _compute_signed_distances(mask[start])
        stop_distances = _compute_signed_distances(mask[stop])
        mask[start + 1 : stop] = (1 - weights) * start_distances + weights * stop_distances > 0
    return CroppedMask(region.origin, mask)
