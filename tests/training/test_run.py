import cv2
import numpy as np
import pytest

from ctviewer.inference.models.bundle import open_model

from factories import create_synthetic_image, run_cli_expecting_error, run_cli_json, write_synthetic_dataset


@pytest.fixture(scope="module")
def random_label_arguments(tmp_path_factory):
    """The arguments to train on 100 patients with 6 similar images each, whose labels are independent of the images."""
    root_directory = tmp_path_factory.mktemp("random-labels")
    rng = np.random.default_rng(0)
    for patient_index in range(100):
        pattern = cv2.resize(rng.uniform(0, 255, (5, 5)), (64, 64))
        directory = root_directory / "ab"[patient_index % 2] / str(patient_index)
        directory.mkdir(parents=True)
        for image_index in range(6):
            image = (pattern + rng.normal(0, 8, pattern.shape)).clip(0, 255).astype(np.uint8)
            cv2.imwrite(str(directory / f"{image_index}.png"), image)
    return "train", root_directory, "--recipe=cov2net", "--epochs=8", "--set=size=64", "--set=augmentation=none"


@pytest.fixture(scope="module")
def image_split_run(run_shared_command, random_label_arguments, tmp_path_factory):
    return run_shared_command(
        *random_label_arguments, "--split=image", "--out", tmp_path_factory.mktemp("run") / "model"
    )


@pytest.fixture(scope="module")
def noise_dataset(tmp_path_factory):
    root_directory = tmp_path_factory.mktemp("noise")
    for index in range(80):
        directory = root_directory / ("normal", "spot")[index % 2] / str(index)
        directory.mkdir(parents=True)
        cv2.imwrite(str(directory / "0.png"), create_synthetic_image(np.random.default_rng(index), False))
    return root_directory


@pytest.fixture(scope="module")
def chance_level_run(run_shared_command, noise_dataset, small_model_options, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("run") / "model"
    return run_shared_command("train", noise_dataset, *small_model_options, "--out", model_directory)


@pytest.fixture(scope="module")
def warm_start_run(run_shared_command, baseline_run, small_model_options, tmp_path_factory):
    """A run from the baseline model on new images, with a learning rate that leaves the weights almost unchanged."""
    directory = tmp_path_factory.mktemp("warm-start")
    options = (*small_model_options, "--epochs=1", "--set=learning_rate=1e-9", "--start", baseline_run.model_directory)
    return run_shared_command(
        "train", write_synthetic_dataset(directory / "dataset", seed=1), *options, "--out", directory / "model"
    )


def test_group_split_scores_at_chance_on_random_labels(random_label_arguments, tmp_path, capsys):
    metrics = run_cli_json(capsys, *random_label_arguments, "--folds=3", "--out", tmp_path / "model")["test"]
    assert metrics["cases"] == 600
    assert abs(metrics["accuracy"] - 0.5) < 0.13


def test_image_split_leaks_random_labels(image_split_run):
    assert image_split_run.output["test"]["accuracy"] > 0.9


def test_image_split_is_recorded_in_card(image_split_run):
    assert open_model(image_split_run.model_directory).card.training.split.startswith("By image")


def test_chance_level_model_has_zero_coverage(chance_level_run):
    assert not chance_level_run.output["test"]["gives_verdicts"]
    assert chance_level_run.output["test"]["answered"] == 0


def test_chance_level_model_predicts_no_label(chance_level_run, noise_dataset, capsys):
    output = run_cli_json(
        capsys, "predict", noise_dataset / "spot", "--each", "--model", chance_level_run.model_directory
    )
    results = [result for result in output["results"] if result["probabilities"]]
    assert {(result["verdict"], "chance" in result["reason"]) for result in results} == {(None, True)}


def test_evaluate_reproduces_test_metrics_of_train(baseline_run, baseline_dataset, read_csv_rows, tmp_path, capsys):
    rows = read_csv_rows(baseline_run.model_directory.parent / "split.csv")
    lines = [f"{row['file']},{row['file'].split('/')[0].upper()}" for row in rows if row["part"] == "test"]
    table_path = tmp_path / "table.csv"
    table_path.write_text("\n".join(["file,label", *lines]))
    output = run_cli_json(capsys, "evaluate", baseline_run.model_directory, baseline_dataset, "--labels", table_path)
    assert output["confusion"] == baseline_run.output["test"]["confusion"]


def test_warm_start_inherits_weights(warm_start_run):
    assert warm_start_run.output["test"]["auc"] == 1


def test_warm_start_inherits_training_signatures(warm_start_run, baseline_run, baseline_dataset, capsys):
    output = run_cli_json(capsys, "evaluate", warm_start_run.model_directory, baseline_dataset)
    assert output["cases"] == baseline_run.output["test"]["cases"]


def test_train_rejects_non_empty_output_directory(synthetic_dataset, tmp_path, capsys):
    (tmp_path / "content").mkdir()
    assert "already exists" in run_cli_expecting_error(
        capsys, "train", synthetic_dataset, "--recipe=cov2net", "--out", tmp_path
    )


def test_train_downloads_no_backbone_without_permission(synthetic_dataset, tmp_path, capsys):
    options = ("--recipe=finetune", "--set=backbones=resnet101", "--out", tmp_path / "model")
    assert "add --download" in run_cli_expecting_error(capsys, "train", synthetic_dataset, *options)


def test_train_rejects_zero_epochs(synthetic_dataset, tmp_path, capsys):
    assert "epochs" in run_cli_expecting_error(
        capsys, "train", synthetic_dataset, "--epochs=0", "--out", tmp_path / "model"
    )


def test_train_rejects_unlabeled_directory(synthetic_dataset, tmp_path, capsys):
    directory = next(synthetic_dataset.glob("spot/*"))
    assert "have no labels yet" in run_cli_expecting_error(
        capsys, "train", directory, "--recipe=cov2net", "--out", tmp_path / "model"
    )


def test_evaluate_rejects_unknown_class(synthetic_dataset, capsys):
    assert "no class spot" in run_cli_expecting_error(capsys, "evaluate", "xray", synthetic_dataset)
