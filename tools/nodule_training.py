"""The training stages of the nodule networks. They need only PyTorch, NumPy and SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

from nodule_training_sets import create_detection_set, create_mass_set, create_segmentation_set
from simulated_lesions import HostScan
from torch import nn

from ctviewer.training.engine.lesion_loss import LesionSampler
from ctviewer.training.engine.loop import TrainingState
from ctviewer.training.engine.nodule_loss import DetectionSampler, mine_hard_negatives
from ctviewer.training.engine.nodule_samples import LesionPatch, NoduleVolume
from ctviewer.training.engine.schedule import Schedule
from ctviewer.training.engine.volume_loss import fit_volume_network

_MASS_COPY_COUNT = 14
_MASS_CROP_SIZE = 32
_SYNTHETIC_PATCH_COUNT = 1200


@dataclass(frozen=True)
class NoduleTrainingData[Sample: (NoduleVolume, LesionPatch)]:
    """The real training and validation samples of one network, and the scans that receive synthetic lesions."""

    samples: list[Sample]
    hosts: list[HostScan]
    validation_samples: list[Sample]


def fit_detector_stage(
    network: nn.Module,
    data: NoduleTrainingData,
    schedule: Schedule,
    crop_size: int,
    state: TrainingState | None,
    on_epoch: Callable[[TrainingState], None],
) -> None:
    """Train the detector `network` on new synthetic lesions and, unless `schedule.seed` is 0, its false positives."""
    volumes = create_detection_set(data.samples, data.hosts, schedule.seed)
    if schedule.seed:
        volumes = [mine_hard_negatives(network, volume) for volume in volumes]
    samplers = (DetectionSampler(volumes, crop_size), DetectionSampler(data.validation_samples, crop_size))
    fit_volume_network(network, *samplers, schedule, state, on_epoch)


def fit_mass_stage(
    network: nn.Module,
    hosts: list[HostScan],
    validation_hosts: list[HostScan],
    schedule: Schedule,
    state: TrainingState | None,
    on_epoch: Callable[[TrainingState], None],
) -> None:
    """Train the mass detector `network` on new synthetic masses in the downscaled `hosts`, and its false positives."""
    volumes = [mine_hard_negatives(network, item) for item in create_mass_set(hosts, _MASS_COPY_COUNT, schedule.seed)]
    validation_volumes = create_mass_set(validation_hosts, 4, 0)
    samplers = (DetectionSampler(volumes, _MASS_CROP_SIZE), DetectionSampler(validation_volumes, _MASS_CROP_SIZE))
    fit_volume_network(network, *samplers, schedule, state, on_epoch)


def fit_segmenter_stage(
    network: nn.Module,
    data: NoduleTrainingData,
    schedule: Schedule,
    state: TrainingState | None,
    on_epoch: Callable[[TrainingState], None],
) -> None:
    """Train the lesion segmenter `network` on the real patches and on new synthetic lesions."""
    patches = create_segmentation_set(data.samples, data.hosts, _SYNTHETIC_PATCH_COUNT, schedule.seed)
    fit_volume_network(
        network, LesionSampler(patches), LesionSampler(data.validation_samples), schedule, state, on_epoch
    )
