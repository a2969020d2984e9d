"""The loss function of the recipe `findings`: a class and several findings per image, any of which may be unknown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.imaging.series import ImageType
from ctviewer.networks.device import to_device
from ctviewer.networks.multilabel_net import MultilabelNet
from ctviewer.training.engine.augmentation import AugmentationConfig, augment_batch, downsample_maps
from ctviewer.training.engine.evidence_loss import compute_map_loss
from ctviewer.training.engine.loop import (
    ABNORMAL_LABEL,
    UNKNOWN_LABEL,
    BagDataset,
    LossFunction,
    ProgressCallback,
    get_device,
    load_batch,
    predict_in_batches,
)
from ctviewer.training.engine.simulation import (
    FIRST_FINDING,
    LESIONS,
    LESIONS_ANNOTATED,
    LUNGS,
    add_nodule,
    add_opacity,
    simulate_site_variation,
)

_MAP_LOSS_WEIGHT = 2.0
_FINDING_LOSS_WEIGHT = 5.0
_BOX_LOSS_WEIGHT = 1.0
_SIMULATED_LESION_PROBABILITY = 0.18
_LABEL_NOISE_RATE = 0.02
"""The assumed fraction of wrong labels. It makes the gradient vanish for a label that the image contradicts."""
_IGNORE_INDEX = -100


@dataclass(frozen=True, eq=False)
class FindingsBatch:
    """Augmented images with their target maps, class labels and findings, as in `BagDataset`."""

    images: Tensor
    maps: Tensor
    labels: np.ndarray
    findings: np.ndarray


class FindingsLoss(LossFunction):
    """Cross-entropy for the abnormality score and for each finding, with each map supervised by masks or boxes."""

    def __init__(self, training_set: BagDataset, image_type: ImageType | None, finding_names: Sequence[str]) -> None:
        assert training_set.findings is not None
        self._is_nodule_finding = np.equal(finding_names, "nodule-or-mass")
        self._image_type = image_type
        present_counts = (training_set.findings == 1).sum(0) + 1
        absent_counts = (training_set.findings == 0).sum(0) + 1
        # The square root of the odds upweights a rare finding, without letting a few images dominate its map.
        self._positive_weights = np.sqrt(absent_counts / present_counts).astype(np.float32)

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        assert isinstance(network, MultilabelNet)
        batch = self._load_batch(dataset, np.concatenate(bags), bag_indices, augmentation, get_device(network))
        return self.compute_feature_loss(network, network.forward_features(batch.images), batch)

    def _load_batch(
        self,
        dataset: BagDataset,
        rows: np.ndarray,
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
        device: torch.device,
    ) -> FindingsBatch:
        assert dataset.target_maps is not None and dataset.findings is not None
        images = load_batch(dataset.inputs, rows, device)
        maps = load_batch(dataset.target_maps, rows, device)
        batch = FindingsBatch(images, maps, dataset.labels[bag_indices], dataset.findings[bag_indices])
        if self._image_type == "xray":
            self._add_lesions(batch, dataset.negative_index)
        images, maps = simulate_site_variation(images, maps, self._image_type)
        return FindingsBatch(*augment_batch(images, augmentation, maps), batch.labels, batch.findings)

    def _add_lesions(self, batch: FindingsBatch, negative_index: int | None) -> None:
        """Add a lesion to some negative radiographs of `batch`, in place, so that every source has positives."""
        is_selected = torch.rand(len(batch.labels)).numpy() < _SIMULATED_LESION_PROBABILITY
        for index in np.flatnonzero((batch.labels == negative_index) & is_selected).tolist():
            maps = batch.maps[index]
            is_nodule = bool(torch.rand(()) < 0.5)
            lesion = (add_nodule if is_nodule else add_opacity)(batch.images[index, None], maps[LUNGS])
            if lesion is None:
                continue
            maps[LESIONS] = lesion
            maps[LESIONS_ANNOTATED] = 1
            batch.labels[index] = ABNORMAL_LABEL
            batch.findings[index] = np.nan
            for finding_index in np.flatnonzero(self._is_nodule_finding & is_nodule).tolist():
                batch.findings[index, finding_index] = 1
                maps[FIRST_FINDING + finding_index] = lesion

    def compute_feature_loss(self, network: MultilabelNet, features: Tensor, batch: FindingsBatch) -> Tensor:
        """Return the loss of `features`, which `network` has computed from the images of `batch`."""
        device = features.device
        negative_index = network.negative_index
        logits = network.forward_head(features).float()
        class_logits, finding_logits = logits.tensor_split([-network.finding_count], 1)
        abnormal_targets = to_device(torch.from_numpy(_get_abnormal_targets(batch.labels, negative_index)), device)
        finding_targets = to_device(torch.from_numpy(batch.findings), device)
        weights = torch.where(finding_targets == 1, to_device(torch.from_numpy(self._positive_weights), device), 1)
        cell_logits = network.compute_evidence(features).float()
        evidence_loss = _compute_evidence_loss(cell_logits, class_logits, batch.maps, abnormal_targets, negative_index)
        subtype_loss = _compute_subtype_loss(class_logits, batch.labels, negative_index)
        finding_loss = (weights * _compute_binary_loss(finding_logits, finding_targets)).mean()
        box_loss = _compute_box_loss(network.compute_finding_evidence(features).float(), batch.maps[:, FIRST_FINDING:])
        return evidence_loss + subtype_loss + _FINDING_LOSS_WEIGHT * finding_loss + _BOX_LOSS_WEIGHT * box_loss

    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback
    ) -> tuple[float, float]:
        assert dataset.findings is not None and dataset.negative_index is not None
        rows = np.concatenate(dataset.bags)
        logits = torch.from_numpy(
            predict_in_batches(network.eval(), dataset.inputs, rows, get_device(network), on_progress)
        )
        abnormal_logits = _compute_abnormal_logits(logits[:, : dataset.class_count], dataset.negative_index)
        targets = _get_abnormal_targets(dataset.labels, dataset.negative_index)
        abnormal_loss = _compute_binary_loss(abnormal_logits, torch.from_numpy(targets)).mean()
        finding_loss = _compute_binary_loss(logits[:, dataset.class_count :], torch.from_numpy(dataset.findings)).mean()
        predictions = abnormal_logits.numpy() > 0
        recalls = [(predictions[targets == target] == target).mean() for target in (0, 1) if target in targets]
        return float(abnormal_loss + _FINDING_LOSS_WEIGHT * finding_loss), float(np.mean(recalls))


def _get_abnormal_targets(labels: np.ndarray, negative_index: int | None) -> np.ndarray:
    """Return 1 for each abnormal label in `labels`, 0 for the negative class, and NaN for an unknown label."""
    return np.where(labels == UNKNOWN_LABEL, np.nan, labels != negative_index).astype(np.float32)


def _drop_negative_class(class_logits: Tensor, negative_index: int) -> Tensor:
    return torch.cat([class_logits[:, :negative_index], class_logits[:, negative_index + 1 :]], 1)


def _compute_abnormal_logits(class_logits: Tensor, negative_index: int) -> Tensor:
    """Return the log-odds that each image is abnormal."""
    return _drop_negative_class(class_logits, negative_index).logsumexp(1) - class_logits[:, negative_index]


def _compute_binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise binary cross-entropy under label noise. It is 0 where `targets` is NaN."""
    target_probabilities = torch.sigmoid(logits * (2 * targets.nan_to_num() - 1))
    return -(_LABEL_NOISE_RATE + (1 - 2 * _LABEL_NOISE_RATE) * target_probabilities).log() * ~targets.isnan()


