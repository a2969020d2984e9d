"""A complete run of the recipe `nodules`, from scans with nodule labels to a tested detector."""

import datetime
import hashlib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from ctviewer.errors import InputError
from ctviewer.inference.backends.onnx_export import trace_model
from ctviewer.inference.backends.weights import load_network, save_model
from ctviewer.inference.models.bundle import ModelBundle, open_model, write_card
from ctviewer.inference.models.card import ModelCard, TrainingMetadata
from ctviewer.inference.models.repository import get_default_detector
from ctviewer.networks.network import Network
from ctviewer.networks.volume_unet import VolumeUNet
from ctviewer.storage import create_atomically
from ctviewer.training.card_builder import get_stored_settings
from ctviewer.training.data.case import Case
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.leakage import add_training_signatures, read_training_signatures
from ctviewer.training.data.nodule_splits import count_nodules, plan_nodule_splits
from ctviewer.training.data.split_planning import find_training_overlap
from ctviewer.training.data.splits import SPLIT_NAMES, TEST, TRAIN, VALIDATION
from ctviewer.training.data.validation import DatasetSummary
from ctviewer.training.detector_bias import restore_nodule_logits
from ctviewer.training.detector_volumes import prepare_volumes
from ctviewer.training.engine.checkpoints import CheckpointStore
from ctviewer.training.engine.nodule_loss import DetectionSampler
from ctviewer.training.engine.nodule_samples import NoduleVolume
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.engine.volume_loss import VolumeLoss, create_index_dataset
from ctviewer.training.evaluation.detection_report import DetectionReport
from ctviewer.training.evaluation.detection_scoring import (
    create_detection_report,
    get_threshold,
    replace_detection_config,
    score_scans,
)
from ctviewer.training.evaluation.froc import find_threshold
from ctviewer.training.evaluation.runner import MessageCallback, collect_test_signatures, run_validation_stage
from ctviewer.training.job import TrainingJob
from ctviewer.training.prepared_run import write_split_csv
from ctviewer.training.recipes.nodules import MIN_EPOCH_SAMPLE_COUNT
from ctviewer.training.recipes.registry import NODULES_RECIPE
from ctviewer.training.trainer import Trainer

_FALSE_POSITIVES_PER_SCAN = 1
_MIN_RELIABLE_SCAN_COUNT = 10
_MIN_VALIDATION_SAMPLE_COUNT = 24
_PREPARATION_WEIGHT = 1.0
_TRAINING_WEIGHT = 1.5
_THRESHOLD_WEIGHT = 0.3
_TEST_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class _SplitScans:
    """The scans of a run, with the patient and the split of each."""

    summary: DatasetSummary
    group_ids: np.ndarray
    split_indices: np.ndarray
    split_description: str
    training_overlap_count: int

    def select_cases(self, split_index: int) -> tuple[list[Case], np.ndarray]:
        """Return the cases of the split `split_index`, and their group IDs."""
        case_indices = np.flatnonzero(self.split_indices == split_index)
        return [self.summary.cases[index] for index in case_indices], self.group_ids[case_indices]


