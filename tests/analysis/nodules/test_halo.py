"""The clipping level for a solid core of 12 mm in a halo of 24 mm."""

import numpy as np
import pytest
from lidc_datasets import create_axial_series

from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.analysis.nodules.halo import estimate_clipping_hu
from ctviewer.imaging.cropped_mask import CroppedMask

LUNG_HU = -850
CORE_HU = 40


def estimate_for_halo(halo_hu):
    radii_mm = np.linalg.norm(np.indices((41, 41, 41)) - 20, axis=0)
    pixels = np.select([radii_mm < 6, radii_mm < 12], [CORE_HU, halo_hu], LUNG_HU).astype(np.int16)
    series = create_axial_series(pixels, (1, 1, 1), (0, 0, 0))
    core = CroppedMask.from_mask(radii_mm < 6)
    return estimate_clipping_hu(series, Lesion(core, compute_lesion_measurements(core, series), False))


def test_clipping_level_is_none_without_a_halo():
    assert estimate_for_halo(LUNG_HU) is None


def test_clipping_level_is_the_density_of_a_distinct_halo():
    assert estimate_for_halo(-550) == pytest.approx(-550)


def test_clipping_level_changes_gradually_with_the_halo_density():
    levels_hu = [estimate_for_halo(halo_hu) or CORE_HU for halo_hu in range(LUNG_HU, -550, 10)]
    assert np.abs(np.diff(levels_hu)).max() < 0.25 * np.ptp(levels_hu)
