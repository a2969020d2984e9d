from dataclasses import replace

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_voi_lut

from ctviewer import InputError, load

from factories import create_constant_image, create_dataset, write_dicom, write_radiograph

RAMP = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)


def test_rescale_is_applied_per_slice(tmp_path):
    write_dicom(tmp_path / "a", create_constant_image(100), 0, RescaleIntercept=-1024)
    write_dicom(tmp_path / "b", create_constant_image(100), 1, RescaleSlope=2, RescaleIntercept=-1000)
    pixels = load(tmp_path)[0].pixels
    assert (pixels.dtype, pixels[:, 0, 0].tolist()) == (np.int16, [-924, -800])


@pytest.mark.parametrize(("stored", "slope", "expected"), [(60000, 1, 58976), (101, 0.5, -973.5)])
def test_rescale_is_exact_beyond_int16(tmp_path, stored, slope, expected):
    write_dicom(tmp_path / "a", np.full((2, 2), stored, np.uint16), 0, RescaleSlope=slope, RescaleIntercept=-1024)
    write_dicom(tmp_path / "b", np.zeros((2, 2), np.uint16), 1, RescaleIntercept=-1024)
    assert load(tmp_path)[0].pixels[:, 0, 0].tolist() == [expected, -1024]


@pytest.mark.parametrize("fractional_index", [0, 17, 20, 31])
def test_dtype_widening_during_parallel_read_loses_no_slice(tmp_path, fractional_index):
    for z in range(40):
        write_dicom(
            tmp_path / str(z),
            create_constant_image(z + 1, (128, 128)),
            z,
            RescaleIntercept=0.5 * (z == fractional_index),
        )
    expected = np.arange(1, 41) + 0.5 * (np.arange(40) == fractional_index)
    assert (load(tmp_path)[0].pixels == expected[:, None, None]).all()


@pytest.mark.parametrize(
    ("signed", "high_bit", "stored", "expected"),
    [(0, 11, 0xF005, 5), (1, 11, 0x0FFF, -1), (1, 11, 0xA005, 5), (0, 15, 0x0053, 5)],
)
def test_unused_bits_are_masked(tmp_path, signed, high_bit, stored, expected):
    path = write_dicom(
        tmp_path / "a", np.full((2, 2), stored, np.uint16), BitsStored=12, HighBit=high_bit, PixelRepresentation=signed
    )
    assert load(path)[0].pixels[0, 0, 0] == expected


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")),
    ],
)
def test_lossless_frames_decode_exactly(tmp_path, syntax, encode):
    content = encapsulate([encode(RAMP), encode(RAMP.T.copy())])
    path = write_radiograph(
        tmp_path / "a", RAMP, syntax=syntax, PixelData=content, NumberOfFrames=2, BitsStored=12, HighBit=11
    )
    assert np.array_equal(load(path)[0].pixels, [RAMP, RAMP.T])


def test_truncated_jpeg_is_rejected(tmp_path):
    content = encapsulate([imagecodecs.jpeg8_encode(RAMP, lossless=True)[:-60]])
    with pytest.raises(InputError, match="truncated"):
        load(write_dicom(tmp_path / "a", RAMP, syntax=uid.JPEGLosslessSV1, PixelData=content))


@pytest.mark.parametrize(
    ("padding_value", "declared_value"), [(-3000, -3000), (-3000, None), (-3000, 0), (3000, 3000), (0, 0)]
)
def test_padding_is_detected_for_any_declared_value(tmp_path, padding_value, declared_value):
    pixels = create_constant_image(padding_value, (8, 8))
    pixels[2:6, 2:6] = 40
    pixels[3, 3] = 0  # Water, even where 0 is the padding value.
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a", pixels))
    if declared_value is not None:
        dataset.add_new("PixelPaddingValue", "SS", declared_value)
        dataset.save_as(path)
    (series,) = load(path)
    assert sorted(series.pixels[~series.is_padding(series.pixels)]) == [0] + [40] * 15
    assert series.get_windowed_slice(0)[0, 0] == 0


@pytest.mark.parametrize("lut_shape", ["INVERSE", None])
def test_monochrome1_is_inverted_once_with_its_window(tmp_path, lut_shape):
    path = write_radiograph(
        tmp_path / "a",
        RAMP,
        BitsStored=12,
        HighBit=11,
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape=lut_shape,
        WindowCenter=1024,
        WindowWidth=2048,
    )
    (series,) = load(path)
    assert np.array_equal(series.pixels[0], 4095 - RAMP)
    assert np.abs(series.get_windowed_slice(0) - 255 * (1 - np.minimum(RAMP / 2048, 1))).max() <= 1


def test_sigmoid_window_matches_standard_formula(tmp_path):
    path = write_radiograph(tmp_path / "a", RAMP, WindowCenter=2000, WindowWidth=1500, VOILUTFunction="SIGMOID")
    assert np.abs(load(path)[0].get_windowed_slice(0) - 255 / (1 + np.exp(-4 * (RAMP - 2000.0) / 1500))).max() <= 1


def create_lut_sequence(entries, first_input_value, bits):
    lut_item = create_dataset()
    lut_item.add_new("LUTDescriptor", "US", [len(entries), first_input_value, bits])
    lut_item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [lut_item]


@pytest.fixture
def voi_lut_path(tmp_path):
    return write_radiograph(
        tmp_path / "a", RAMP, VOILUTSequence=create_lut_sequence(np.linspace(0, 1, 2000) ** 2 * 4095, 1000, 12)
    )


def test_voi_lut_matches_pydicom(voi_lut_path):
    expected = apply_voi_lut(RAMP, pydicom.dcmread(voi_lut_path)) / 4095 * 255
    assert np.abs(load(voi_lut_path)[0].get_windowed_slice(0) - expected).max() <= 1


def test_voi_lut_shifts_with_window_level(voi_lut_path):
    (series,) = load(voi_lut_path)
    shifted_window = replace(series.window, level=series.window.level + 256)
    assert np.array_equal(shifted_window.to_uint8(RAMP)[1:], series.get_windowed_slice(0)[:-1])


def test_modality_lut_is_applied(tmp_path):
    path = write_radiograph(
        tmp_path / "a",
        np.array([[0, 10, 11, 99]], np.uint16),
        ModalityLUTSequence=create_lut_sequence(np.array([7, 500, 900]), 10, 16),
    )
    assert load(path)[0].pixels.ravel().tolist() == [7, 7, 500, 900]


@pytest.mark.parametrize(
    ("attributes", "spacing", "at_detector"),
    [
        ({}, None, False),
        ({"PixelSpacing": [0, 0]}, None, False),
        ({"ImagerPixelSpacing": [0.2, 0.1]}, (None, 0.2, 0.1), True),
        ({"ImagerPixelSpacing": [0.2, 0.2], "PixelSpacing": [0.18, 0.18]}, (None, 0.18, 0.18), False),
    ],
)
def test_pixel_spacing_comes_only_from_valid_attributes(tmp_path, attributes, spacing, at_detector):
    (series,) = load(write_radiograph(tmp_path / "a", RAMP, **attributes))
    assert (series.spacing_mm, series.header.at_detector) == (spacing, at_detector)


def test_rgb_is_converted_to_luminance(tmp_path):
    red = np.tile(np.array([200, 0, 0], np.uint8), (2, 4, 1))
    path = write_radiograph(
        tmp_path / "a",
        red,
        Rows=2,
        Columns=4,
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
    )
    assert load(path)[0].pixels.tolist() == [[[60] * 4] * 2]
