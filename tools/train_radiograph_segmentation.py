"""Train and evaluate the bundled radiograph U-Net: `python tools/train_radiograph_segmentation.py DATA [--measure]`.

Stage 1 trains on the radiographs that have lung or heart masks from their datasets' creators. Stage 2 adds the
remaining training radiographs, pseudo-labeled by stage 1. With --measure, the bundled model is only evaluated.
"""

import datetime
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from anatomy_datasets import Radiograph, load_radiographs
from evaluate_radiograph_segmentation import write_test_metrics
from radiograph_augmentation import UNET_CARD, UNET_TASK, augment_framing
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.analysis.resampling import resize_image
from ctviewer.inference.backends.weights import save_model
from ctviewer.inference.models.repository import RADIOGRAPH_SEGMENTATION_DIRECTORY, get_radiograph_segmentation_model
from ctviewer.inference.radiograph_anatomy import normalize_radiograph
from ctviewer.networks.device import move_to_device, select_device
from ctviewer.networks.registry import create_network
from ctviewer.networks.unet import UNet
from ctviewer.readers.discovery import scan_paths
from ctviewer.training.data.masks import find_mask
from ctviewer.training.data.splits import TEST, TRAIN, VALIDATION
from ctviewer.training.engine.augmentation import AugmentationConfig, augment_batch
from ctviewer.training.engine.loop import BagDataset, LossFunction, fit_network, get_device
from ctviewer.training.engine.schedule import Schedule

_IMAGE_SIZE_PX = 192
_NON_FRONTAL_DATASETS = ("xray-lateral", "ct-lesions")


@dataclass(frozen=True, eq=False)
class SegmentationExample:
    image: np.ndarray
    masks: np.ndarray
    """(rows, columns, 2): lungs and heart."""
    has_masks: tuple[bool, bool]


def create_example(image: np.ndarray, *masks: np.ndarray | None) -> SegmentationExample:
    empty = np.zeros((_IMAGE_SIZE_PX, _IMAGE_SIZE_PX), np.uint8)
    planes = [empty if mask is None else resize_image(mask, _IMAGE_SIZE_PX, _IMAGE_SIZE_PX) for mask in masks]
    return SegmentationExample(
        resize_image(image, _IMAGE_SIZE_PX, _IMAGE_SIZE_PX),
        np.dstack(planes),
        (masks[0] is not None, masks[1] is not None),
    )


def load_masks(radiograph: Radiograph) -> list[np.ndarray | None]:
    return [find_mask(str(radiograph.path), name) for name in UNET_TASK.segments]


class SegmentationLoss(LossFunction):
    """Binary cross-entropy over the pixels of each annotated mask, and over the defect labels."""

    def __init__(self, examples: list[SegmentationExample]) -> None:
        self._examples = examples

    def _compute_loss(
        self, network: nn.Module, examples: list[SegmentationExample], rng: np.random.Generator
    ) -> Tensor:
        frames = zip(*(augment_framing(example.image, example.masks, rng) for example in examples), strict=True)
        images, masks, defects = (torch.from_numpy(np.stack(arrays)).to(get_device(network)) for arrays in frames)
        images = augment_batch(images[:, None] / 255, AugmentationConfig(intensity_jitter=1.6, blur_noise_strength=1))[
            0
        ]
        mask_logits, defect_logits = network(images)
        valid_mask = torch.tensor([example.has_masks for example in examples]).to(mask_logits)
        losses = functional.binary_cross_entropy_with_logits(mask_logits, masks / 255, reduction="none").mean((2, 3))
        segment_losses = (losses * valid_mask).sum(0) / valid_mask.sum(0).clamp_min(2)
        return segment_losses.sum() + 0.4 * functional.binary_cross_entropy_with_logits(defect_logits.float(), defects)

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        return self._compute_loss(network, [self._examples[bag[0]] for bag in bags], rng)

    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: Callable[[float], None]
    ) -> tuple[float, float]:
        with torch.no_grad():
            loss = self._compute_loss(
                network.eval(), [self._examples[bag[0]] for bag in dataset.bags], np.random.default_rng(0)
            )
        return float(loss), 0.0


def _fit_network(
    network: UNet,
    training_examples: list[SegmentationExample],
    validation_examples: list[SegmentationExample],
    epochs: int,
    learning_rate: float,
) -> None:
    indices = np.arange(len(training_examples) + len(validation_examples))
    splits = (
        BagDataset(indices, list(split_indices[:, None]), np.zeros(len(split_indices), int), 1)
        for split_indices in np.split(indices, [len(training_examples)])
    )
    fit_network(
        network,
        *splits,
        Schedule(epochs, 32, learning_rate),
        on_epoch=lambda state: print(state.history[-1], flush=True),
        loss_function=SegmentationLoss(training_examples + validation_examples),
        bfloat16=True,
    )


