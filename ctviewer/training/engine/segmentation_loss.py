"""The loss function of the recipe `outlines`, and the pseudo-labels that its first stage creates for its second."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.segmentation_net import SegmentationNet
from ctviewer.training.engine import ct_simulation
from ctviewer.training.engine.augmentation import AugmentationConfig, augment_batch, downsample_maps
from ctviewer.training.engine.loop import (
    BagDataset,
    LossFunction,
    ProgressCallback,
    get_device,
    load_batch,
    predict_in_batches,
)
from ctviewer.training.engine.simulation import LESIONS, LESIONS_ANNOTATED, LUNGS, LUNGS_ANNOTATED

_EVIDENCE = 4
"""The channel that `_simulate_findings` appends to the target maps: the lesions that are evidence for the class."""
_OPACITY_PROBABILITY = 0.2
_NODULE_PROBABILITY = 0.08
_DOME_PROBABILITY = 0.06
_GAS_PROBABILITY = 0.5
_NORMAL_SLICE_PROBABILITY = 0.15
"""The prior probability that an unannotated slice of an abnormal scan appears normal."""
_PSEUDO_LABEL_WEIGHT = 0.35
_CLASS_LOSS_WEIGHT = 0.25
_BACKGROUND_LOSS_WEIGHT = 1.0


class SegmentationLoss(LossFunction):
    """Dice and cross-entropy for the masks, plus the class of each slice from evidence inside its lesions.

    Each pixel is weighted by its ANNOTATED channel. An annotated slice without a lesion is negative, regardless of the
    label of its scan.
    """

    def __init__(self, training_set: BagDataset) -> None:
        labels = range(training_set.class_count)
        self._abnormal_label = next(label for label in labels if label != training_set.negative_index)

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        assert isinstance(network, SegmentationNet) and dataset.target_maps is not None
        rows = np.concatenate(bags)
        device = get_device(network)
        negative_index = dataset.negative_index or 0
        with torch.autocast(device.type, enabled=False):
            images = load_batch(dataset.inputs, rows, device)
            maps = load_batch(dataset.target_maps, rows, device)
            is_annotated = maps[:, LESIONS_ANNOTATED].mean((1, 2)) > 0.9
            labels = torch.from_numpy(dataset.labels[bag_indices]).to(device)
            labels = torch.where(is_annotated & (maps[:, LESIONS].amax((1, 2)) < 0.5), negative_index, labels)
            maps = self._simulate_findings(images, maps, labels, negative_index)
            images = ct_simulation.add_dependent_opacity(images, maps[:, LUNGS, None])
            images, maps = augment_batch(ct_simulation.simulate_acquisition(images), augmentation, maps)

        features, mask_logits = network.forward_segmentation(images)
        lesions, lungs, lesion_weights, lung_weights, evidence = maps.unbind(1)
        lung_loss = functional.binary_cross_entropy_with_logits(mask_logits[:, 0], lungs, lung_weights)
        lesion_loss = functional.binary_cross_entropy_with_logits(mask_logits[:, 1], lesions, lesion_weights)
        dice_loss = _compute_dice_loss(mask_logits[:, 1].sigmoid(), lesions, lesion_weights)
        mask_loss = 4 * lung_loss + 4 * lesion_loss + dice_loss

        cell_logits = network.compute_evidence(features)
        is_negative = labels == negative_index
        cell_maps = torch.stack([evidence, lungs, lesion_weights, lung_weights], 1)
        evidence, lungs, lesion_weights, lung_weights = downsample_maps(cell_maps, cell_logits.shape[-1]).unbind(1)
        has_lung_mask = lung_weights > 0.1
        cell_weights = torch.maximum(lesion_weights**2, (lungs < 0.1) * has_lung_mask)
        cell_weights = cell_weights.maximum(is_negative[:, None, None])
        label_probabilities = network.forward_head(features).float().softmax(1).gather(1, labels[:, None])[:, 0]
        prior = (~is_negative & ~is_annotated) * _NORMAL_SLICE_PROBABILITY
        class_loss = -((1 - prior) * label_probabilities + prior + 1e-6).log().mean()
        # Cross-entropy tolerates a low activation everywhere, which Grad-CAM++ would accumulate and display.
        background_weights = 0.15 * cell_weights + (1 - lungs) * has_lung_mask
        background_loss = ((cell_logits - network.floor) * (1 - evidence) * background_weights).mean()
        cell_loss = functional.binary_cross_entropy_with_logits(cell_logits, evidence, cell_weights)
        return mask_loss + _BACKGROUND_LOSS_WEIGHT * background_loss + 3 * cell_loss + _CLASS_LOSS_WEIGHT * class_loss

    def _simulate_findings(self, images: Tensor, maps: Tensor, labels: Tensor, negative_index: int) -> Tensor:
        """Add opacities to some negative slices, so that every source has positives, and confounders to others.

        Updates `images` and `labels` in place, and returns `maps` with the channel `_EVIDENCE` appended.
        """
        is_negative = labels == negative_index
        random_values = torch.rand(len(labels)).to(maps.device)
        maps = torch.cat([maps, maps[:, LESIONS, None] * ~is_negative[:, None, None, None]], 1)
        is_eligible = is_negative & (maps[:, LUNGS].mean((1, 2)) > 0.12)

        indices = torch.nonzero(is_eligible & (random_values < _OPACITY_PROBABILITY))[:, 0]
        if len(indices):
            images[indices], opacities = ct_simulation.add_opacities(images[indices], maps[indices, LUNGS, None])
            for channel in (LESIONS, LESIONS_ANNOTATED, _EVIDENCE):
                maps[indices, channel] = maps[indices, channel].maximum(opacities[:, 0])
            labels[indices[opacities.mean((1, 2, 3)) > 0.001]] = self._abnormal_label

        indices = torch.nonzero(is_eligible & (random_values > 1 - _NODULE_PROBABILITY))[:, 0]
        if len(indices):
            images[indices], nodules = ct_simulation.add_nodule(images[indices], maps[indices, LUNGS, None])
            maps[indices, LESIONS_ANNOTATED] *= 1 - 0.8 * nodules[:, 0]

        indices = torch.nonzero(is_eligible & ((random_values - 0.5).abs() < _DOME_PROBABILITY / 2))[:, 0]
        if len(indices):
            images[indices], lungs = ct_simulation.add_diaphragm_dome(images[indices], maps[indices, LUNGS, None])
            maps[indices, LUNGS, None] = lungs

        has_small_lungs = (maps[:, LUNGS].mean((1, 2)) < 0.25) & (maps[:, LUNGS_ANNOTATED].mean((1, 2)) > 0)
        indices = torch.nonzero(has_small_lungs & (torch.rand(len(labels)).to(maps.device) < _GAS_PROBABILITY))[:, 0]
        if len(indices):
            images[indices] = ct_simulation.add_bowel_gas(images[indices], maps[indices, LUNGS, None])
        return maps

    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback
    ) -> tuple[float, float]:
        """Return 1 minus the pooled Dice score of the annotated lesions in `dataset`, and that score."""
        assert dataset.target_maps is not None
        bags = oversample_annotated_slices(dataset).bags
        if not bags:
            return super().compute_validation_metrics(network, dataset, on_progress)
        rows = np.unique(np.concatenate(bags))[:: len(bags) // 96 + 1]
        predicted = _predict_masks(network, dataset, rows, on_progress)[:, 1] > 0.5
        reference = dataset.target_maps[rows, LESIONS] > 127
        dice = float((2 * (predicted & reference).sum() + 1) / (predicted.sum() + reference.sum() + 1))
        return 1 - dice, dice


def _compute_dice_loss(probabilities: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of the batch Dice loss and the per-slice Dice loss, in which small lesions count equally."""
    intersections = (probabilities * targets * weights).sum((1, 2))
    totals = ((probabilities + targets) * weights).sum((1, 2))
    smoothing = 0.001 * probabilities[0].numel()
    slice_weights = weights.mean((1, 2)) * (targets.amax((1, 2)) > 0.5)
    slice_losses = 1 - (2 * intersections + smoothing) / (totals + smoothing)
    slice_loss = (slice_losses * slice_weights).sum() / slice_weights.sum().clamp_min(1)
    batch_loss = 1 - (2 * intersections.sum() + smoothing) / (totals.sum() + smoothing)
    return (batch_loss + slice_loss) / 2


