"""Gray-level co-occurrence (Haralick et al. 1973): the matrices of an image, and sliding-window feature maps.

Pairs are adjacent pixels at 0, 45, 90 and 135 degrees, counted symmetrically. Each pixel of a feature map is
computed from the matrix of its 7x7 window, with the four angles pooled and reflective padding at the borders.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import get_args

import cv2
import numpy as np

from ctviewer.analysis.texture_options import GlcmLevelCount

LEVEL_COUNTS = get_args(GlcmLevelCount)
WINDOW_SIZE = 7
_SPAN = WINDOW_SIZE - 1
_PAIR_COUNT = 2 * WINDOW_SIZE * _SPAN + 2 * _SPAN**2  # 156 in a window, so a count fits in uint8.


def quantize_image(image: np.ndarray, level_count: int) -> np.ndarray:
    """Quantize the 8-bit `image` uniformly to `level_count` gray levels."""
    return cv2.LUT(image, (np.arange(256) * level_count // 256).astype(np.uint8))


def _get_neighbor_pairs(image: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the reference and neighbor pixels of `image` at 0, 45, 90 and 135 degrees, as in scikit-image."""
    return [
        (image[:, :-1], image[:, 1:]),
        (image[:-1, :-1], image[1:, 1:]),
        (image[:-1], image[1:]),
        (image[:-1, 1:], image[1:, :-1]),
    ]


def compute_matrices(image: np.ndarray, level_count: int) -> np.ndarray:
    """Return the symmetric, normalized matrix of `image` for each angle, with shape (4, level_count, level_count).

    >>> compute_matrices(np.array([[0, 0, 255], [0, 0, 255]], np.uint8), 2)[0].tolist()
    [[0.5, 0.25], [0.25, 0.0]]
    """
    matrices = np.zeros((4, level_count, level_count))
    for angle_index, (reference, neighbor) in enumerate(_get_neighbor_pairs(quantize_image(image, level_count))):
        if reference.size:
            counts = cv2.calcHist([reference, neighbor], [0, 1], None, [level_count] * 2, [0, level_count] * 2)
            matrices[angle_index] = (counts + counts.T) / (2 * reference.size)
    return matrices


def render_matrices(image: np.ndarray, level_count: int) -> np.ndarray:
    """Return Attallah's heatmap: the four matrices of `image` tiled 2x2, as 8 bits on a log scale from 1e-5 to 1."""
    matrices = compute_matrices(image, level_count)
    tiled = matrices.reshape(2, 2, level_count, level_count).swapaxes(1, 2).reshape(2 * level_count, -1)
    gray_values = 255 + 51 * np.log10(tiled.clip(1e-5))
    return gray_values.round().astype(np.uint8)


def _sum_six_taps(values: np.ndarray, stride: int) -> np.ndarray:
    """Return the moving sum of six elements of the 1-D `values` that are `stride` apart."""
    pair_sums = values[:-stride] + values[stride:]
    return pair_sums[: -4 * stride] + pair_sums[2 * stride : -2 * stride] + pair_sums[4 * stride :]