def _create_pseudo_label(network: UNet, radiograph: Radiograph) -> SegmentationExample:
    """Return `radiograph` with its missing masks predicted by `network`, averaged over three gamma values."""
    image = radiograph.read_image()
    normalized = normalize_radiograph(image, UNET_CARD.preprocessing.image_size)
    inputs = torch.from_numpy(normalized)[None, None].to(get_device(network)) / 255
    with torch.no_grad():
        logits = network(torch.cat([inputs**gamma for gamma in (0.7, 1, 1.4)]))[0].mean(0).cpu().numpy()
    lungs, heart = ((resize_image(plane, *image.shape) > 0) * np.uint8(255) for plane in logits)
    left, _, width, _ = cv2.boundingRect(heart)
    if (box := radiograph.heart_box) and width:
        scale = box.width / width  # A radiologist's box gives the heart's true width.
        heart = cv2.warpAffine(heart, np.array([[scale, 0, box.left - scale * left], [0, 1, 0]]), heart.shape[::-1])
    annotated_lungs = load_masks(radiograph)[0]
    return create_example(image, lungs if annotated_lungs is None else annotated_lungs, heart)


def _generate_random_shapes(rng: np.random.Generator) -> np.ndarray:
    """Return random ellipses on smooth noise, as a substitute for a photograph."""
    image = resize_image(rng.integers(0, 255, (rng.integers(2, 12),) * 2, np.uint8), 128, 128)
    for _ in range(rng.integers(1, 40)):
        rotated_rectangle = (rng.uniform(0, 128, 2).tolist(), rng.exponential(25, 2).tolist(), rng.uniform(0, 180))
        cv2.ellipse(image, rotated_rectangle, int(rng.integers(256)), -1)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 3))


def load_non_frontal_images(data_directory: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the training images that are not frontal radiographs, and the held-out lateral radiographs."""
    laterals, slices = (
        [series.get_windowed_slice(0) for _, series in scan_paths([data_directory / name], per_file=True).read_all()]
        for name in _NON_FRONTAL_DATASETS
    )
    held_out_count = len(laterals) // 3
    rng = np.random.default_rng(0)
    return laterals[held_out_count:] * 12 + slices + [_generate_random_shapes(rng) for _ in range(160)], laterals[
        :held_out_count
    ]


def train_network(data_directory: Path, radiographs: list[Radiograph]) -> None:
    empty_mask = np.zeros((2, 2), np.uint8)
    non_frontal_examples = [
        create_example(image, empty_mask, empty_mask) for image in load_non_frontal_images(data_directory)[0]
    ]
    lung_examples, heart_examples, validation = (
        [
            create_example(radiograph.read_image(), *load_masks(radiograph))
            for radiograph in radiographs
            if radiograph.source in sources and radiograph.split_index == split
        ]
        for sources, split in ((["xray"], TRAIN), (["xray-heart"], TRAIN), (["xray", "xray-heart"], VALIDATION))
    )
    torch.manual_seed(0)
    network = create_network(UNET_CARD.network_config)
    move_to_device(network, select_device())
    _fit_network(network, lung_examples + heart_examples * 16 + non_frontal_examples[::2], validation, 24, 4e-3)
    sources = ("xray", "xray-nih", "xray-tb")
    training_radiographs = [
        radiograph for radiograph in radiographs if radiograph.source in sources and radiograph.split_index == TRAIN
    ]
    cardiomegaly_radiographs = [radiograph for radiograph in training_radiographs if radiograph.heart_box]
    pseudo_labeled = [
        _create_pseudo_label(network, radiograph) for radiograph in training_radiographs + cardiomegaly_radiographs * 5
    ]
    # A pseudo-label with under 8% lung area would train the network to predict empty masks.
    pseudo_labeled = [example for example in pseudo_labeled if example.masks[..., 0].mean() > 0.08 * 255]
    _fit_network(network, pseudo_labeled + heart_examples * 14 + non_frontal_examples, validation, 22, 3e-3)
    card = UNET_CARD.with_training(date=datetime.date.today().isoformat())
    save_model(RADIOGRAPH_SEGMENTATION_DIRECTORY, card, network)
    get_radiograph_segmentation_model.cache_clear()


if __name__ == "__main__":
    data_directory = Path(sys.argv[1])
    if "--measure" not in sys.argv:
        train_network(data_directory, load_radiographs(data_directory))
    write_test_metrics(
        [radiograph for radiograph in load_radiographs(data_directory) if radiograph.split_index == TEST],
        load_non_frontal_images(data_directory)[1],
    )
