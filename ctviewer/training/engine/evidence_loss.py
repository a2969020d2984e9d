"""The loss function of the recipe `robust`, which supervises an evidence map with lesion masks."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.imaging.series import ImageType
from ctviewer.networks.evidence import EvidenceNet
from ctviewer.training.engine.augmentation import AugmentationConfig, augment_batch, downsample_maps
from ctviewer.training.engine.loop import BagDataset, LossFunction, get_device, load_batch
from ctviewer.training.engine.simulation import (
    LESIONS,
    LESIONS_ANNOTATED,
    LUNGS,
    add_opacity,
    paste_lesion,
    simulate_site_variation,
)

_MAP_LOSS_WEIGHT = 3.0
_SIMULATED_LESION_PROBABILITY = 0.22
_NORMAL_SLICE_PROBABILITY = 0.15
"""The prior probability that an unannotated slice of an abnormal CT scan appears normal."""


def compute_map_loss(cell_logits: Tensor, maps: Tensor, is_negative: Tensor) -> Tensor:
    """Return the binary cross-entropy of the `cell_logits` that have ground truth.

    These are all cells of annotated images and of images marked `is_negative`, and the cells outside the lungs.
    """
    size = cell_logits.shape[-1]
    lesions, _, annotated = downsample_maps(maps[:, : LESIONS_ANNOTATED + 1], size).unbind(1)
    # A thresholded lung mask excludes consolidation, so it is dilated.
    is_near_lung = downsample_maps(functional.max_pool2d(maps[:, LUNGS], 7, 1, 3), size, use_max=True) > 0.5
    valid_mask = (annotated > 0.5) | is_negative[:, None, None] | ~is_near_lung
    losses = functional.binary_cross_entropy_with_logits(cell_logits, (1.6 * lesions).clamp(max=1), reduction="none")
    return (losses * valid_mask).mean()


class EvidenceLoss(LossFunction):
    """Fits the evidence map to the annotated lesions, and to zero on negative images and outside the lungs.

    Some negative images receive simulated lesions, so that every source has positives and the scanner no longer
    predicts the label. CT slices also receive dependent opacity, which is not a finding, and a slice of an abnormal
    scan may appear normal.
    """

    def __init__(self, training_set: BagDataset, image_type: ImageType | None) -> None:
        assert training_set.target_maps is not None
        rows = np.concatenate(training_set.bags)
        labels = training_set.instance_labels
        has_lesion = np.array([training_set.target_maps[row, LESIONS].any() for row in rows])
        self._image_type = image_type
        self._abnormal_labels = labels[labels != training_set.negative_index]
        self._donor_rows = rows[has_lesion]
        self._donor_labels = labels[has_lesion]

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        assert isinstance(network, EvidenceNet) and dataset.target_maps is not None
        rows = np.concatenate(bags)
        device = get_device(network)
        labels = dataset.labels[bag_indices]
        images = load_batch(dataset.inputs, rows, device)
        maps = load_batch(dataset.target_maps, rows, device)
        if len(rows) == len(bags):
            labels = self._add_lesions(dataset, images, maps, labels)
        images, maps = simulate_site_variation(images, maps, self._image_type)
        images, maps = augment_batch(images, augmentation, maps)

        features = network.forward_features(images)
        cell_logits = network.compute_evidence(features).float()
        logits = network.forward_head(features).float()
        bag_sizes = [len(bag) for bag in bags]
        is_negative = torch.from_numpy(np.repeat(labels == dataset.negative_index, bag_sizes)).to(device)
        if self._image_type == "ct":
            # Mixing in the prior bounds the loss of an unannotated slice that appears normal.
            is_unannotated = downsample_maps(maps[:, LESIONS_ANNOTATED], cell_logits.shape[-1]).mean((1, 2)) < 0.5
            prior = (~is_negative & is_unannotated)[:, None] * _NORMAL_SLICE_PROBABILITY
            is_abnormal_class = torch.arange(dataset.class_count, device=device) != dataset.negative_index
            abnormal_distribution = is_abnormal_class / (dataset.class_count - 1)
            logits = ((1 - prior) * logits.softmax(1) + prior * abnormal_distribution + 1e-9).log()
        bag_loss = self.compute_bag_loss(logits, dataset, bags, labels)
        return bag_loss + _MAP_LOSS_WEIGHT * compute_map_loss(cell_logits, maps, is_negative)

    def _add_lesions(self, dataset: BagDataset, images: Tensor, maps: Tensor, labels: np.ndarray) -> np.ndarray:
        """Add a lesion to some negative `images` and their `maps`, in place. Returns the updated `labels`."""
        assert dataset.target_maps is not None
        labels = labels.copy()
        is_selected = torch.rand(len(labels)).numpy() < _SIMULATED_LESION_PROBABILITY
        for index in np.flatnonzero((labels == dataset.negative_index) & is_selected).tolist():
            image = images[index, None]
            lesion = None
            if self._image_type == "xray":
                lesion = add_opacity(image, maps[index, LUNGS])
                label = self._abnormal_labels[_sample_index(len(self._abnormal_labels))]
            elif self._image_type == "ct" and len(self._donor_rows):
                donor_index = _sample_index(len(self._donor_rows))
                donor_rows = self._donor_rows[donor_index, None]
                donor_image = load_batch(dataset.inputs, donor_rows, maps.device)[:, :1]
                donor_mask = load_batch(dataset.target_maps, donor_rows, maps.device)[:, LESIONS, None]
                lesion = paste_lesion(image, maps[index, LUNGS], donor_image, donor_mask)
                label = self._donor_labels[donor_index]
            if lesion is not None:
                maps[index, LESIONS] = lesion
                maps[index, LESIONS_ANNOTATED] = 1
                labels[index] = label
        return labels


def _sample_index(length: int) -> int:
    return int(torch.randint(length, ()))
