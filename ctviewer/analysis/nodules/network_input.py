"""The scales of the nodule networks' inputs. Training shares them, so this module needs only NumPy."""

import numpy as np

MIN_HU = -1024
MAX_HU = 400
"""The networks receive 8-bit values, of which 0 is `MIN_HU` and 255 is `MAX_HU`."""
VALUES_PER_HU = 255 / (MAX_HU - MIN_HU)
DETECTOR_SPACING_MM = np.array([1.25, 1.0, 1.0])
"""The (slice, row, column) spacing of the detector's input."""
MASS_SCALE = 6
"""The mass detector runs at this multiple of `DETECTOR_SPACING_MM`, where a mass has the size of a nodule."""


def encode_hu(values_hu: np.ndarray) -> np.ndarray:
    """Return `values_hu` as the networks' 8-bit values."""
    values = (values_hu.astype(np.float32) - MIN_HU) * VALUES_PER_HU + 0.5
    return np.nan_to_num(values).clip(0, 255).astype(np.uint8)


def get_field_of_view_mm(diameter_mm: float) -> float:
    """Return the edge length of the patch in which a lesion with a maximum diameter of `diameter_mm` is segmented."""
    return 1.5 * diameter_mm + 12


def downscale_volume(values: np.ndarray, factor: int) -> np.ndarray:
    """Return the means of the blocks of `factor` voxels in each direction of the 8-bit volume `values`."""
    sums = np.pad(values, [(0, -size % factor) for size in values.shape], "edge")
    for _ in range(3):
        sums = np.moveaxis(sums.reshape(-1, factor, *sums.shape[1:]).sum(1, np.uint16), 0, -1)
    return np.ascontiguousarray((sums + factor**3 // 2) // factor**3, np.uint8)
