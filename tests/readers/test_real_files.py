import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.pixels import apply_modality_lut

from ctviewer import load
from ctviewer.readers.discovery import scan_paths

EXPECTED_BY_NAME = {
    "chest-covid": ([(124, 512, 512)], (2.5, 0.703125, 0.703125), ()),
    "chest-tumour.zip": ([(111, 512, 512)], (3, 0.977, 0.977), ()),
    "sagittal-with-reference": ([(19, 512, 512), (1, 512, 512)], (3, 0.703125, 0.703125), ()),
    "head-tilted-uneven.zip": (
        [(28, 512, 512)],
        (4.0019, 0.48828, 0.48828),
        ("Uneven slice spacing: 1.08 to 7 mm.", "Gantry tilt of 18.5 degrees."),
    ),
    "enhanced-multiframe": ([(2, 512, 512)], (10, 0.388672, 0.388672), ()),
    "xray-rsna": ([(1, 1024, 1024)] * 3, (None, 0.143, 0.143), ("Lossy compression.",)),
    "nrrd-chest": ([(79, 64, 64)] * 2, (3.98734, 4.171872, 4.171872), ()),
    "lut-patterns": ([(1, 512, 512)] * 2, None, ()),
}


@pytest.mark.parametrize("name", EXPECTED_BY_NAME)
def test_load_returns_expected_geometry(real_data_directory, name):
    expected_shapes, expected_spacing_mm, expected_warnings = EXPECTED_BY_NAME[name]
    series_list = load(real_data_directory / "dicom" / name)
    assert [series.pixels.shape for series in series_list] == expected_shapes
    assert series_list[0].spacing_mm == pytest.approx(expected_spacing_mm, abs=1e-4)
    assert series_list[0].warnings == expected_warnings


@pytest.fixture(scope="module")
def compressed_series(real_data_directory):
    (series,) = load(real_data_directory / "dicom" / "chest-covid")
    return series


def test_compressed_series_matches_itk(real_data_directory, compressed_series):
    reference = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(real_data_directory / "dicom" / "chest-covid")
    )
    assert compressed_series.pixels.dtype == np.int16
    assert np.array_equal(compressed_series.pixels, sitk.GetArrayViewFromImage(reference))


def test_scanner_padding_is_detected(compressed_series):
    assert np.array_equal(compressed_series.is_padding(compressed_series.pixels), compressed_series.pixels == -3024)


def test_every_transfer_syntax_decodes_to_reference(real_data_directory):
    paths = sorted((real_data_directory / "dicom" / "encodings").iterdir())
    reference_path = next(path for path in paths if "LittleEndianImplicit" in path.name)
    expected = pydicom.dcmread(reference_path).pixel_array - 1024
    lossy_suffixes = tuple(f".4.{process}.dcm" for process in (50, 51, 53, 55, 81, 91))
    assert len(paths) == 15
    for path in paths:
        (series,) = load(path)
        tolerance_hu = 32 if path.name.endswith(lossy_suffixes) else 0  # One quantization step of the 8-bit JPEG.
        assert np.abs(series.pixels[0] - expected).mean() <= tolerance_hu, path.name
        assert series.header.decoder


def test_modality_lut_matches_pydicom(real_data_directory):
    path = real_data_directory / "dicom/lut-patterns/mlut_18.dcm"
    dataset = pydicom.dcmread(path)
    assert np.array_equal(load(path)[0].pixels[0], apply_modality_lut(dataset.pixel_array, dataset))


def test_monochrome1_is_inverse_of_stored_values(real_data_directory):
    path = real_data_directory / "dicom/xray-monochrome1-inverse/dx_image.dcm"
    assert np.array_equal(load(path)[0].pixels[0], 255 - pydicom.dcmread(path).pixel_array)


def test_enhanced_multiframe_matches_pydicom(real_data_directory):
    path = real_data_directory / "dicom/enhanced-multiframe/eCT_Supplemental.dcm"
    expected = pydicom.dcmread(path).pixel_array.astype(int) - 1024
    assert sorted(load(path)[0].pixels.sum((1, 2))) == sorted(expected.sum((1, 2)))


def test_voi_lut_is_default_window(real_data_directory):
    assert load(real_data_directory / "dicom/lut-patterns/vlut_04.dcm")[0].window.name == "File's LUT"


@pytest.fixture(scope="module")
def disc_series(real_data_directory):
    return load(real_data_directory / "dicom" / "dicomdir" / "DICOMDIR")


def test_dicomdir_loads_all_images(disc_series):
    assert {series.header.metadata.patient_name for series in disc_series} == {"Doe Archibald", "Doe Peter"}
    assert sum(map(len, disc_series)) == 31


def test_cr_pixel_spacing_is_at_detector(disc_series):
    assert {series.header.at_detector for series in disc_series if series.modality == "CR"} == {True}


def test_patient_names_are_decoded_in_their_character_sets(real_data_directory):
    names = " ".join(series.header.metadata.patient_name for series in load(real_data_directory / "dicom" / "charsets"))
    assert all(expected in names for expected in ("J\u00e9r\u00f4me", "\u5c71\u7530", "\ud64d", "\u0394\u03b9\u03bf"))


def test_scan_reports_objects_without_image(real_data_directory):
    scan_result = scan_paths([real_data_directory / "dicom" / "non-images"])
    assert len(scan_result.sources) == 1
    report, segmentation = scan_result.match_segmentations().skipped
    assert report.reason.endswith("no image (Basic Text SR)")
    assert segmentation.reason.endswith(" not opened with it")


@pytest.mark.parametrize(("name", "expected_type"), [("ct-covid-other", "ct"), ("xray-other", "xray")])
def test_image_type_classifier_generalizes_to_external_data(real_data_directory, name, expected_type):
    image_types = [
        source.header.inferred_image_type for source in scan_paths([real_data_directory / name], per_file=True).sources
    ]
    assert image_types.count(expected_type) >= 0.98 * len(image_types) > 200


def test_directory_of_radiographs_is_not_stacked(real_data_directory):
    assert {len(series) for series in load(real_data_directory / "xray-other" / "covid")} == {1}


def test_ct_images_of_different_sizes_are_stacked(real_data_directory):
    series = load(real_data_directory / "ct-covid-other" / "covid")[0]
    assert len(series) == 445
    assert np.array_equal(series.get_slice(7), load(series.header.files[7])[0].pixels[0])
