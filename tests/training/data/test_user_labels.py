import shutil

import cv2
import pytest

from ctviewer.inference.models.bundle import WEIGHTS_FILENAME
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.identity import identify_series
from ctviewer.records.labels import Label
from ctviewer.records.store import RecordStore

from factories import run_cli_json


@pytest.fixture
def dataset_copy(baseline_dataset, tmp_path):
    return shutil.copytree(baseline_dataset, tmp_path / "dataset")


@pytest.fixture
def relabel_spot_image(dataset_copy, user_data_directory):
    """Label one image of the class "spot" as the viewer does, and return its path."""

    def relabel_image(label, project=""):
        path = min(dataset_copy.glob("spot/*/0.png"))
        (source,) = scan_paths([path]).sources
        with RecordStore(user_data_directory) as records:
            records.labels.project = project
            records.labels.set_label(identify_series(source, source.read_series()), Label(label))
        return path

    return relabel_image


@pytest.mark.parametrize(
    ("label", "project", "expected_label"),
    [("Normal", "", "normal"), ("teaching case", "", "spot"), ("normal", "another project", "spot")],
    ids=["class", "unrelated-label", "different-project"],
)
def test_user_label_overrides_directory_only_for_class_in_project(
    dataset_copy, relabel_spot_image, capsys, label, project, expected_label
):
    path = relabel_spot_image(label, project)
    labels = {
        case["source"]: case["labels"] for case in run_cli_json(capsys, "train", dataset_copy, "--check")["cases"]
    }
    assert labels[str(path)] == [expected_label]


def test_user_label_changes_trained_weights(
    dataset_copy, relabel_spot_image, baseline_run, small_model_options, tmp_path, capsys
):
    relabel_spot_image("Normal")
    run_cli_json(capsys, "train", dataset_copy, *small_model_options, "--out", tmp_path / "model")
    assert (tmp_path / "model" / WEIGHTS_FILENAME).read_bytes() != (
        baseline_run.model_directory / WEIGHTS_FILENAME
    ).read_bytes()


def test_review_lists_unlabeled_case_before_contradicted_label(dataset_copy, relabel_spot_image, baseline_run, capsys):
    relabeled_path = relabel_spot_image("Normal")
    normal_path = next(dataset_copy.glob("normal/*/0.png"))
    blended = cv2.imread(str(relabeled_path)) // 2 + cv2.imread(str(normal_path)) // 2
    cv2.imwrite(str(dataset_copy / "faint.png"), blended)
    first, second, *_ = run_cli_json(capsys, "review", baseline_run.model_directory, dataset_copy)["cases"]
    assert first["label"] is None
    assert relabeled_path.match(second["source"])
    assert second["priority"] > 0.5
