"""Creates the cards of the nodule networks, and writes the models with their graphs."""

from copy import replace
from datetime import date
from pathlib import Path
from typing import Any

from evaluate_lesion_segmentation import evaluate_lidc
from evaluate_mass_detection import MIN_LOGIT, calibrate_mass_detector, print_mass_metrics
from evaluate_nodule_detection import calibrate_detector, compute_test_metrics, score_split
from model_writer import write_model
from public_datasets import add_attribution
from simulated_lesions import HostScan

from ctviewer.analysis.nodules.network_input import MASS_SCALE
from ctviewer.inference.models.bundle import write_card
from ctviewer.inference.models.card import ModelCard, TrainingMetadata
from ctviewer.inference.models.lesion_segmentation import LesionSegmentationConfig
from ctviewer.inference.models.repository import (
    DEFAULT_DETECTOR_NAME,
    LESION_SEGMENTATION_DIRECTORY,
    MASS_DETECTOR_DIRECTORY,
)
from ctviewer.inference.predictor import NetworkRequest, PredictorCache
from ctviewer.inference.tasks.nodules import NoduleDetectionConfig, create_detector
from ctviewer.networks.network import Network
from ctviewer.networks.registry import NetworkSpec
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY

_COMMAND = "python tools/train_nodule_models.py DATA DATASETS WORK"
_SPLIT = "By patient"
_PROVENANCE = "The bundled weights were trained stage by stage while the script changed, so it approximates their run."


def create_detector_card(settings: dict[str, Any], counts: dict[str, int]) -> ModelCard:
    """Return the detector's uncalibrated card."""
    card = ModelCard(
        title="Lung nodules and masses on chest CT",
        image_type="ct",
        network=NetworkSpec("nodules"),
        training=TrainingMetadata("nodules", settings, _SPLIT, counts, date.today().isoformat()),
        tasks=(NoduleDetectionConfig(),),
    )
    note = "COVID-19 scans served as negatives."
    return add_attribution(card, ["ct-lidc", "lidc-blocks", "ct-outlined"], _COMMAND, note, _PROVENANCE)


def create_mass_card(settings: dict[str, Any], counts: dict[str, int]) -> ModelCard:
    """Return the mass detector's uncalibrated card."""
    card = replace(create_detector_card(settings, counts), title="Lung masses on chest CT")
    note = (
        "It starts from the nodule detector. Its masses were synthetic, or model-labelled in four scans of lung cancer."
    )
    return add_attribution(card, ["ct-lidc", "lidc-blocks", "ct-outlined", "effusion", "chest-covid"], _COMMAND, note)


def create_segmenter_card(settings: dict[str, Any], counts: dict[str, int]) -> ModelCard:
    """Return the lesion segmenter's card."""
    card = ModelCard(
        title="U-Net for one lung nodule or mass",
        image_type="ct",
        network=NetworkSpec("lesion-masks"),
        training=TrainingMetadata("", settings, _SPLIT, counts, date.today().isoformat()),
        tasks=(LesionSegmentationConfig(),),
    )
    note = "Its targets are the voxels inside at least half of the radiologists' contours, and synthetic lesions."
    return add_attribution(card, ["ct-lidc", "lidc-blocks"], _COMMAND, note, _PROVENANCE)


def bundle_segmenter(
    network: Network, settings: dict[str, Any], counts: dict[str, int], data_directory: Path, dataset_directory: Path
) -> None:
    """Write the lesion segmenter `network` to models/, with its metrics on the test split."""
    model = write_model(LESION_SEGMENTATION_DIRECTORY, create_segmenter_card(settings, counts), network)
    metrics = evaluate_lidc(data_directory, dataset_directory, "test")
    write_card(model.directory, model.card.with_task(LesionSegmentationConfig(test_metrics=metrics)))


def bundle_mass_detector(
    network: Network,
    settings: dict[str, Any],
    counts: dict[str, int],
    validation_hosts: list[HostScan],
    test_hosts: list[HostScan],
) -> None:
    """Write the calibrated mass detector `network` to models/, and print its metrics on `test_hosts`."""
    model = write_model(MASS_DETECTOR_DIRECTORY, create_mass_card(settings, counts), network)
    run = PredictorCache().run
    detector = create_detector(model, MIN_LOGIT, MASS_SCALE, lambda *arguments: run(NetworkRequest(*arguments)))
    config = calibrate_mass_detector(detector, validation_hosts)
    write_card(model.directory, model.card.with_task(config))
    print_mass_metrics(detector, config, test_hosts)


def bundle_detector(
    network: Network, settings: dict[str, Any], counts: dict[str, int], data_directory: Path, dataset_directory: Path
) -> None:
    """Write the detector `network` to models/, calibrated and with its metrics, and print those of the test blocks."""
    directory = BUNDLED_MODELS_DIRECTORY / DEFAULT_DETECTOR_NAME
    model = write_model(directory, create_detector_card(settings, counts), network)
    config = calibrate_detector(score_split(model, data_directory, dataset_directory, "validation"))
    model = replace(model, card=model.card.with_task(config))
    test = score_split(model, data_directory, dataset_directory, "test")
    config = replace(config, test_metrics=(compute_test_metrics(config, test.scans),))
    write_card(directory, model.card.with_task(config))
    block_metrics = compute_test_metrics(config, test.blocks)
    print("Blocks:", block_metrics.sensitivity, *block_metrics.by_size, *block_metrics.by_type, sep="\n")
