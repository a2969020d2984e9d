"""Runs the training loop on a list of 3-D samples, each of which is cropped and augmented when it is drawn."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ctviewer.training.engine.augmentation import AugmentationConfig
from ctviewer.training.engine.loop import BagDataset, LossFunction, ProgressCallback, TrainingState, fit_network
from ctviewer.training.engine.schedule import EpochMetrics, Schedule
from ctviewer.training.engine.volume_augmentation import create_generator

_VALIDATION_BATCH_SIZE = 8


class VolumeSampler:
    """The samples of one split, and their loss."""

    def __len__(self) -> int:
        raise NotImplementedError

    def evaluate_batch(
        self, network: nn.Module, indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the accuracy of `network` on the samples `indices`. It augments in training mode only."""
        raise NotImplementedError


class VolumeLoss(LossFunction):
    """The loss of two samplers, for datasets from `create_index_dataset`.

    With `freeze_batch_norm`, batch normalization uses its stored statistics, and does not update them.
    """

    def __init__(
        self, training_sampler: VolumeSampler, validation_sampler: VolumeSampler, freeze_batch_norm: bool = False
    ) -> None:
        self._freeze_batch_norm = freeze_batch_norm
        self._training_sampler = training_sampler
        self._validation_sampler = validation_sampler

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        for module in network.modules() if self._freeze_batch_norm else ():
            if isinstance(module, nn.BatchNorm3d):
                module.eval()
        return self._training_sampler.evaluate_batch(network, bag_indices, create_generator())[0]

    @torch.no_grad()
    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback
    ) -> tuple[float, float]:
        rng = np.random.default_rng(0)
        sample_count = len(self._validation_sampler)
        batches = np.array_split(np.arange(sample_count), -(-sample_count // _VALIDATION_BATCH_SIZE))
        metrics = []
        for index, indices in enumerate(batches):
            on_progress(index / len(batches))
            metrics.append(torch.stack(self._validation_sampler.evaluate_batch(network.eval(), indices, rng)))
        loss, accuracy = torch.stack(metrics).mean(0).tolist()
        return loss, accuracy


def create_index_dataset(sample_count: int) -> BagDataset:
    """Return a dataset whose bags are the indices of a sampler with `sample_count` samples."""
    indices = np.arange(sample_count)
    return BagDataset(indices[:, None], list(indices[:, None]), np.zeros(sample_count, int), 1)


def fit_volume_network(
    network: nn.Module,
    training_sampler: VolumeSampler,
    validation_sampler: VolumeSampler,
    schedule: Schedule,
    state: TrainingState | None = None,
    on_epoch: Callable[[TrainingState], None] = lambda state: None,
    on_progress: ProgressCallback = lambda fraction: None,
) -> list[EpochMetrics]:
    """Call `fit_network` for two non-empty samplers. An epoch draws each training sample once."""
    nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)
    return fit_network(
        network,
        create_index_dataset(len(training_sampler)),
        create_index_dataset(len(validation_sampler)),
        schedule,
        state,
        on_epoch,
        on_progress,
        VolumeLoss(training_sampler, validation_sampler),
    )