def _compute_evidence_loss(
    cell_logits: Tensor, class_logits: Tensor, maps: Tensor, abnormal_targets: Tensor, negative_index: int
) -> Tensor:
    """Return the loss of the abnormality map `cell_logits`, and of the score that is pooled from it."""
    lesions, _, annotated = downsample_maps(maps[:, : LESIONS_ANNOTATED + 1], cell_logits.shape[-1]).unbind(1)
    # An annotated image is scored only inside its lesions. Otherwise an all-positive source is learned by its scanner.
    lesion_logits = cell_logits.masked_fill(lesions < 0.1, -8).flatten(1).topk(3).values.mean(1)
    image_logits = _compute_abnormal_logits(class_logits, negative_index)
    abnormal_logits = torch.where((lesions >= 0.1).sum((1, 2)) >= 3, lesion_logits, image_logits)
    # The background of such an image is the only normal lung that its source provides.
    is_near_lesion = functional.max_pool2d(lesions, 3, 1, 1) > 0.05
    background_logits = cell_logits.masked_fill(is_near_lesion, -8).flatten(1).topk(5).values.mean(1)
    background_targets = torch.where(annotated.mean((1, 2)) > 0.5, 0.0, torch.nan)
    background_losses = _compute_binary_loss(background_logits, background_targets)
    score_loss = (_compute_binary_loss(abnormal_logits, abnormal_targets) + 0.7 * background_losses).mean()
    return 1.5 * score_loss + _MAP_LOSS_WEIGHT * compute_map_loss(cell_logits, maps, abnormal_targets == 0)


def _compute_subtype_loss(class_logits: Tensor, labels: np.ndarray, negative_index: int) -> Tensor:
    """Return the cross-entropy among the abnormal classes, over the images whose `labels` name one of them."""
    has_subtype = (labels >= 0) & (labels != negative_index)
    subtype_indices = labels - (labels > negative_index)
    subtypes = np.where(has_subtype, subtype_indices, _IGNORE_INDEX)
    targets = to_device(torch.from_numpy(subtypes), class_logits.device)
    subtype_logits = _drop_negative_class(class_logits, negative_index)
    return functional.cross_entropy(subtype_logits, targets, ignore_index=_IGNORE_INDEX, reduction="none").mean()


def _compute_box_loss(cell_logits: Tensor, box_masks: Tensor) -> Tensor:
    """Return the negative log of each map's softmax mass inside `box_masks`, for the maps that have a box."""
    coverage = downsample_maps(box_masks, cell_logits.shape[-1]).flatten(2)
    max_coverage = coverage.amax(2, keepdim=True)
    mass_in_box = (cell_logits.flatten(2).softmax(2) * coverage / max_coverage.clamp_min(1e-3)).sum(2)
    return (-(mass_in_box + 1e-3).log() * (max_coverage[..., 0] > 0.1)).sum() / len(cell_logits)
