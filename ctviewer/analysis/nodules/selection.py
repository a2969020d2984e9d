"""Decides which segmented candidates are distinct nodules."""

import numpy as np

from ctviewer.analysis.lesions.measurements import MIN_MASS_DIAMETER_MM, Lesion

_MIN_COARSE_DIAMETER_MM = 22
"""A smaller lesion is found at full resolution, so a coarse candidate that yields one is a false positive."""
_MAX_MASS_HU = 110
"""A denser coarse candidate is a vessel with contrast, a bone or a device."""
_MAX_SHARED_FRACTION = 0.3


def _may_be_mass(lesion: Lesion) -> bool:
    return lesion.measurements.long_axis_mm >= _MIN_COARSE_DIAMETER_MM and lesion.measurements.mean_hu <= _MAX_MASS_HU


def select_distinct_lesions(lesions: list[Lesion], probabilities: list[float], scales: list[int]) -> list[int]:
    """Return the indices of the `lesions` to report, in order. They were found at `scales`.

    Of two that overlap, the more probable remains. A mass also replaces a part of it that is up to twice as probable.
    """
    sizes_mm = [lesion.measurements.long_axis_mm for lesion in lesions]
    indices = [index for index, scale in enumerate(scales) if scale == 1 or _may_be_mass(lesions[index])]
    selected_indices: list[int] = []
    priorities = np.where(np.greater(sizes_mm, MIN_MASS_DIAMETER_MM), 2, 1) * probabilities
    for index in sorted(indices, key=lambda index: -priorities[index]):
        region = lesions[index].region
        shared_counts = (region.count_shared_voxels(lesions[other].region) for other in selected_indices)
        if max(shared_counts, default=0) <= _MAX_SHARED_FRACTION * region.mask.sum():
            selected_indices.append(index)
    return sorted(selected_indices)