def _predict_masks(
    network: nn.Module, dataset: BagDataset, rows: np.ndarray, on_progress: ProgressCallback
) -> np.ndarray:
    """Return the (rows, 2, size, size) probabilities of lung and of lesion."""
    assert isinstance(network, SegmentationNet)
    network.eval()

    def predict_batch(images: Tensor) -> Tensor:
        return network.forward_segmentation(images)[1].sigmoid()

    return predict_in_batches(predict_batch, dataset.inputs, rows, get_device(network), on_progress)


def oversample_annotated_slices(dataset: BagDataset, include_unannotated: bool = False) -> BagDataset:
    """Return the annotated slices of `dataset`: three times if they have a lesion, and twice with a lung mask.

    With `include_unannotated`, every other slice is included once, and those two kinds once more.
    """
    assert dataset.target_maps is not None
    rows = np.concatenate(dataset.bags)
    is_annotated = dataset.target_maps[rows, LESIONS_ANNOTATED, 0, 0] == 255
    has_lesion = is_annotated & np.array([dataset.target_maps[row, LESIONS].any() for row in rows])
    has_lung_mask = dataset.target_maps[rows, LUNGS_ANNOTATED, 0, 0] == 255
    repeat_counts = np.select([has_lesion, has_lung_mask, is_annotated | include_unannotated], [3, 2, 1])
    if include_unannotated:
        repeat_counts += has_lesion | has_lung_mask
    bag_indices = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    return replace(dataset, bags=[dataset.bags[index] for index in bag_indices], labels=dataset.labels[bag_indices])


