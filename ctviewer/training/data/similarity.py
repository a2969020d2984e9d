"""Estimates which raster images come from the same scan, for datasets without patient identifiers.

Merging two patients only makes the split coarser, whereas separating one causes leakage. So it is biased to merge.
"""

from itertools import groupby

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

_BOUNDARY_WINDOW = 3
"""The number of files that are compared on each side of a candidate boundary."""
_MIN_BLOCK_COUNT = 5
_MIN_UNORDERED_BLOCK_COUNT = 14
_DUPLICATE_CORRELATION = 0.99
_SAME_SCAN_CORRELATION = 0.94
"""CT slices above this correlation are merged, unless their group would exceed `_MAX_GROUP_FRACTION` of the images."""
_MAX_GROUP_FRACTION = 0.2
_CHUNK_SIZE = 512


def estimate_groups(thumbnails: list[np.ndarray], directories: list[str], is_ct: bool) -> list[set[int]]:
    """Return sets of indices into `thumbnails`, which must be in file order. `directories` has each one's directory."""
    vectors = _compute_unit_vectors(thumbnails)
    groups = DisjointSet(range(len(thumbnails)))
    for _, directory_indices in groupby(range(len(thumbnails)), directories.__getitem__):
        indices = list(directory_indices)
        boundaries = _find_scan_boundaries(vectors[indices])
        for position in set(range(len(indices) - 1)) - boundaries:
            groups.merge(indices[position], indices[position + 1])
    min_correlation = _SAME_SCAN_CORRELATION if is_ct else _DUPLICATE_CORRELATION
    max_group_size = _MAX_GROUP_FRACTION * len(thumbnails)
    for correlation, first, second in _find_nearest_pairs(vectors, min_correlation):
        merged_size = groups.subset_size(first) + groups.subset_size(second)
        if correlation > _DUPLICATE_CORRELATION or merged_size <= max_group_size:
            groups.merge(first, second)
    return groups.subsets()


def _compute_unit_vectors(thumbnails: list[np.ndarray]) -> np.ndarray:
    """Return unit vectors whose dot products are the correlations of `thumbnails`."""
    downscaled = np.stack([cv2.resize(thumbnail, (32, 32), interpolation=cv2.INTER_AREA) for thumbnail in thumbnails])
    vectors = downscaled.reshape(len(thumbnails), -1).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    divisors = np.maximum(norms, 1e-6)
    return vectors / divisors


def _find_scan_boundaries(vectors: np.ndarray) -> set[int]:
    """Return the indices after which a new scan begins, where the correlation of adjacent `vectors` drops."""
    image_count = len(vectors)
    if image_count < 2:
        return set()
    windows = (
        (vectors[max(index - _BOUNDARY_WINDOW, 0) : index], vectors[index : index + _BOUNDARY_WINDOW])
        for index in range(1, image_count)
    )
    correlations = np.array([(before @ after.T).max() for before, after in windows])
    threshold = min(0.72, 1 - 3.8 * (1 - np.median(correlations)))
    boundaries = set(np.flatnonzero(correlations < threshold).tolist())
    # Radiographs and shuffled images have no distinct boundaries, but a split still needs several blocks.
    block_count = _MIN_BLOCK_COUNT if threshold > 0.5 else _MIN_UNORDERED_BLOCK_COUNT
    min_block_size = image_count // (3 * block_count)
    for index in np.argsort(correlations, kind="stable").tolist():
        if len(boundaries) >= block_count - 1:
            break
        if min(abs(index - boundary) for boundary in (-1, image_count - 1, *boundaries)) >= min_block_size:
            boundaries.add(index)
    return boundaries


def _find_nearest_pairs(vectors: np.ndarray, min_correlation: float) -> list[tuple[float, int, int]]:
    """Return (correlation, index, index) of each image and its nearest neighbors in any directory, highest first."""
    pairs: list[tuple[float, int, int]] = []
    for start in range(0, len(vectors), _CHUNK_SIZE):
        correlations = vectors[start : start + _CHUNK_SIZE] @ vectors.T
        rows = np.arange(len(correlations))
        for _ in range(4):  # The first neighbor is the image itself.
            columns = correlations.argmax(1)
            pairs += zip(correlations[rows, columns].tolist(), (start + rows).tolist(), columns.tolist(), strict=True)
            correlations[rows, columns] = 0
    return sorted((pair for pair in pairs if pair[0] > min_correlation), reverse=True)
