import cv2
import numpy as np
import pytest
import skimage.data

from ctviewer import load

from factories import run_cli_json, write_dicom, write_radiograph


@pytest.mark.parametrize("model_arguments", [[], ["--model", "ct-covid"], ["--model", "xray"]])
def test_predict_rejects_non_chest_images_with_reason(tmp_path, capsys, phantom, model_arguments):
    for name in ("camera", "astronaut", "coffee", "chelsea"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), getattr(skimage.data, name)())
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((64, 64), np.uint8))
    write_dicom(tmp_path / "water", cv2.circle(np.full((128, 128), -1000, np.int16), (64, 64), 50, 0, -1))
    write_dicom(tmp_path / "scout", phantom.pixels[20], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_radiograph(tmp_path / "lateral", phantom.get_windowed_slice(20), ViewPosition="LL")
    results = run_cli_json(capsys, "predict", tmp_path, "--each", *model_arguments)["results"]
    assert len(results) == 8
    assert all(result["reason"] and result["verdict"] is None and result["probabilities"] is None for result in results)


@pytest.mark.parametrize(
    ("name", "expected_label"),
    [("chest-covid", "covid"), ("chest-tumour.zip", "opacity"), ("nrrd-chest/ct-64.nrrd", "non-covid")],
)
def test_predict_labels_real_ct(real_data_directory, capsys, name, expected_label):
    (result,) = run_cli_json(capsys, "predict", real_data_directory / "dicom" / name)["results"]
    assert result["verdict"] == expected_label
    assert result["probabilities"]


@pytest.mark.parametrize(
    "name", ["head-tilted-uneven.zip", "sagittal-with-reference", "xray-monochrome1-inverse", "lut-patterns"]
)
def test_predict_rejects_real_non_chest_series(real_data_directory, capsys, name):
    results = run_cli_json(capsys, "predict", real_data_directory / "dicom" / name)["results"]
    assert {result["probabilities"] for result in results} == {None}


def test_predict_classifies_real_radiographs(real_data_directory, capsys):
    results = run_cli_json(capsys, "predict", real_data_directory / "dicom" / "xray-rsna")["results"]
    assert [result["model"] for result in results] == ["xray"] * 3
    assert all(result["verdict"] in ("normal", "opacity", None) for result in results)
    assert all(len(result["probabilities"]) == 3 for result in results)


@pytest.mark.parametrize(
    ("dataset", "model_name"), [("xray-lateral", "xray"), ("xray-other/covid", "ct-covid"), ("ct-lesions", "xray")]
)
def test_predict_rejects_wrong_view_or_modality(real_data_directory, capsys, dataset, model_name):
    results = run_cli_json(capsys, "predict", real_data_directory / dataset, "--each", "--model", model_name)["results"]
    assert len(results) > 20
    assert all(result["probabilities"] is None for result in results)


def test_model_at_chance_gives_only_probabilities(real_data_directory, capsys):
    (result,) = run_cli_json(
        capsys, "predict", real_data_directory / "ct-covid/covid/0067.jpg", "--model", "afexnet-ct-covid"
    )["results"]
    assert result["verdict"] is None
    assert "chance" in result["reason"]
    assert result["probabilities"]


def test_radiograph_lung_labels_match_reference_mask(real_data_directory, capsys, tmp_path):
    arguments = ("export", real_data_directory / "xray/covid/0002.jpg", "--what", "lungs", "--out", tmp_path)
    (written,) = run_cli_json(capsys, *arguments)["written"]
    labels = cv2.imread(written["path"], 0)
    reference = load(real_data_directory / "masks/xray/lungs/covid/0002.png")[0].pixels[0] > 0
    assert 2 * (reference & (labels > 0)).sum() / (reference.sum() + (labels > 0).sum()) > 0.93
    assert np.nonzero(labels == 1)[1].mean() < np.nonzero(labels == 2)[1].mean()
