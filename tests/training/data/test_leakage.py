import cv2
import pytest

from ctviewer.inference.model_import import import_model
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.repository import export_model

from factories import run_cli_expecting_error, run_cli_json


@pytest.fixture(scope="module")
def reencoded_dataset(baseline_dataset, tmp_path_factory):
    """The baseline dataset with new names, at three times the size, as JPEG."""
    root_directory = tmp_path_factory.mktemp("reencoded")
    for index, path in enumerate(sorted(baseline_dataset.rglob("*.png"))):
        directory = root_directory / path.parts[-3] / f"p{index // 3}"
        directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"{index}.jpg"), cv2.resize(cv2.imread(str(path)), None, fx=3, fy=3))
    return root_directory


@pytest.fixture
def imported_model(baseline_run, tmp_path):
    export_model(open_model(baseline_run.model_directory), tmp_path / "model.zip")
    return import_model(tmp_path / "model.zip")


def test_evaluate_excludes_reencoded_training_images(imported_model, reencoded_dataset, capsys):
    output = run_cli_json(capsys, "evaluate", imported_model.directory, reencoded_dataset)
    test_case_count = imported_model.card.classification.test_metrics.case_count
    assert output["cases"] == test_case_count
    assert output["seen_in_training"] == 96 - test_case_count


def test_warm_start_rejects_reencoded_training_images(
    imported_model, reencoded_dataset, small_model_options, tmp_path, capsys
):
    options = (*small_model_options, "--start", imported_model.directory, "--out", tmp_path / "model")
    assert "seen in training" in run_cli_expecting_error(capsys, "train", reencoded_dataset, *options)


def test_bundled_model_rejects_its_training_dataset(real_data_directory, capsys):
    assert "seen in training" in run_cli_expecting_error(
        capsys, "evaluate", "ct-covid", real_data_directory / "ct-lidc"
    )