def train_detector(job: TrainingJob, monitor: ProgressMonitor, on_message: MessageCallback) -> DetectionReport:
    """Fine-tune the initial detector of `job`, and test both on the same scans."""
    initial_model = _open_initial_model(job)
    scans = _load_scans(job, initial_model, monitor, on_message)
    output_directory = Path(job.output_directory).absolute()
    checkpoints = CheckpointStore(job.checkpoint_directory, _compute_fingerprint(job, initial_model, scans))
    trainer = Trainer(job.training_config, monitor, checkpoints, {})
    monitor.set_total_weight(_PREPARATION_WEIGHT + _TRAINING_WEIGHT + _THRESHOLD_WEIGHT + _TEST_WEIGHT)
    with create_atomically(output_directory) as model_directory:
        network = _train_network(trainer, initial_model, scans, output_directory.parent, on_message)
        monitor.begin_stage("Preparing the model for reading")
        card = save_model(model_directory, _create_card(job, initial_model, scans), network)
        model = ModelBundle(model_directory, card)
        trace_model(model)
        is_development = np.isin(scans.split_indices, (TRAIN, VALIDATION))
        signatures = [scans.summary.case_statistics[index].signatures for index in np.flatnonzero(is_development)]
        add_training_signatures(model_directory, [*signatures, read_training_signatures(initial_model.directory)])
        model = _fit_threshold(trainer, model, initial_model, scans)

        monitor.begin_stage("Testing both detectors", _TEST_WEIGHT)
        models = (model, initial_model)
        test_cases, group_ids = scans.select_cases(TEST)
        scored_scans = score_scans(models, initial_model, test_cases, group_ids, monitor.report_item_count)
        names = (output_directory.name, initial_model.name)
        report = create_detection_report(models, names, scored_scans, len(test_cases))
        card = replace_detection_config(model, test_metrics=(report.detector.metrics,)).card
        card = card.with_training(notes=(*card.training.notes, *trainer.notes, *report.label_notes))
        write_card(model_directory, card)
    checkpoints.delete_all()
    return structs.replace(
        report,
        card=card,
        exclusions=scans.summary.exclusions,
        training_overlap_count=scans.training_overlap_count,
        model_directory=str(output_directory),
        signatures=collect_test_signatures(scans.summary, scans.split_indices == TEST),
    )


def _open_initial_model(job: TrainingJob) -> ModelBundle:
    if not (job.initial_model_directory or job.use_bundled_model):
        raise InputError(f"The recipe {NODULES_RECIPE.name} only fine-tunes a detector, so it needs an initial model.")
    model = open_model(Path(job.initial_model_directory)) if job.initial_model_directory else get_default_detector()
    if not NODULES_RECIPE.can_start_from(model.card, job.training_config):
        raise InputError(f"The model {model.name} is not a nodule detector, so this recipe cannot start from it.")
    return model


def _load_scans(
    job: TrainingJob, initial_model: ModelBundle, monitor: ProgressMonitor, on_message: MessageCallback
) -> _SplitScans:
    monitor.begin_stage("Finding the scans and their nodules")
    dataset = job.dataset_config.with_nodule_labels().load_dataset(progress=monitor.report_item_count)
    summary = run_validation_stage(dataset, monitor, on_message)
    grouping = find_groups(summary)
    overlap_mask = find_training_overlap(initial_model, summary, grouping)
    plan = plan_nodule_splits(summary, grouping, job.training_config, overlap_mask)
    if job.split_csv_path:
        write_split_csv(Path(job.split_csv_path), summary, plan.folds[0])
    return _SplitScans(summary, grouping.group_ids, plan.folds[0], plan.description, int(overlap_mask.sum()))


def _compute_fingerprint(job: TrainingJob, initial_model: ModelBundle, scans: _SplitScans) -> str:
    """Return a hash of everything that determines the trained weights. It identifies the run's checkpoints."""
    digest = hashlib.sha256(f"{job.training_config.to_dict()} {initial_model.digest}".encode())
    digest.update(scans.split_indices.tobytes())
    for case, statistics in zip(scans.summary.cases, scans.summary.case_statistics, strict=True):
        labels = case.get_nodule_labels()
        digest.update(statistics.digest + labels.nodules.tobytes() + b"/" + labels.dismissed.tobytes())
    return digest.hexdigest()[:16]


def _create_card(job: TrainingJob, initial_model: ModelBundle, scans: _SplitScans) -> ModelCard:
    training = TrainingMetadata(
        recipe=NODULES_RECIPE.name,
        settings=get_stored_settings(job.training_config),
        split=scans.split_description,
        counts={"scans": len(scans.summary.cases), "nodules": int(count_nodules(scans.summary).sum())},
        date=datetime.date.today().isoformat(),
        license=initial_model.card.training.license,
    )
    return structs.replace(
        replace_detection_config(initial_model, test_metrics=()).card,
        title="Fine-tuned nodule detector",
        training=training,
        untested_populations="other hospitals' scans",
    )


def _create_sampler(
    volumes: Sequence[NoduleVolume], split_index: int, crop_size: int, min_sample_count: int
) -> DetectionSampler:
    """Return a sampler that repeats the nodules of `volumes` until it has `min_sample_count` samples."""
    nodule_count = len(DetectionSampler(volumes)) if volumes else 0
    if not nodule_count:
        raise InputError(
            f"The {SPLIT_NAMES[split_index]} split has no nodule inside the lungs of a scan that the detector accepts."
        )
    repeat_count = math.ceil(min_sample_count / nodule_count)
    return DetectionSampler([replace(volume, repeat_count=repeat_count) for volume in volumes], crop_size)


