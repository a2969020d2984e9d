"""First-order, GLCM and wavelet radiomic features of a region, as the IBSI defines them (Zwanenburg et al. 2020)."""

import itertools
import math
from collections.abc import Iterable

import cv2
import numpy as np

from ctviewer.analysis.lungs import OPACITY, Lungs
from ctviewer.errors import InputError
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series
from ctviewer.parallel import map_in_threads

DEFAULT_BIN_WIDTH = 25.0
_MAX_BIN_COUNT = 2048
_CHUNK_VOXEL_COUNT = 2**17
"""A chunk of this size fits in the CPU cache."""
_NEIGHBOR_OFFSETS = [offset for offset in itertools.product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)]
FEATURE_DESCRIPTIONS = {
    "mean": "The mean intensity.",
    "standard_deviation": "The dispersion of the intensities about their mean.",
    "skewness": "Positive for a tail of higher intensities, negative for a tail of lower ones.",
    "kurtosis": "Positive for heavier tails than a normal distribution has.",
    "minimum": "The lowest intensity.",
    "percentile_10": "10% of the voxels have a lower intensity.",
    "median": "50% of the voxels have a lower intensity.",
    "percentile_90": "10% of the voxels have a higher intensity.",
    "maximum": "The highest intensity.",
    "entropy": "Higher for intensities that are distributed evenly over many bins.",
    "glcm_contrast": "Higher for larger differences between neighbouring voxels.",
    "glcm_joint_entropy": "Higher for less predictable pairs of neighbouring voxels.",
    "glcm_angular_second_moment": "Approaches 1 when a few pairs of neighbouring intensities predominate.",
    "glcm_inverse_difference_moment": "Approaches 1 when neighbouring voxels are similar.",
    "glcm_correlation": "Approaches 1 when the intensity varies slowly between voxels.",
    "wavelet_horizontal": "The magnitude of fine edges along the rows.",
    "wavelet_vertical": "The magnitude of fine edges along the columns.",
    "wavelet_diagonal": "The magnitude of fine diagonal detail, which is mainly noise.",
}


def format_extraction_settings(bin_width: float) -> str:
    """Return the extraction parameters, with `bin_width`, that another program needs to reproduce the features."""
    return (
        f"IBSI; no resampling; bins of width {bin_width:g} that start at its multiples; symmetric GLCM in 3-D at "
        "distance 1, features averaged over 13 directions; root mean square of undecimated Haar details in each slice"
    )


def extract_unaffected_lung(lungs: Lungs, slice_range: slice, excluded_regions: Iterable[CroppedMask]) -> CroppedMask:
    """Return `lungs` within `slice_range`, without opacities and `excluded_regions`, eroded by two pixels."""
    mask = (lungs.labels > 0) & (lungs.labels < OPACITY)
    for region in excluded_regions:
        mask[region.box] &= ~region.mask
    planes = [cv2.erode(plane.view(np.uint8), np.ones((5, 5), np.uint8)) for plane in mask[slice_range]]
    return CroppedMask.from_mask(np.array(planes), (slice_range.start, 0, 0))


def _compute_first_order_features(
    values: np.ndarray, counts: np.ndarray, bin_indices: np.ndarray
) -> list[float | None]:
    """Return the intensity features of the sorted, unique `values`, given their `counts` and `bin_indices`."""
    probabilities = counts / counts.sum()
    cumulative_counts = counts.cumsum()
    mean = probabilities @ values
    variance, third_moment, fourth_moment = (probabilities @ (values - mean) ** power for power in (2, 3, 4))
    skewness = third_moment / variance**1.5 if len(values) > 1 else 0
    kurtosis = fourth_moment / variance**2 - 3 if len(values) > 1 else 0
    ranks = np.array([0, 0.1, 0.5, 0.9, 1]) * (cumulative_counts[-1] - 1)
    lower_values = values[np.searchsorted(cumulative_counts, np.floor(ranks), "right")]
    upper_values = values[np.searchsorted(cumulative_counts, np.ceil(ranks), "right")]
    quantiles = lower_values + (upper_values - lower_values) * (ranks % 1)
    entropy = _compute_entropy(np.bincount(bin_indices, probabilities))
    return [mean, variance**0.5, skewness, kurtosis, *quantiles, entropy]


def _compute_entropy(probabilities: np.ndarray) -> float:
    """Return the Shannon entropy of `probabilities` in bits."""
    probabilities = probabilities[probabilities > 0]
    return float(probabilities @ -np.log2(probabilities))


