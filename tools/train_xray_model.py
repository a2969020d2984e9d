"""Train the default model `xray`: `python tools/train_xray_model.py DATA DATASETS WORK [--bundle]`.

It trains a ConvNeXt teacher, distills it into MobileNetV3, and calibrates that on the validation split. It needs a GPU,
and resumes from the checkpoints in WORK. `radiograph_datasets` describes DATASETS. With --bundle, it also scores the
test split and writes the model to models/.
"""

import argparse
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from calibrate_xray_model import calibrate_card
from evaluate_xray_model import evaluate_model
from model_writer import write_model
from msgspec import structs
from public_datasets import add_attribution
from radiograph_cache import load_cached_dataset
from radiograph_datasets import Radiograph, load_radiographs
from radiograph_labels import FINDING_NAMES
from radiograph_training import PublicRadiographLoss, compute_sampling_weights, fit_radiograph_stage
from safetensors.torch import load_file

from ctviewer.inference.models.bundle import write_card
from ctviewer.inference.models.card import ModelCard, PreprocessingConfig, TrainingMetadata
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.inference.models.findings import FindingConfig
from ctviewer.networks.device import move_to_device, select_device
from ctviewer.networks.multilabel_net import MultilabelNet
from ctviewer.networks.registry import NetworkSpec, create_network
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY
from ctviewer.training.data.splits import TEST, TRAIN, VALIDATION
from ctviewer.training.engine.backbones import fetch_weights
from ctviewer.training.engine.checkpoints import CheckpointStore
from ctviewer.training.engine.loop import BagDataset, get_device, predict_in_batches
from ctviewer.training.engine.schedule import Schedule
from ctviewer.training.recipes.registry import RECIPES
from ctviewer.training.run import create_bag_dataset


@dataclass(frozen=True)
class Stage:
    """The training of one network. An epoch draws `epoch_size` radiographs."""

    backbone: str
    schedule: Schedule
    epoch_size: int


STAGES = (
    Stage("convnext-tiny", Schedule(8, 64, 2e-4, augmentation="films"), 25_600),
    Stage("mobilenet-v3", Schedule(14, 128, 2e-3, augmentation="films"), 38_400),
)
"""The network of each stage is the teacher of the next."""
_IMAGE_SIZE_PX = 384
_MONITORED_SOURCES = ("nih", "nih-via-rsna", "siim")
_CREDITED_DATASETS = ["xray", "xray-nih", "rsna", "adjudicated", "siim", "kermany", "xray-tb"]
_NOTES = (
    "The findings were tested at the hospital that supplied most of the training data: pneumothorax on SIIM's test "
    "split, whose patients may also be in training, and the others against the majority of three radiologists.",
    "The external radiographs of children are from the hospital of the training set by Kermany et al.",
)


def create_model_card(radiographs: list[Radiograph]) -> ModelCard:
    """Return the uncalibrated card of the model that is trained on `radiographs`."""
    counts = Counter(radiograph.label for radiograph in radiographs if radiograph.label)
    counts |= Counter(name for radiograph in radiographs for name, present in radiograph.findings.items() if present)
    split = "By patient where the source names one, as listed in sources/"
    settings = {"stages": list(map(asdict, STAGES))}
    classification = ClassificationConfig.from_classes(
        ("covid", "normal", "pneumonia"), "normal", {"opacity": ("covid", "pneumonia")}
    )
    card = ModelCard(
        title="Chest radiograph findings",
        image_type="xray",
        network=NetworkSpec("findings", (STAGES[-1].backbone,)),
        slice_preprocessing=PreprocessingConfig("film-lungs", _IMAGE_SIZE_PX, normalization_region="whole"),
        training=TrainingMetadata("findings", settings, split, dict(counts), date.today().isoformat()),
        tasks=(classification,),
    ).with_findings(tuple(map(FindingConfig.from_name, FINDING_NAMES)))
    command = "python tools/train_xray_model.py DATA DATASETS WORK --bundle"
    return add_attribution(apply_default_text(card), _CREDITED_DATASETS, command, *_NOTES)


def load_split(
    work_directory: Path, radiographs: list[Radiograph], card: ModelCard
) -> tuple[BagDataset, list[Radiograph]]:
    """Return the dataset of the `radiographs` that `card` accepts, and those radiographs."""
    dataset = load_cached_dataset(work_directory / "radiographs", radiographs, card)
    bag_dataset = create_bag_dataset(
        dataset, radiographs, card, np.ones(len(radiographs), bool), RECIPES["findings"].defaults
    )
    return bag_dataset, [radiograph for radiograph, bag in zip(radiographs, dataset.bags, strict=True) if len(bag)]


def select_bags(dataset: BagDataset, mask: np.ndarray) -> BagDataset:
    """Return the bags of `dataset` at which `mask` is True."""
    assert dataset.findings is not None
    bags = [dataset.bags[index] for index in np.flatnonzero(mask)]
    return replace(dataset, bags=bags, labels=dataset.labels[mask], findings=dataset.findings[mask])


def train_network(
    card: ModelCard, dataset: BagDataset, radiographs: list[Radiograph], checkpoints: CheckpointStore
) -> MultilabelNet:
    """Run `STAGES` on the training split of `dataset`, whose bags are `radiographs`, and return the last network."""
    sources = np.array([radiograph.source for radiograph in radiographs])
    is_training = np.array([radiograph.split_index == TRAIN for radiograph in radiographs])
    training_set = select_bags(dataset, is_training)
    validation_set = select_bags(dataset, ~is_training & np.isin(sources, _MONITORED_SOURCES))
    weights = compute_sampling_weights(sources[is_training], training_set.findings)
    teacher = None
    for number, stage in enumerate(STAGES):
        network = create_network(
            structs.replace(card, network=NetworkSpec("findings", (stage.backbone,))).network_config
        )
        network.backbone.load_pretrained(load_file(fetch_weights(stage.backbone, download=True)))
        fit_radiograph_stage(
            move_to_device(network, select_device()),
            PublicRadiographLoss(training_set, weights, teacher),
            validation_set,
            stage.schedule,
            stage.epoch_size,
            checkpoints.load_state(number),
            partial(checkpoints.save_state, number),
        )
        teacher = network
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "datasets", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--bundle", action="store_true", help="score the test split, and copy the model to models/")
    arguments = parser.parse_args()
    all_radiographs = load_radiographs(arguments.data, arguments.datasets)
    radiographs = [radiograph for radiograph in all_radiographs if radiograph.split_index != TEST]
    card = create_model_card([radiograph for radiograph in radiographs if radiograph.split_index == TRAIN])
    dataset, radiographs = load_split(arguments.work, radiographs, card)
    network = train_network(card, dataset, radiographs, CheckpointStore(arguments.work / "checkpoints", "xray"))

    validation_set = select_bags(dataset, np.array([item.split_index == VALIDATION for item in radiographs]))
    rows = np.concatenate(validation_set.bags)
    logits = predict_in_batches(network, dataset.inputs, rows, get_device(network), lambda fraction: None)
    card = calibrate_card(
        card, logits, validation_set, [item for item in radiographs if item.split_index == VALIDATION]
    )
    model = write_model(arguments.work / "xray", card, network)
    if arguments.bundle:
        write_card(
            model.directory, evaluate_model(model, [item for item in all_radiographs if item.split_index == TEST])
        )
        shutil.copytree(model.directory, BUNDLED_MODELS_DIRECTORY / "xray", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
