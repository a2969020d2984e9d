import doctest

import numpy as np
import pytest
import pywt
from skimage.feature import graycomatrix, graycoprops

from ctviewer.analysis import body, dwt, glcm
from ctviewer.analysis.features import compute_radiomic_features
from ctviewer.analysis.resampling import resample_map
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series, SeriesHeader

ANGLES = np.deg2rad([0, 45, 90, 135])
IMAGE = np.random.default_rng(0).integers(0, 256, (13, 18), np.uint8)
IMAGE[:8, :8] = 77


@pytest.mark.parametrize("module", [body, dwt, glcm])
def test_docstring_examples_pass(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("level_count", glcm.LEVEL_COUNTS)
def test_glcm_matrices_match_scikit_image(level_count):
    quantized = IMAGE.astype(int) * level_count // 256
    expected = graycomatrix(quantized, [1], ANGLES, level_count, symmetric=True, normed=True)
    assert np.allclose(glcm.compute_matrices(IMAGE, level_count), expected[:, :, 0].transpose(2, 0, 1))


@pytest.mark.parametrize("level_count", glcm.LEVEL_COUNTS)
def test_glcm_feature_maps_match_scikit_image(subtests, level_count):
    padded = np.pad(IMAGE.astype(int) * level_count // 256, 3, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 7)).reshape(-1, 7, 7)
    pooled_matrices = [graycomatrix(window, [1], ANGLES, level_count, symmetric=True).sum(3) for window in windows]
    matrices = np.stack(pooled_matrices, -1)  # graycoprops treats each entry of the angle axis separately.
    for feature_name in glcm.FEATURES:
        with subtests.test(feature_name):
            expected = graycoprops(matrices, feature_name).reshape(IMAGE.shape)
            assert np.allclose(glcm.compute_feature_map(IMAGE, feature_name, level_count), expected, atol=1e-4)


@pytest.mark.parametrize(("wavelet", "low_delay", "high_delay"), [("haar", 0, 0), ("sym2", 1, 0), ("dmey", 15, 15)])
def test_dwt_subbands_match_pywavelets(wavelet, low_delay, high_delay):
    image = np.random.default_rng(1).integers(0, 256, (71, 90), np.uint8)
    approximation, (horizontal, vertical, diagonal) = pywt.dwt2(image.astype(float), wavelet)
    expected_subbands = {
        "approximation": approximation[low_delay:, low_delay:],
        "horizontal": horizontal[high_delay:, low_delay:],
        "vertical": vertical[low_delay:, high_delay:],
        "diagonal": diagonal[high_delay:, high_delay:],
    }
    for band, expected in expected_subbands.items():
        assert np.allclose(dwt.compute_subband_map(image, wavelet, band).values, expected[:36, :45], atol=0.01)


@pytest.mark.parametrize("wavelet", dwt.WAVELETS)
@pytest.mark.parametrize("band", ["approximation", "detail"])
def test_dwt_subbands_are_aligned_with_the_image(wavelet, band):
    image = np.zeros((100, 140), np.uint8)
    image[21:28, 101:108] = 255
    energy = resample_map(dwt.compute_subband_map(image, wavelet, band), image.shape) ** 2
    centroid = [np.average(indices, weights=energy) for indices in np.indices(image.shape)]
    assert centroid == pytest.approx([24, 104], abs=2)


def test_radiomic_features_match_the_ibsi_digital_phantom():
    rows = "14411 14611 41641 44641 14411 11611 11311 44611 14411 11111 11911 11611 14411 11111 11111 11611"
    values = np.array([list(map(int, row)) for row in rows.split()], np.int16).reshape(4, 4, 5)
    mask = np.ones(values.shape, bool)
    mask[1, 2, 0] = mask[2, 0, 3:] = mask[2, 2, 2] = mask[3, 0, 3:] = False
    features = compute_radiomic_features(
        Series(SeriesHeader("", "OT", values.shape, ("",) * 4), values), CroppedMask.from_mask(mask), 1
    )
    expected = {
        "mean": 2.15,
        "skewness": 1.08,
        "kurtosis": -0.355,
        "entropy": 1.27,
        "percentile_90": 4,
        "glcm_contrast": 5.32,
        "glcm_joint_entropy": 2.4,
        "glcm_angular_second_moment": 0.303,
        "glcm_inverse_difference_moment": 0.618,
        "glcm_correlation": 0.157,
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=0.006)
