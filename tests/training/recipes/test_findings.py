import shutil

import cv2
import numpy as np
import pytest

from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.tensors import TRAINING_SIGNATURES_TENSOR, update_tensors
from ctviewer.training.data.leakage import EMPTY_SIGNATURES

from factories import create_synthetic_image, run_cli_expecting_error, run_cli_json


def write_marked_image(path, rng, finding_names):
    """Write an image with a "Spot" at the upper left and a "Bar" at the lower right, as `finding_names` lists."""
    image = create_synthetic_image(rng, "Spot" in finding_names)
    if "Bar" in finding_names:
        image[44:50, 30:60] = 0
    cv2.imwrite(str(path), image)
    return path


@pytest.fixture(scope="module")
def multilabel_dataset(tmp_path_factory):
    """200 images with a label table in the NIH layout, which marks 10 of the bars as unknown."""
    directory = tmp_path_factory.mktemp("multilabel")
    rng = np.random.default_rng(0)
    lines = ["Image Index,Finding Labels,Patient ID"]
    for index in range(200):
        finding_names = [["Spot"], ["Bar"], ["Spot", "Bar"], []][index % 4]
        write_marked_image(directory / f"{index}.png", rng, finding_names)
        label = "Spot|Bar?" if index % 20 == 2 else "|".join(finding_names) or "No Finding"
        lines.append(f"{index}.png,{label},{index}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def model_directory(run_shared_command, multilabel_dataset, backbone_directory, tmp_path_factory):
    options = ("--set=size=64", "--set=batch=8", "--set=augmentation=none", "--epochs=6")
    paths = ("--out", tmp_path_factory.mktemp("findings") / "model", "--backbones", backbone_directory)
    return run_shared_command("train", multilabel_dataset, *options, *paths, export_onnx=True).model_directory


@pytest.fixture
def card(model_directory):
    return open_model(model_directory).card


def test_multilabel_table_selects_findings_recipe(card):
    assert card.training.recipe == "findings"


def test_findings_recipe_uses_negative_label_of_table(card):
    assert card.classification.negative_class == "No Finding"


def test_findings_recipe_learns_each_finding(card):
    assert [finding.name for finding in card.reported_findings] == ["Bar", "Spot"]
    assert all(finding.test_metrics.auc > 0.9 for finding in card.findings)


def test_findings_recipe_counts_only_known_positives(card):
    assert card.training.counts["Spot"] == 100
    assert card.training.counts["Bar"] == 90


@pytest.mark.parametrize("finding_names", [["Bar", "Spot"], ["Bar"]], ids="+".join)
def test_predict_gives_each_finding_its_status(model_directory, tmp_path, capsys, finding_names):
    path = write_marked_image(tmp_path / "image.png", np.random.default_rng(1), finding_names)
    (result,) = run_cli_json(capsys, "predict", path, "--model", model_directory)["results"]
    assert list(result["findings"]) == ["Bar", "Spot"]
    assert [name for name, finding in result["findings"].items() if finding["call"] == "present"] == finding_names


@pytest.mark.parametrize(("finding_name", "expected_range"), [("spot", range(32)), ("bar", range(33, 64))])
def test_heatmap_peaks_at_its_finding(model_directory, tmp_path, capsys, finding_name, expected_range):
    path = write_marked_image(tmp_path / "image.png", np.random.default_rng(1), ["Spot", "Bar"])
    options = ("--model", model_directory, "--what=heatmap", "--class", finding_name, "--out", tmp_path / "heatmap")
    heatmap = cv2.imread(run_cli_json(capsys, "export", path, *options)["written"][0]["path"], cv2.IMREAD_UNCHANGED)
    row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
    assert row in expected_range
    assert column in expected_range


def test_evaluate_excludes_unknown_labels_per_finding(model_directory, multilabel_dataset, tmp_path, capsys):
    model_copy = shutil.copytree(model_directory, tmp_path / "without-signatures")
    update_tensors(model_copy, {TRAINING_SIGNATURES_TENSOR: EMPTY_SIGNATURES})
    findings = run_cli_json(capsys, "evaluate", model_copy, multilabel_dataset)["findings"]
    counts = {name: (sum(metrics["with_it"]), sum(metrics["without_it"])) for name, metrics in findings.items()}
    assert counts == {"Bar": (90, 100), "Spot": (100, 100)}


def test_single_label_recipe_rejects_multilabel_table(multilabel_dataset, tmp_path, capsys):
    message = run_cli_expecting_error(
        capsys, "train", multilabel_dataset, "--recipe=cov2net", "--out", tmp_path / "model"
    )
    assert "need the recipe findings" in message
