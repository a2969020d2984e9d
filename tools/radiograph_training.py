"""The training stages of the model `xray`. They need only PyTorch, timm, NumPy and scikit-learn."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from radiograph_labels import FINDING_NAMES
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.multilabel_net import MultilabelNet
from ctviewer.training.engine.augmentation import AugmentationConfig, downsample_maps
from ctviewer.training.engine.findings_loss import FindingsBatch, FindingsLoss
from ctviewer.training.engine.loop import (
    UNKNOWN_LABEL,
    BagDataset,
    ProgressCallback,
    TrainingState,
    fit_network,
    get_device,
    predict_in_batches,
)
from ctviewer.training.engine.schedule import Schedule
from ctviewer.training.engine.simulation import FIRST_FINDING
from ctviewer.training.engine.volume_loss import create_index_dataset

_SOURCE_WEIGHTS = {
    "nih": 1.5,
    "nih-via-rsna": 1,
    "nih-128": 0.35,
    "siim": 0.5,
    "kermany": 0.3,
    "tbx11k": 1.5,
    "xray": 0.8,
}
_POSITIVE_WEIGHTS = {"cardiomegaly": 2.2, "oedema": 2, "pneumothorax": 2.5, "nodule-or-mass": 1.4}
_PNEUMOTHORAX_INDEX = FINDING_NAMES.index("pneumothorax")
_DISTILLED_LOGIT_WEIGHT = 12
_DISTILLED_MAP_WEIGHT = 12


def compute_sampling_weights(sources: Sequence[str], findings: np.ndarray) -> np.ndarray:
    """Return the relative frequency of each radiograph in training, from its source and its rare `findings`."""
    positive_weights = [_POSITIVE_WEIGHTS.get(name, 1) for name in FINDING_NAMES]
    return np.array([_SOURCE_WEIGHTS[name] for name in sources]) * np.where(findings == 1, positive_weights, 1).max(1)


def _compute_outline_loss(cell_logits: Tensor, masks: Tensor, is_absent: Tensor) -> Tensor:
    """Return the cross-entropy and the Dice loss of one finding's `cell_logits`, where its mask is known."""
    targets = (1.5 * downsample_maps(masks, cell_logits.shape[-1])).clamp(max=1).flatten(1)
    cell_logits = cell_logits.flatten(1)
    has_mask = targets.amax(1) > 0
    cross_entropies = functional.binary_cross_entropy_with_logits(cell_logits, targets, reduction="none").mean(1)
    probabilities = cell_logits.sigmoid()
    dice = 2 * (probabilities * targets).sum(1) / ((probabilities**2 + targets**2).sum(1) + 1e-3)
    return (torch.where(has_mask, 20, 2 * is_absent) * cross_entropies + 2 * has_mask * (1 - dice)).mean()


def _compute_soft_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits / 1.5, (teacher_logits / 1.5).sigmoid())


class PublicRadiographLoss(FindingsLoss):
    """Draws each batch from `training_set` by `weights`, and fits the pneumothorax map to its masks.

    With a `teacher`, it also fits every score and map to the teacher's on the same augmented images. That supplies the
    labels which a source lacks.
    """

    def __init__(self, training_set: BagDataset, weights: np.ndarray, teacher: MultilabelNet | None) -> None:
        super().__init__(training_set, "xray", FINDING_NAMES)
        self._training_set = training_set
        self._cumulative_weights = np.cumsum(weights) / weights.sum()
        self._teacher = teacher

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        indices = self._cumulative_weights[:-1].searchsorted(torch.rand(len(bags)).numpy())
        bags = [self._training_set.bags[index] for index in indices]
        return super().compute_loss(network, self._training_set, bags, indices, augmentation)

    def compute_feature_loss(self, network: MultilabelNet, features: Tensor, batch: FindingsBatch) -> Tensor:
        cell_logits = network.compute_finding_evidence(features)
        is_absent = torch.from_numpy(batch.findings[:, _PNEUMOTHORAX_INDEX] == 0).to(features.device)
        masks = batch.maps[:, FIRST_FINDING + _PNEUMOTHORAX_INDEX]
        loss = super().compute_feature_loss(network, features, batch)
        loss = loss + _compute_outline_loss(cell_logits[:, _PNEUMOTHORAX_INDEX], masks, is_absent)
        if self._teacher is None:
            return loss
        with torch.no_grad():
            teacher_features = self._teacher.forward_features(batch.images)
            teacher_outputs = _compute_distilled_outputs(self._teacher, teacher_features)
        logit_loss, map_loss = map(
            _compute_soft_loss, _compute_distilled_outputs(network, features), teacher_outputs, strict=True
        )
        return loss + _DISTILLED_LOGIT_WEIGHT * logit_loss + _DISTILLED_MAP_WEIGHT * map_loss

    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback
    ) -> tuple[float, float]:
        """Print the AUC of the opacity score and of each finding. Return 1 minus their mean, and their mean."""
        assert isinstance(network, MultilabelNet) and dataset.findings is not None
        network.eval()
        scores = predict_in_batches(
            lambda images: _compute_distilled_outputs(network, network.forward_features(images))[0],
            dataset.inputs,
            np.concatenate(dataset.bags),
            get_device(network),
            on_progress,
        )
        is_abnormal = np.where(dataset.labels == UNKNOWN_LABEL, np.nan, dataset.labels != dataset.negative_index)
        aucs = [
            roc_auc_score(targets[~np.isnan(targets)], column[~np.isnan(targets)])
            for targets, column in zip([is_abnormal, *dataset.findings.T], scores.T, strict=True)
        ]
        print(*(f"{name} {auc:.3f}" for name, auc in zip(("opacity", *FINDING_NAMES), aucs, strict=True)), flush=True)
        return 1 - float(np.mean(aucs)), float(np.mean(aucs))


def _compute_distilled_outputs(network: MultilabelNet, features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits and the maps of the opacity and of each finding."""
    class_logits, finding_logits = network.forward_head(features).tensor_split([-network.finding_count], 1)
    is_abnormal_class = [index != network.negative_index for index in range(class_logits.shape[1])]
    opacity_logits = class_logits[:, is_abnormal_class].logsumexp(1, keepdim=True)
    maps = torch.cat([network.compute_evidence(features)[:, None], network.compute_finding_evidence(features)], 1)
    return torch.cat([opacity_logits, finding_logits], 1), maps


def fit_radiograph_stage(
    network: MultilabelNet,
    loss_function: PublicRadiographLoss,
    validation_set: BagDataset,
    schedule: Schedule,
    epoch_size: int,
    state: TrainingState | None,
    on_epoch: Callable[[TrainingState], None],
) -> None:
    """Train `network` in place. An epoch has `epoch_size` radiographs, which `loss_function` draws."""
    training_set = create_index_dataset(epoch_size)
    fit_network(network, training_set, validation_set, schedule, state, on_epoch, loss_function=loss_function)
