"""Train the lesion segmenter and both detectors: `python tools/train_nodule_models.py DATA DATASETS WORK`.

`lidc_datasets` describes DATASETS. An interrupted run resumes from its checkpoints in WORK. The models are written to
models/, with their metrics on the test split.
"""

import argparse
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bundle_nodule_models import bundle_detector, bundle_mass_detector, bundle_segmenter
from nodule_datasets import prepare_nodule_datasets, read_samples
from nodule_training import NoduleTrainingData, fit_detector_stage, fit_mass_stage, fit_segmenter_stage
from nodule_training_sets import create_host_scans, downscale_host
from simulated_lesions import HostScan

from ctviewer.networks.device import select_device
from ctviewer.networks.lesion_net import LesionNet
from ctviewer.networks.nodule_net import NoduleNet
from ctviewer.training.engine.checkpoints import CheckpointStore
from ctviewer.training.engine.nodule_samples import LesionPatch, NoduleVolume
from ctviewer.training.engine.schedule import Schedule

DETECTOR_STAGES = (
    (Schedule(3, 4, 4e-3, seed=0), 64),
    (Schedule(7, 4, 2.5e-3, seed=1), 40),
    (Schedule(7, 4, 1.2e-3, seed=2), 40),
)
"""Each stage's schedule and crop size."""
MASS_STAGES = tuple(
    Schedule(epoch_count, 8, learning_rate, seed=seed)
    for seed, (epoch_count, learning_rate) in enumerate(
        [(2, 2e-3), *[(3, 2e-3)] * 4, (4, 2e-3), (4, 2e-3), (6, 1.5e-3)]
    )
)
SEGMENTER_STAGES = (Schedule(3, 8, 2e-3, seed=0), Schedule(9, 8, 2e-3, seed=1), Schedule(4, 8, 1e-3, seed=2))


def read_training_data(work_directory: Path) -> tuple[NoduleTrainingData, NoduleTrainingData]:
    """Return the data of the detector and of the segmenter, which has no pneumonia around its synthetic lesions."""
    read_volumes = partial(read_samples, work_directory, sample_type=NoduleVolume)
    read_patches = partial(read_samples, work_directory, sample_type=LesionPatch)
    hosts = create_host_scans(read_volumes("train-scans"))
    pneumonia_hosts = create_host_scans(read_volumes("train-pneumonia"))
    return (
        NoduleTrainingData(read_volumes("train-blocks"), hosts + pneumonia_hosts, read_volumes("validation-blocks")),
        NoduleTrainingData(read_patches("train-patches"), hosts, read_patches("validation-patches")),
    )


def read_mass_hosts(work_directory: Path, *names: str) -> list[HostScan]:
    """Return the scans that are cached under `names`, at the scale of the mass detector."""
    scans = [scan for name in names for scan in read_samples(work_directory, name, NoduleVolume)]
    return list(map(downscale_host, create_host_scans(scans)))


def train_mass_detector(network: NoduleNet, work_directory: Path) -> None:
    """Fine-tune the nodule detector `network` on masses, in place, and bundle it."""
    hosts = read_mass_hosts(work_directory, "train-chests", "train-pneumonia")
    validation_hosts = read_mass_hosts(work_directory, "validation-chests")
    checkpoints = CheckpointStore(work_directory / "checkpoints", "masses")
    for number, schedule in enumerate(MASS_STAGES):
        save_state = partial(checkpoints.save_state, number)
        fit_mass_stage(network, hosts, validation_hosts, schedule, checkpoints.load_state(number), save_state)
    settings = {"stages": list(map(asdict, MASS_STAGES))}
    test_hosts = read_mass_hosts(work_directory, "test-chests")
    bundle_mass_detector(network, settings, {"train": len(hosts)}, validation_hosts, test_hosts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "datasets", "work"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    prepare_nodule_datasets(arguments.data, arguments.datasets, arguments.work)
    detector_data, segmenter_data = read_training_data(arguments.work)

    segmenter = LesionNet().to(select_device())
    checkpoints = CheckpointStore(arguments.work / "checkpoints", "segmenter")
    for number, schedule in enumerate(SEGMENTER_STAGES):
        save_state = partial(checkpoints.save_state, number)
        fit_segmenter_stage(segmenter, segmenter_data, schedule, checkpoints.load_state(number), save_state)
    settings = {"stages": list(map(asdict, SEGMENTER_STAGES))}
    bundle_segmenter(segmenter, settings, {"train": len(segmenter_data.samples)}, arguments.data, arguments.datasets)

    detector = NoduleNet().to(select_device())
    checkpoints = CheckpointStore(arguments.work / "checkpoints", "detector")
    for number, (schedule, crop_size) in enumerate(DETECTOR_STAGES):
        save_state = partial(checkpoints.save_state, number)
        fit_detector_stage(detector, detector_data, schedule, crop_size, checkpoints.load_state(number), save_state)
    train_mass_detector(deepcopy(detector), arguments.work)
    settings = {"stages": [asdict(schedule) | {"size": crop_size} for schedule, crop_size in DETECTOR_STAGES]}
    counts = {"train": len(detector_data.samples) + len(detector_data.hosts)}
    bundle_detector(detector, settings, counts, arguments.data, arguments.datasets)


if __name__ == "__main__":
    main()
