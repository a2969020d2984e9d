"""Benchmarks of training, on the best available device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from synthetic_inputs import CLASS_NAMES, BenchmarkInputs
from timing import measure_duration_s, measure_medians_s, print_row
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from ctviewer.inference.models.card import ModelCard, PreprocessingConfig
from ctviewer.inference.preprocessing import preprocess_slice
from ctviewer.networks.afexnet import AfexNet
from ctviewer.networks.backbone import Backbone
from ctviewer.networks.device import get_device_name, move_to_device, select_device
from ctviewer.training.card_builder import create_initial_card
from ctviewer.training.data.dataset import build_dataset
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.shortcut_detection import find_shortcuts
from ctviewer.training.data.validation import validate_dataset
from ctviewer.training.engine import loop
from ctviewer.training.engine.backbones import fetch_weights
from ctviewer.training.engine.checkpoints import CheckpointStore
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.recipes.registry import apply_overrides, get_default_config
from ctviewer.training.recipes.transfer import TRANSFER_HEADS, TransferRecipe
from ctviewer.training.trainer import Trainer
from ctviewer.training.training_config import TrainingConfig

_EPOCH_COUNT = 8
_IMAGE_COUNT = 192


class BaselineDataset(Dataset):
    """A conventional dataset, which decodes, preprocesses and augments each image in every epoch."""

    def __init__(self, directory: Path) -> None:
        self.paths = sorted(directory.glob("*/*"))
        affine = v2.RandomAffine(10, (0.06, 0.06), (0.88, 1.2), 4, v2.InterpolationMode.BILINEAR)
        self.transform = v2.Compose(
            [v2.RandomHorizontalFlip(), affine, v2.ColorJitter(0.1, 0.15), v2.GaussianBlur(3), v2.GaussianNoise()]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path = self.paths[index]
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        network_input = (
            torch.from_numpy(preprocess_slice(image, PreprocessingConfig("lungs", 200), "ct").channels) / 255
        )
        return self.transform(network_input), CLASS_NAMES.index(path.parent.name)


def _train_with_data_loader(directory: Path) -> None:
    device = select_device()
    network = AfexNet(2).to(device)
    optimizer = torch.optim.AdamW(network.parameters())
    for _ in range(_EPOCH_COUNT):
        for images, labels in DataLoader(BaselineDataset(directory), batch_size=32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device)).backward()
            optimizer.step()


def _scan_dataset(directory: Path, config: TrainingConfig) -> tuple[ModelCard, Callable[[slice], loop.BagDataset]]:
    """Return the initial model card, and a function that preprocesses a slice of the cases in `directory`."""
    summary = validate_dataset(DatasetConfig((str(directory),)).load_dataset())
    card = create_initial_card(config, summary, "", None)

    def preprocess_cases(selection: slice) -> loop.BagDataset:
        dataset = build_dataset(summary.cases[selection], card)
        return loop.BagDataset(dataset.inputs, dataset.bags, summary.labels[selection], len(CLASS_NAMES))

    return card, preprocess_cases


def _select_bags(dataset: loop.BagDataset, selection: slice) -> loop.BagDataset:
    return replace(dataset, bags=dataset.bags[selection], labels=dataset.labels[selection])


def run_afexnet_benchmark(inputs: BenchmarkInputs) -> None:
    """Time training per image. ctviewer's time includes preprocessing each image once."""
    directory = inputs.get_labeled_images(_IMAGE_COUNT)
    config = apply_overrides(get_default_config("afexnet"), {"epochs": _EPOCH_COUNT})
    _, preprocess_cases = _scan_dataset(directory, config)

    def train_with_ctviewer() -> None:
        training_set = preprocess_cases(slice(None))
        validation_set = _select_bags(training_set, slice(2))
        loop.fit_network(move_to_device(AfexNet(2), select_device()), training_set, validation_set, config.schedule)

    durations_s = measure_medians_s(train_with_ctviewer, partial(_train_with_data_loader, directory), budget_s=10)
    per_image_s = np.divide(durations_s, _IMAGE_COUNT * _EPOCH_COUNT)
    input_name = f"{_IMAGE_COUNT} images, on the {get_device_name(select_device())}"
    print_row("AFEX-Net training, per image", input_name, *per_image_s, "DataLoader loop")


def run_heads_benchmark(inputs: BenchmarkInputs) -> None:
    """The baseline runs the backbone once for each scikit-learn head, and once for each epoch of the dense head."""
    config = get_default_config("transfer")
    card, preprocess_cases = _scan_dataset(inputs.get_labeled_images(_IMAGE_COUNT), config)
    dataset = preprocess_cases(slice(None, None, 2))
    splits = [_select_bags(dataset, slice(start, None, 2)) for start in (0, 1)]
    weight_paths = {name: fetch_weights(name, download=True) for name in config.backbones}
    trainer = Trainer(config, ProgressMonitor(), CheckpointStore(inputs.directory / "checkpoints", ""), weight_paths)
    backbone = Backbone(config.backbones[0]).eval().to(select_device())
    image_indices = np.concatenate(dataset.bags)
    run_backbone = partial(
        loop.predict_in_batches, backbone, dataset.inputs, image_indices, select_device(), lambda _: None
    )
    duration_s, backbone_pass_s = measure_medians_s(
        partial(TransferRecipe().train_network, trainer, card, *splits), run_backbone
    )
    pass_count = len(TRANSFER_HEADS) - 1 + config.epoch_count
    input_name = f"{len(image_indices)} images"
    baseline_name = f"{pass_count} backbone passes*"
    print_row("Comparing all `transfer` heads", input_name, duration_s, backbone_pass_s * pass_count, baseline_name)


def _validate_dataset(directory: Path) -> None:
    summary = validate_dataset(DatasetConfig((str(directory),)).load_dataset())
    list(find_shortcuts(summary, find_groups(summary).group_ids))


def run_dataset_validation_benchmark(inputs: BenchmarkInputs) -> None:
    for image_count in inputs.select_sizes(2000, 20_000):
        duration_s = measure_duration_s(partial(_validate_dataset, inputs.get_labeled_images(image_count)))
        print_row("The wizard's data check", f"{image_count:,} images", duration_s)