def _train_network(
    trainer: Trainer, initial_model: ModelBundle, scans: _SplitScans, cache_directory: Path, on_message: MessageCallback
) -> Network:
    trainer.monitor.begin_stage("Preparing the scans", _PREPARATION_WEIGHT)
    training_cases = scans.select_cases(TRAIN)[0]
    cases = training_cases + scans.select_cases(VALIDATION)[0]
    # The operating system deletes this file even after a crash. The default directory may be held in memory.
    with tempfile.TemporaryFile(dir=cache_directory) as file:
        volumes = prepare_volumes(cases, initial_model, file, trainer.monitor.report_item_count)
        if rejected_count := volumes.count(None):
            on_message(
                f"The detector does not accept {rejected_count:,} scans, which were left out. "
                "It needs a chest CT in which the lungs can be segmented."
            )
        training_volumes = list(filter(None, volumes[: len(training_cases)]))
        validation_volumes = list(filter(None, volumes[len(training_cases) :]))
        return fine_tune_network(trainer, initial_model, training_volumes, validation_volumes)


def fine_tune_network(
    trainer: Trainer,
    initial_model: ModelBundle,
    training_volumes: Sequence[NoduleVolume],
    validation_volumes: Sequence[NoduleVolume],
) -> Network:
    """Return the fine-tuned network, or that of `initial_model` if its validation loss is no higher."""
    config = trainer.config
    training_sampler = _create_sampler(training_volumes, TRAIN, config.image_size, MIN_EPOCH_SAMPLE_COUNT)
    validation_sampler = _create_sampler(
        validation_volumes, VALIDATION, config.image_size, _MIN_VALIDATION_SAMPLE_COUNT
    )
    loss_function = VolumeLoss(training_sampler, validation_sampler, freeze_batch_norm=True)
    training_set = create_index_dataset(len(training_sampler))
    validation_set = create_index_dataset(len(validation_sampler))
    initial_network = load_network(initial_model)
    trainer.monitor.begin_stage("Validating the initial detector")
    initial_loss, _ = loss_function.compute_validation_metrics(
        initial_network, validation_set, trainer.monitor.report_progress
    )
    network = load_network(initial_model).requires_grad_()
    torch.nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)
    history = trainer.run_stage(
        "Training", _TRAINING_WEIGHT, network, training_set, validation_set, config.schedule, loss_function
    )
    selectable_epochs = history if config.early_stopping_patience else history[-1:]
    if min(epoch.validation_loss for epoch in selectable_epochs) < initial_loss:
        assert isinstance(network, VolumeUNet) and isinstance(initial_network, VolumeUNet)
        restore_nodule_logits(network, initial_network, validation_volumes)
        return network
    trainer.notes.append("Training did not lower the validation loss, so the initial weights were kept.")
    return initial_network


def _fit_threshold(trainer: Trainer, model: ModelBundle, initial_model: ModelBundle, scans: _SplitScans) -> ModelBundle:
    """Return `model` with the threshold for `_FALSE_POSITIVES_PER_SCAN` on the validation split."""
    trainer.monitor.begin_stage("Setting the threshold", _THRESHOLD_WEIGHT)
    scored_scans = score_scans(
        [model], initial_model, *scans.select_cases(VALIDATION), trainer.monitor.report_item_count
    )
    threshold = find_threshold([scan.scores[0] for scan in scored_scans], _FALSE_POSITIVES_PER_SCAN)
    if threshold > 1:
        trainer.notes.append("The validation scans gave no threshold, so that of the initial model was kept.")
        threshold = get_threshold(initial_model)
    elif len(scored_scans) < _MIN_RELIABLE_SCAN_COUNT:
        trainer.notes.append(
            f"Its threshold was set on few validation scans ({len(scored_scans)}), "
            "so it may give far more or fewer than one false positive a scan."
        )
    return replace_detection_config(model, probability_threshold=threshold)
