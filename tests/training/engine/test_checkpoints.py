import errno
from pathlib import Path

import pytest

from ctviewer.errors import CancelledError
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.engine import checkpoints
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.job import TrainingJob
from ctviewer.training.recipes.registry import apply_overrides, get_default_config
from ctviewer.training.run import train_model


def create_job(dataset_directory, output_directory):
    config = apply_overrides(get_default_config("afexnet"), {"size": 64, "epochs": 4, "batch": 8})
    return TrainingJob(DatasetConfig((str(dataset_directory),)), config, str(output_directory))


@pytest.fixture
def canceled_job(synthetic_dataset, tmp_path):
    """A job that was canceled after its first epoch."""

    def cancel_after_first_epoch(progress):
        if progress.history:
            raise CancelledError

    job = create_job(synthetic_dataset, tmp_path / "interrupted")
    with pytest.raises(CancelledError):
        train_model(job, ProgressMonitor(cancel_after_first_epoch))
    return job


def train_with_full_disk(job):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(OSError, match="No space"):
        monkeypatch.setattr(checkpoints, "write_bytes", raise_disk_full)
        train_model(job, ProgressMonitor())


def test_failed_run_leaves_no_model_directory(canceled_job):
    train_with_full_disk(canceled_job)
    assert not Path(canceled_job.output_directory).exists()


def test_resumed_run_reaches_weights_of_uninterrupted_run(canceled_job, synthetic_dataset, tmp_path, monkeypatch):
    train_model(create_job(synthetic_dataset, tmp_path / "uninterrupted"), ProgressMonitor())
    train_with_full_disk(canceled_job)
    saved_epochs = []
    original_write = checkpoints.CheckpointStore.save_state

    def record_epoch(self, stage_number, state):
        saved_epochs.append(len(state.history))
        original_write(self, stage_number, state)

    monkeypatch.setattr(checkpoints.CheckpointStore, "save_state", record_epoch)
    train_model(canceled_job, ProgressMonitor())
    assert saved_epochs == [2, 3, 4]
    assert (tmp_path / "interrupted" / WEIGHTS_FILENAME).read_bytes() == (
        tmp_path / "uninterrupted" / WEIGHTS_FILENAME
    ).read_bytes()