class _SlidingWindows:
    """The pixel pairs of an image, flattened so that each operation is one pass over contiguous memory.

    The windows of the last six columns of a result therefore wrap to the next row, and must be cropped.
    """

    def __init__(self, image: np.ndarray) -> None:
        padded = np.pad(image, WINDOW_SIZE // 2, "reflect")
        width = padded.shape[1]
        self.shape = (len(image), width)
        flattened = np.pad(padded.ravel(), (0, width + WINDOW_SIZE), "edge")
        length = padded.size + _SPAN
        pair_offsets = ((0, 1), (0, width + 1), (0, width), (1, width))
        self.pairs = [tuple(flattened[None, offset : offset + length] for offset in pair) for pair in pair_offsets]
        """The two pixels of the horizontal, diagonal, vertical and antidiagonal pair at each position."""

    def sum_pairs(self, pair_values: Iterable[np.ndarray]) -> np.ndarray:
        """Return the sum of `pair_values`, one array for each direction, over the pairs entirely in each window.

        This is a separable box filter: a 6x6 box, plus the last row of horizontal pairs and the last column of
        vertical pairs. Shifted additions of narrow integers are several times faster than a general filter.
        """
        (horizontal,), (diagonal,), (vertical,), (antidiagonal,) = pair_values
        pixel_count = math.prod(self.shape)
        width = self.shape[1]
        row_sums = _sum_six_taps(horizontal + diagonal + vertical + antidiagonal, 1)[:-1] + vertical[_SPAN:]
        last_row_sums = _sum_six_taps(horizontal[_SPAN * width :], 1)
        return (_sum_six_taps(row_sums, width)[:pixel_count] + last_row_sums[:pixel_count]).reshape(self.shape)


def _sum_squared_differences(windows: _SlidingWindows) -> np.ndarray:
    return windows.sum_pairs(np.square(cv2.absdiff(i, j)).astype(np.uint16) for i, j in windows.pairs)


def _compute_contrast(windows: _SlidingWindows, _level_count: int) -> np.ndarray:
    """Return sum(P * (i - j)^2) for each of `windows`."""
    return _sum_squared_differences(windows) * np.float32(1 / _PAIR_COUNT)


def _compute_homogeneity(windows: _SlidingWindows, _level_count: int) -> np.ndarray:
    """Return sum(P / (1 + (i - j)^2)) for each of `windows`."""
    weights = (1 / (1 + np.arange(256) ** 2)).astype(np.float32)
    weight_sums = windows.sum_pairs(cv2.LUT(cv2.absdiff(i, j), weights) for i, j in windows.pairs)
    return weight_sums * np.float32(1 / _PAIR_COUNT)


def _compute_correlation(windows: _SlidingWindows, _level_count: int) -> np.ndarray:
    """Return sum(P * (i - mean) * (j - mean)) / variance for each of `windows`, or 1 for a constant window."""
    level_sums = windows.sum_pairs((i + j).astype(np.uint16) for i, j in windows.pairs).astype(np.int32)
    product_sums = windows.sum_pairs((i * j).astype(np.uint16) for i, j in windows.pairs).astype(np.int32)
    squared_differences = _sum_squared_differences(windows).astype(np.int32)
    covariance = 4 * _PAIR_COUNT * product_sums - level_sums * level_sums
    variance = covariance + 2 * _PAIR_COUNT * squared_differences
    is_constant = variance == 0
    return (covariance + is_constant).astype(np.float32) / (variance + is_constant).astype(np.float32)


def _sum_over_cells(windows: _SlidingWindows, level_count: int, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the sum of `term` over the matrix cells. Each cell is evaluated only on the rows where its pair occurs."""
    codes = [np.minimum(i, j) * np.uint8(level_count) + np.maximum(i, j) for i, j in windows.pairs]
    pair_codes = np.stack(codes)
    probabilities = np.arange(256) / _PAIR_COUNT
    diagonal_terms = term(probabilities).astype(np.float32)
    off_diagonal_terms = (2 * term(probabilities / 2)).astype(np.float32)
    sums = np.zeros(windows.shape, np.float32)
    for code in np.flatnonzero(cv2.calcHist([pair_codes[:, 0]], [0], None, [256], [0, 256])):
        counts = windows.sum_pairs((pair_codes == np.uint8(code)).view(np.uint8))
        _, top, _, height = cv2.boundingRect(counts)
        if height:
            terms = off_diagonal_terms if code % (level_count + 1) else diagonal_terms
            sums[top : top + height] += cv2.LUT(counts[top : top + height], terms)
    return sums


def _compute_energy(windows: _SlidingWindows, level_count: int) -> np.ndarray:
    """Return sqrt(sum(P^2)) for each of `windows`."""
    return np.sqrt(_sum_over_cells(windows, level_count, np.square))


def _compute_entropy(windows: _SlidingWindows, level_count: int) -> np.ndarray:
    """Return -sum(P * ln(P)) for each of `windows`."""

    def compute_terms(probabilities: np.ndarray) -> np.ndarray:
        nonzero_probabilities = np.where(probabilities > 0, probabilities, 1)
        logarithms = np.log(nonzero_probabilities)
        return -probabilities * logarithms

    return _sum_over_cells(windows, level_count, compute_terms)


@dataclass(frozen=True)
class GlcmFeature:
    """A statistic of the co-occurrence matrix, with its display range."""

    compute: Callable[[_SlidingWindows, int], np.ndarray]
    get_display_range: Callable[[int], tuple[float, float]]
    """Returns the color bar range for a level count. It is independent of the image, so slices are comparable."""


FEATURES = {
    "contrast": GlcmFeature(_compute_contrast, lambda level_count: (0, level_count**2 / 32)),
    "homogeneity": GlcmFeature(_compute_homogeneity, lambda level_count: (0.4, 1)),
    "energy": GlcmFeature(_compute_energy, lambda level_count: (0, 1)),
    "correlation": GlcmFeature(_compute_correlation, lambda level_count: (-0.25, 1)),
    "entropy": GlcmFeature(_compute_entropy, lambda level_count: (0, round(1.5 * float(np.log(level_count)), 1))),
}


def compute_feature_map(image: np.ndarray, feature_name: str, level_count: int) -> np.ndarray:
    """Return the feature `feature_name` of the window around each pixel of `image`, as float32."""
    windows = _SlidingWindows(quantize_image(image, level_count))
    return np.ascontiguousarray(FEATURES[feature_name].compute(windows, level_count)[:, :-_SPAN])
