import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs
from safetensors.numpy import load_file

from ctviewer.analysis.nodules.detector_volume import resample_for_detector
from ctviewer.errors import InputError
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME, open_model
from ctviewer.inference.models.formatting import get_detection_metrics
from ctviewer.inference.models.repository import get_default_detector
from ctviewer.inference.models.tensors import select_weights
from ctviewer.records.store import RecordStore
from ctviewer.training import detector_run
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.nodule_labels import NoduleLabels
from ctviewer.training.detector_volumes import create_nodule_volume, prepare_volumes
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.engine.volume_loss import VolumeLoss
from ctviewer.training.evaluation.detection_report import DetectionReport
from ctviewer.training.evaluation.detection_scoring import ScanAnalyzer, get_threshold
from ctviewer.training.job import TrainingJob
from ctviewer.training.recipes.registry import NODULES_RECIPE, apply_overrides
from ctviewer.training.run import train_model

from factories import run_cli_expecting_error, run_cli_json
from nodule_scans import detect_balls, write_outlined_scans

NO_ROWS = np.zeros((0, 4))
NODULE = (24, 24, 24, 8)
DETECTION_ROWS = np.array([(24, 24, 24, 0.9, 8), (56, 24, 24, 0.6, 8), (52, 52, 24, 0.7, 8)])


@dataclass(frozen=True)
class Run:
    report: DetectionReport
    user_data_directory: Path
    data_directory: Path
    test_directory: Path


def shorten_training(monkeypatch, validation_losses):
    """Replace the pipeline, tracing and the validation losses, of which the first is that of the initial weights."""
    losses = iter(validation_losses)
    monkeypatch.setattr(ScanAnalyzer, "analyze_scan", detect_balls)
    monkeypatch.setattr(VolumeLoss, "compute_validation_metrics", lambda *_: (next(losses), 0.5))
    monkeypatch.setattr(detector_run, "trace_model", lambda model: False)
    monkeypatch.setattr(detector_run, "MIN_EPOCH_SAMPLE_COUNT", 2)


def create_job(data_directory, output_directory, test_directory=None, epoch_count=1):
    return TrainingJob(
        DatasetConfig((str(data_directory),), test_directory=test_directory and str(test_directory)),
        structs.replace(NODULES_RECIPE.defaults, image_size=24, epoch_count=epoch_count, learning_rate=1e-3),
        str(output_directory),
        use_bundled_model=True,
    )


def read_weights(model_directory):
    return select_weights(load_file(Path(model_directory) / WEIGHTS_FILENAME))


