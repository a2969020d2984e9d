"""The single-level 2-D discrete wavelet transform (Mallat 1989), spatially aligned with the image.

The values are PyWavelets' `dwt2` coefficients with symmetric padding, without those located outside the image.
PyWavelets' filters are applied as matrix products, which is several times faster for the 62 taps of dmey.
"""

from functools import cache
from typing import get_args

import cv2
import numpy as np

from ctviewer.analysis.texture_options import Subband, Wavelet
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

WAVELETS = get_args(Wavelet)
SUBBANDS = get_args(Subband)
# For each subband, whether the filter is high-pass along y and along x.
_HIGH_PASS_AXES = {
    "approximation": (False, False),
    "horizontal": (True, False),
    "vertical": (False, True),
    "diagonal": (True, True),
}
_BLOCK_SIZE = 8


def get_display_range(band: str) -> tuple[float, float]:
    """Return the color bar range of `band` for an 8-bit image."""
    return {"approximation": (0, 510), "detail": (0, 60)}.get(band, (-40, 40))


@cache
def _get_filter(wavelet: str, is_high_pass: bool) -> tuple[np.ndarray, int]:
    """Return the reversed taps of a decomposition filter of `wavelet`, and its delay in coefficients."""
    import pywt

    taps = np.array(pywt.Wavelet(wavelet).filter_bank[is_high_pass], np.float32)
    delay_px = float(np.average(np.arange(len(taps)), weights=taps**2))
    return taps[::-1].copy(), round((delay_px - 0.5) / 2)


@cache
def _get_filter_matrix(wavelet: str, is_high_pass: bool) -> np.ndarray:
    """Return the matrix that computes `_BLOCK_SIZE` coefficients of `wavelet` from the rows in their support."""
    taps, _ = _get_filter(wavelet, is_high_pass)
    return np.stack([np.pad(taps, (2 * row, 2 * (_BLOCK_SIZE - 1 - row))) for row in range(_BLOCK_SIZE)])


def _decimate_rows(values: np.ndarray, wavelet: str, is_high_pass: bool) -> np.ndarray:
    """Filter `values` along axis 0 and downsample by 2, with one small matrix product for each block of rows."""
    taps, delay = _get_filter(wavelet, is_high_pass)
    matrix = _get_filter_matrix(wavelet, is_high_pass)
    row_count = (len(values) + 1) // 2
    # Coefficient k is sum(taps[j] * x[2k + 1 - j]). This padding aligns coefficient `delay` with pixel 0.
    top_padding = len(taps) - 2 - 2 * delay
    bottom_padding = 2 * delay + 1 + 2 * (-row_count % _BLOCK_SIZE)
    padded = cv2.copyMakeBorder(values, top_padding, bottom_padding, 0, 0, cv2.BORDER_REFLECT)
    blocks = np.lib.stride_tricks.sliding_window_view(padded, matrix.shape[1], 0)[:: 2 * _BLOCK_SIZE]
    return (matrix @ blocks.swapaxes(1, 2)).reshape(-1, values.shape[1])[:row_count]


def compute_subband_map(image: np.ndarray, wavelet: str, band: str) -> SpatialMap:
    """Return subband `band` of `image`, at half its size. "detail" is the L2 norm of the three detail subbands.

    >>> compute_subband_map(np.array([[1, 2], [3, 4]], np.uint8), "haar", "approximation").values.round(3).tolist()
    [[5.0]]
    """
    band_names = ("horizontal", "vertical", "diagonal") if band == "detail" else (band,)
    filter_pairs = [_HIGH_PASS_AXES[name] for name in band_names]
    float_image = image.astype(np.float32)
    filtered_along_y = {
        is_high_y: cv2.transpose(_decimate_rows(float_image, wavelet, is_high_y))
        for is_high_y in {is_high_y for is_high_y, _ in filter_pairs}
    }
    subbands = [
        _decimate_rows(filtered_along_y[is_high_y], wavelet, is_high_x) for is_high_y, is_high_x in filter_pairs
    ]
    values = cv2.transpose(cv2.sqrt(np.square(subbands).sum(0)) if band == "detail" else subbands[0])
    return SpatialMap(values, BoundingBox.from_shape(values.shape).scale_coordinates(2, 2))
