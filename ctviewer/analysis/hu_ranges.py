"""The HU ranges for lung densitometry. They are named by their limits, not by a disease."""

import numpy as np

EDGES_HU = (-950, -750, -400)
RANGE_NAMES = ("under -950", "-950 to -750", "-750 to -400", "above -400")
ROW_TITLES = ("Volume, mL", "Mean HU", *RANGE_NAMES)
MIN_HU = -1100
MAX_HU = 400


def compute_range_map(values_hu: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the 1-based index in `RANGE_NAMES` of each of `values_hu`, or 0 where `labels` is 0."""
    range_indices = np.uint8(1) + sum((values_hu >= edge_hu).view(np.uint8) for edge_hu in EDGES_HU)
    return range_indices * (labels > 0).view(np.uint8)
