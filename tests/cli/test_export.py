import cv2
import numpy as np
import pytest
import SimpleITK as sitk

from ctviewer.imaging.phantom import NODULE_CENTER_MM

from factories import (
    create_constant_image,
    run_cli_expecting_error,
    run_cli_json,
    write_ct_series,
    write_dicom,
    write_radiograph,
)

RADIOGRAPH_PIXELS = np.arange(600, dtype=np.uint16).reshape(20, 30) * 6


def run_export(capsys, input_path, export_types, output_directory):
    """Return the JSON object of each written file, by export type."""
    output = run_cli_json(capsys, "export", input_path, "--what", export_types, "--out", output_directory)
    return {file["what"]: file for file in output["written"]}


def get_value_at(image, point_mm):
    return image.GetPixel(image.TransformPhysicalPointToIndex([float(coordinate) for coordinate in point_mm]))


def read_png(path):
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


@pytest.fixture
def radiograph_path(tmp_path):
    attributes = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    return write_radiograph(tmp_path / "a.dcm", RADIOGRAPH_PIXELS, **attributes)


def test_export_rejects_an_unknown_type(tmp_path, capsys):
    input_directory = write_ct_series(tmp_path / "input", [0, 1])
    assert "Cannot export pie" in run_cli_expecting_error(
        capsys, "export", input_directory, "--what", "pie", "--out", tmp_path
    )


def test_export_rejects_an_output_directory_below_a_file(tmp_path, capsys):
    output_directory = write_ct_series(tmp_path, [0, 1]) / "0.dcm" / "x"
    assert run_cli_expecting_error(capsys, "export", tmp_path, "--what", "image", "--out", output_directory).startswith(
        "Cannot use"
    )


def test_export_rejects_a_heatmap_of_a_series_without_lungs(tmp_path, capsys):
    input_directory = write_ct_series(tmp_path / "input", [0, 1])
    assert "no open lungs" in run_cli_expecting_error(
        capsys, "export", input_directory, "--what", "heatmap", "--out", tmp_path
    )


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "RPI", "PLS", "SLP"])
def test_exported_volumes_keep_the_input_grid_in_patient_coordinates(tmp_path, capsys, phantom, orientation):
    image = sitk.GetImageFromArray(phantom.pixels)
    image.SetSpacing((*phantom.header.pixel_mm, phantom.spacing_mm[0]))
    image.SetOrigin(phantom.header.geometry.positions_mm[0].tolist())
    input_image = sitk.DICOMOrient(image, orientation)
    sitk.WriteImage(input_image, tmp_path / "scan.nii.gz")
    files = run_export(capsys, tmp_path / "scan.nii.gz", "image,body,lungs,glcm,dwt", tmp_path / "output")
    volumes = {export_type: sitk.ReadImage(file["path"]) for export_type, file in files.items()}
    assert np.array_equal(sitk.GetArrayViewFromImage(volumes["image"]), sitk.GetArrayViewFromImage(input_image))
    assert get_value_at(volumes["image"], NODULE_CENTER_MM) > 0
    assert [get_value_at(volumes["lungs"], point) for point in (NODULE_CENTER_MM, (80, 20, 30), (0, 70, 0))] == [
        1,
        2,
        0,
    ]
    assert [get_value_at(volumes["body"], point) for point in (NODULE_CENTER_MM, (0, 142, 0))] == [1, 0]
    assert get_value_at(volumes["dwt"], NODULE_CENTER_MM) > 400 > get_value_at(volumes["dwt"], (75, -25, 30))
    nodule_edge_mm = np.add(NODULE_CENTER_MM, (10, 0, 0))
    assert get_value_at(volumes["glcm"], nodule_edge_mm) > get_value_at(volumes["glcm"], (20, -30, -45))
    lungs = files["lungs"]["lungs"]
    assert lungs["right"]["volume_ml"] > lungs["left"]["volume_ml"] > 1500


def test_export_resamples_a_tilted_series_with_a_gap(tmp_path, capsys):
    for index in (0, 1, 2, 5, 6, 7):
        pixels = create_constant_image(0, (32, 8))
        pixels[20 - 2 * index, 3] = 900
        write_dicom(tmp_path / "input" / str(index), pixels, ImagePositionPatient=[10, 2 * index, 4 * index])
    image = sitk.ReadImage(run_export(capsys, tmp_path / "input", "image", tmp_path)["image"]["path"])
    assert [get_value_at(image, (13, 20, z)) for z in (0, 8, 12, 16, 20, 28)] == [900, 900, -1500, -1500, 900, 900]


def test_export_inverts_a_monochrome1_image(radiograph_path, tmp_path, capsys):
    files = run_export(capsys, radiograph_path, "image", tmp_path)
    assert np.array_equal(read_png(files["image"]["path"]), 4095 - RADIOGRAPH_PIXELS)


def test_exported_pngs_have_the_size_of_the_input(radiograph_path, tmp_path, capsys):
    files = run_export(capsys, radiograph_path, "image,body,glcm,dwt", tmp_path)
    assert {read_png(file["path"]).shape for file in files.values()} == {(20, 30)}


def test_export_does_not_overwrite_an_existing_file(radiograph_path, tmp_path, capsys):
    first_files = run_export(capsys, radiograph_path, "image", tmp_path)
    second_files = run_export(capsys, radiograph_path, "image", tmp_path)
    assert first_files["image"]["path"] != second_files["image"]["path"]


def test_exported_heatmap_is_scaled_by_slice_probability(real_data_directory, tmp_path, capsys):
    input_directory = real_data_directory / "dicom" / "chest-covid"
    heatmap_path = run_export(capsys, input_directory, "heatmap", tmp_path)["heatmap"]["path"]
    heatmap = sitk.GetArrayFromImage(sitk.ReadImage(heatmap_path))
    (result,) = run_cli_json(capsys, "predict", input_directory)["results"]
    probabilities = np.array([(entry["probabilities"] or {}).get("covid", 0) for entry in result["slices"]])
    assert heatmap.shape == (124, 512, 512)
    assert heatmap.dtype == np.uint16
    assert np.abs(heatmap.max((1, 2)) / 1000 - probabilities).max() < 0.25
    assert not heatmap[probabilities == 0].any()
    assert (probabilities == 0).sum() > 20