def list_changed_weights(model_directory):
    initial_weights = read_weights(get_default_detector().directory)
    return [name for name, values in read_weights(model_directory).items() if (values != initial_weights[name]).any()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    data_directory = write_outlined_scans(directory / "data", 4)
    test_directory = write_outlined_scans(directory / "held-out", 2, first_seed=4)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CTVIEWER_HOME", str(directory))
        shorten_training(monkeypatch, [1.0, 0.5])
        with RecordStore(directory) as records:
            job = create_job(data_directory, directory / "tuned", test_directory)
            report = train_model(job, ProgressMonitor(), runs=records.runs)
    return Run(report, directory, data_directory, test_directory)


@pytest.fixture(scope="module")
def grid(run):
    dataset = DatasetConfig((str(run.test_directory),)).find_images()
    return resample_for_detector(dataset.unlabeled_sources[0].read_series())


def test_training_freezes_batch_norm_statistics(run):
    changed_names = list_changed_weights(run.report.model_directory)
    assert "head.weight" in changed_names
    assert not [name for name in changed_names if "running_" in name]


def test_training_keeps_initial_weights_unless_validation_loss_falls(run, tmp_path, monkeypatch):
    shorten_training(monkeypatch, [1.0, 1.1])
    report = train_model(create_job(run.data_directory, tmp_path / "model", run.test_directory), ProgressMonitor())
    assert not list_changed_weights(report.model_directory)
    assert any("initial weights were kept" in note for note in report.card.training.notes)


def test_training_resumes_after_cancellation(run, tmp_path, monkeypatch):
    def cancel_after_first_epoch(progress):
        if progress.history:
            raise KeyboardInterrupt

    shorten_training(monkeypatch, [1.0, 0.9, 1.0, 0.8])
    job = create_job(run.data_directory, tmp_path / "model", run.test_directory, epoch_count=2)
    with pytest.raises(KeyboardInterrupt):
        train_model(job, ProgressMonitor(cancel_after_first_epoch))
    histories = []
    train_model(job, ProgressMonitor(lambda progress: histories.append(progress.history)))
    assert [epoch.validation_loss for epoch in max(histories, key=len)] == [0.9, 0.8]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_threshold_admits_one_false_positive_per_validation_scan(run):
    assert get_threshold(open_model(Path(run.report.model_directory))) == pytest.approx(0.5, abs=0.03)


def test_card_stores_test_metrics(run):
    (metrics,) = get_detection_metrics(open_model(Path(run.report.model_directory)).card)
    assert (metrics.patient_count, metrics.nodule_count, metrics.cpm.value) == (2, 4, 1)


def test_model_contains_no_patient_name(run):
    assert not [path for path in Path(run.report.model_directory).iterdir() if b"Doe-" in path.read_bytes()]


def test_report_says_when_model_is_not_better(run):
    assert run.report.conclusion.startswith("The model tuned has not been shown to be better than the model nodules")


def test_stored_run_lists_patients_beside_baseline(run, capsys, monkeypatch):
    monkeypatch.setenv("CTVIEWER_HOME", str(run.user_data_directory))
    output = run_cli_json(capsys, "runs", 1)
    assert (output["baseline"]["name"], output["better"]) == ("nodules", False)
    assert [(row["sources"], row["nodules"], row["found"]) for row in output["by_patient"]] == [
        (["Doe-4/ct.nii"], 2, 2),
        (["Doe-5/ct.nii"], 2, 2),
    ]


def test_stored_run_keeps_names_out_of_its_results(run):
    with RecordStore(run.user_data_directory) as records:
        results, case_references = records.runs.read_run(1)
    assert b"Doe-" not in results
    assert len(case_references) == 2


def test_evaluate_repeats_froc_of_training(run, capsys, monkeypatch):
    monkeypatch.setattr(ScanAnalyzer, "analyze_scan", detect_balls)
    output = run_cli_json(capsys, "evaluate", run.report.model_directory, run.test_directory)
    metrics = run.report.detector.metrics
    assert output["cpm"] == {"value": metrics.cpm.value, "interval": list(metrics.cpm.interval)}
    assert output["false_positives_per_scan"]["value"] == metrics.false_positives_per_scan.value


def test_evaluate_rejects_training_scans(run, capsys):
    assert "seen in training" in run_cli_expecting_error(
        capsys, "evaluate", run.report.model_directory, run.data_directory
    )


def test_compare_rejects_detector_with_classifier(run, capsys):
    assert "only one is a detector" in run_cli_expecting_error(
        capsys, "compare", "nodules", "ct-covid", run.data_directory
    )


@pytest.mark.parametrize("setting", [{"folds": 3}, {"split": "image"}, {"sensitivity": 0.9}, {"size": 68}])
def test_recipe_rejects_unsupported_setting(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))}="):
        apply_overrides(NODULES_RECIPE.defaults, setting)


def test_volumes_ignore_undecided_detections(grid):
    labels = NoduleLabels(np.array([NODULE]), NO_ROWS, np.array([(56, 24, 24, 8)]), is_outlined=False)
    volume = create_nodule_volume(grid, labels, DETECTION_ROWS)
    assert grid.to_patient_coordinates(volume.ignored[:, :3]) == pytest.approx(DETECTION_ROWS[2:, :3])
    assert grid.to_patient_coordinates(volume.hard_negatives[:, :3]) == pytest.approx(DETECTION_ROWS[1:2, :3])


def test_volumes_mine_false_positives_of_outlined_scans(grid):
    labels = NoduleLabels(np.array([NODULE]), NO_ROWS, NO_ROWS, is_outlined=True)
    volume = create_nodule_volume(grid, labels, DETECTION_ROWS)
    assert not len(volume.ignored)
    assert grid.to_patient_coordinates(volume.hard_negatives[:, :3]) == pytest.approx(DETECTION_ROWS[1:, :3])


def test_volumes_ignore_masses(grid):
    labels = NoduleLabels(np.array([(40, 40, 24, 36)]), NO_ROWS, NO_ROWS, is_outlined=True)
    volume = create_nodule_volume(grid, labels, np.zeros((0, 5)))
    assert (len(volume.nodules), len(volume.ignored)) == (0, 1)


def test_prepared_volumes_are_mapped_from_file(run, grid, monkeypatch):
    monkeypatch.setattr(ScanAnalyzer, "analyze_scan", detect_balls)
    cases = DatasetConfig((str(run.test_directory),), has_nodule_labels=True).load_dataset().cases
    with tempfile.TemporaryFile() as file:
        _, volume = prepare_volumes(cases[::-1], get_default_detector(), file, lambda *_: None)
        assert np.array_equal(volume.values, grid.values)
        file.seek(-1, 2)
        file.write(b"\xff")
        file.flush()
        assert volume.values[-1, -1, -1] == 255