def add_pseudo_labels(network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback) -> BagDataset:
    """Return `dataset` with the masks that `network` predicts wherever there is no ground truth."""
    assert dataset.target_maps is not None
    maps = dataset.target_maps.copy()
    rows = np.concatenate(dataset.bags)
    incomplete_indices = np.flatnonzero((maps[rows, LUNGS_ANNOTATED, 0, 0] & maps[rows, LESIONS_ANNOTATED, 0, 0]) < 255)
    batches = np.array_split(incomplete_indices, len(incomplete_indices) // 64 + 1)
    for batch_index, indices in enumerate(batches):
        on_progress(batch_index / len(batches))
        if not len(indices):
            continue
        predictions = _predict_masks(network, dataset, rows[indices], lambda _: None)
        for row, label, (lungs, lesions) in zip(rows[indices], dataset.labels[indices], predictions, strict=True):
            _write_pseudo_labels(maps[row], lungs, lesions, is_negative=label == dataset.negative_index)
    return replace(dataset, target_maps=maps)


def _write_pseudo_labels(maps: np.ndarray, lungs: np.ndarray, lesions: np.ndarray, is_negative: bool) -> None:
    """Fill the unannotated channels of one slice's `maps` from the probabilities `lungs` and `lesions`, in place.

    On a negative slice only very confident predictions remain lesions, as opacities with another cause.
    """
    if not maps[LESIONS_ANNOTATED, 0, 0]:
        maps[LESIONS] = 255 * (lesions > (0.95 if is_negative else 0.5))
        confidence = np.where(maps[LESIONS], 0.3, lesions < 0.6) if is_negative else np.abs(2 * lesions - 1)
        maps[LESIONS_ANNOTATED] = 255 * _PSEUDO_LABEL_WEIGHT * confidence
    if not maps[LUNGS_ANNOTATED, 0, 0]:
        lungs = np.maximum(lungs, maps[LESIONS] / 255)
        maps[LUNGS] = 255 * (lungs > 0.5)
        maps[LUNGS_ANNOTATED] = 255 * _PSEUDO_LABEL_WEIGHT * np.abs(2 * lungs - 1)