def _compute_matrix_features(pair_counts: np.ndarray) -> list[float]:
    """Return the five GLCM features of the symmetrized co-occurrence matrix `pair_counts`."""
    matrix = pair_counts + pair_counts.T
    rows, columns = np.nonzero(matrix)
    probabilities = matrix[rows, columns] / matrix.sum()
    squared_differences = (rows - columns) ** 2
    mean = probabilities @ rows
    covariance = probabilities @ ((rows - mean) * (columns - mean))
    return [
        probabilities @ squared_differences,
        _compute_entropy(probabilities),
        probabilities @ probabilities,
        probabilities @ (1 / (1 + squared_differences)),
        covariance / (probabilities @ (rows - mean) ** 2) if np.ptp(rows) else 1,
    ]


def _compute_glcm_features(binned: np.ndarray, voxel_indices: np.ndarray, bin_count: int) -> list[float | None]:
    """Return the GLCM features at the flat `voxel_indices` of `binned`, averaged over the directions with any pair.

    `binned` is padded with bin 0, which denotes voxels outside the region and is included in `bin_count`.
    """
    flat_bins = binned.ravel()
    row_offsets = flat_bins[voxel_indices].astype(np.int32) * bin_count
    chunk_size = max(_CHUNK_VOXEL_COUNT, bin_count**2)

    def compute_direction_features(offset: tuple[int, ...]) -> list[float] | None:
        neighbor_bins = flat_bins[np.dot(offset, binned.strides) // binned.itemsize :]
        pair_counts = np.zeros(bin_count**2, np.int64)
        for start in range(0, len(voxel_indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            pair_codes = row_offsets[chunk] + neighbor_bins.take(voxel_indices[chunk])
            pair_counts += np.bincount(pair_codes, minlength=bin_count**2)
        matrix = pair_counts.reshape(bin_count, bin_count)[1:, 1:]
        return _compute_matrix_features(matrix) if matrix.any() else None

    features_by_direction = [row for row in map_in_threads(compute_direction_features, _NEIGHBOR_OFFSETS) if row]
    if not features_by_direction:
        return [None] * 5
    return list(map(float, np.mean(features_by_direction, 0)))


def _compute_wavelet_features(values: np.ndarray, mask: np.ndarray) -> list[float | None]:
    """Return the RMS of the three Haar details of `values`, over the 2x2 blocks that are entirely in `mask`."""
    block_corners = (np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:])
    haar_filters = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]], np.float32) / 2
    squared_sums = np.zeros(3)
    block_count = 0
    for plane, plane_mask in zip(values, mask, strict=True):
        is_complete = np.logical_and.reduce([plane_mask[corner] for corner in block_corners])
        blocks = np.array([plane[corner][is_complete] for corner in block_corners], np.float32)
        squared_sums += np.square(haar_filters @ blocks).sum(1)
        block_count += int(np.count_nonzero(is_complete))
    if not block_count:
        return [None] * 3
    return list(map(float, np.sqrt(squared_sums / block_count)))


def compute_radiomic_features(
    series: Series, region: CroppedMask, bin_width: float = DEFAULT_BIN_WIDTH
) -> dict[str, float | None]:
    """Return the features in `FEATURE_DESCRIPTIONS` of the non-empty `region`, or None where it is too thin.

    Raises InputError if `bin_width` gives more than `_MAX_BIN_COUNT` bins.
    """
    cropped_pixels = series.pixels[region.box]
    values = cropped_pixels[region.mask]
    unique_values, counts = np.unique(values, return_counts=True)
    unique_values = unique_values.astype(float)
    bin_offset = math.floor(unique_values[0] / bin_width) - 1
    bin_count = math.floor(unique_values[-1] / bin_width) - bin_offset
    if bin_count > _MAX_BIN_COUNT:
        raise InputError(f"A bin width of {bin_width:g} gives {bin_count:,} bins, and the limit is {_MAX_BIN_COUNT:,}.")

    padded_mask = np.pad(region.mask, 1)
    voxel_indices = np.flatnonzero(padded_mask)
    binned = np.zeros(padded_mask.shape, np.uint16)
    binned.ravel()[voxel_indices] = np.floor(values / np.float64(bin_width)) - bin_offset
    bin_indices = (np.floor(unique_values / bin_width) - bin_offset).astype(int)
    features = [
        *_compute_first_order_features(unique_values, counts, bin_indices),
        *_compute_glcm_features(binned, voxel_indices, bin_count + 1),
        *_compute_wavelet_features(cropped_pixels, region.mask),
    ]
    return {
        name: None if value is None else float(value)
        for name, value in zip(FEATURE_DESCRIPTIONS, features, strict=True)
    }
