import pytest

from ctviewer.inference.models.bundle import open_model

from factories import run_cli_expecting_error, run_cli_json, write_synthetic_dataset


@pytest.fixture(scope="module")
def site_dataset(tmp_path_factory):
    """60 new images, and table.csv with a row for each patient directory and one unmatched row."""
    directory = write_synthetic_dataset(tmp_path_factory.mktemp("site"), seed=1)
    lines = ["folder,label", "nobody,spot", *(f"{path.name},{path.parent.name}" for path in directory.glob("*/*"))]
    (directory / "table.csv").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def recalibrated_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("recalibrated") / "model"


@pytest.fixture(scope="module")
def refit_run(run_shared_command, baseline_run, site_dataset, recalibrated_directory):
    options = ("--labels", site_dataset / "table.csv", "--refit", recalibrated_directory)
    return run_shared_command("evaluate", baseline_run.model_directory, site_dataset, *options)


def test_evaluate_scores_every_new_case(refit_run):
    assert refit_run.output["cases"] == 60
    assert refit_run.output["seen_in_training"] == 0


def test_evaluate_counts_unmatched_row(refit_run):
    assert refit_run.output["left_out"] == 1


def test_evaluate_counts_uses_of_test_set(refit_run, run_shared_command, baseline_run, site_dataset):
    second_run = run_shared_command(
        "evaluate", baseline_run.model_directory, site_dataset, user_data_directory=refit_run.user_data_directory
    )
    assert [run.output["test_uses"] for run in (refit_run, second_run)] == [1, 2]


@pytest.mark.usefixtures("refit_run")
def test_refit_changes_calibration(baseline_run, recalibrated_directory):
    original = open_model(baseline_run.model_directory).card.classification
    assert open_model(recalibrated_directory).card.classification.site_calibration != original.site_calibration


@pytest.mark.usefixtures("refit_run")
def test_refit_stores_metrics_of_site_cases(recalibrated_directory):
    assert open_model(recalibrated_directory).card.classification.test_metrics.case_count == 60


@pytest.mark.usefixtures("refit_run")
def test_refit_marks_site_cases_as_training_data(recalibrated_directory, site_dataset, capsys):
    assert "seen in training" in run_cli_expecting_error(capsys, "evaluate", recalibrated_directory, site_dataset)


@pytest.mark.usefixtures("refit_run")
def test_refit_threshold_bounds_error_rate_on_new_cases(recalibrated_directory, tmp_path, capsys):
    output = run_cli_json(capsys, "evaluate", recalibrated_directory, write_synthetic_dataset(tmp_path, seed=2))
    assert output["wrong_when_answered"] <= 0.07


def test_refit_accepts_class_group_labels_for_radiograph_model(real_data_directory, tmp_path, capsys):
    lines = [
        line
        for line in (real_data_directory / "xray-other" / "labels.csv").read_text().splitlines()
        if ",covid," not in line
    ]
    (tmp_path / "table.csv").write_text("\n".join(lines[::2]))
    options = ("--labels", tmp_path / "table.csv", "--refit", tmp_path / "model")
    output = run_cli_json(capsys, "evaluate", "xray", real_data_directory / "xray-other", *options)
    assert 30 < output["seen_in_training"] < 100
    assert open_model(tmp_path / "model").card.classification.test_metrics.abnormal_auc > 0.8
