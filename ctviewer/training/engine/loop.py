"""The training loop for every recipe. It takes arrays, and depends only on torch and NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.device import get_autocast_dtype, is_out_of_memory, to_device
from ctviewer.training.engine.augmentation import AUGMENTATIONS, AugmentationConfig, augment_batch
from ctviewer.training.engine.schedule import EpochMetrics, Schedule

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of a computation. It may raise an exception to cancel it."""

UNKNOWN_LABEL = -1
"""A label for a bag whose class is unknown. Only some loss functions accept it."""
ABNORMAL_LABEL = -2
"""A label for a bag that is known only not to be negative. Only some loss functions accept it."""
_MAX_INSTANCES_PER_BAG = 8
_WARMUP_FRACTION = 0.06
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True, eq=False)
class BagDataset:
    """A multiple-instance dataset. Each label applies to a bag of rows: one image, or the slices of a study."""

    inputs: np.ndarray
    """uint8 (rows, channels, size, size), or float (rows, features). The splits of a dataset share this array."""
    bags: list[np.ndarray]
    labels: np.ndarray
    class_count: int
    negative_index: int | None = None
    top_k_fraction: float = 1.0
    target_maps: np.ndarray | None = None
    """uint8 masks for each row, for the loss functions that use them."""
    findings: np.ndarray | None = None
    """(bags, findings): 1 for present, 0 for absent and NaN for unknown."""
    cardiothoracic_ratios: np.ndarray | None = None
    """The cardiothoracic ratio of each row, or NaN."""

    @property
    def instance_labels(self) -> np.ndarray:
        """The label of each row of each bag, in order."""
        return np.repeat(self.labels, [len(bag) for bag in self.bags])

    @cached_property
    def class_weights(self) -> np.ndarray:
        """The weights that give each class that occurs the same total weight."""
        counts = np.bincount(self.labels, minlength=self.class_count)
        return len(self.labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def select_top_k_instances(self, logits: np.ndarray, labels: np.ndarray | None = None) -> list[np.ndarray]:
        """Return, for each bag, the indices into `logits` of its most abnormal instances.

        `logits` has one row for each row of each bag, in order. If `labels` is passed, as in training, the instances
        of an abnormal bag are ranked by the probability of its class.
        """
        probabilities = torch.from_numpy(logits).softmax(1).numpy()
        top_indices = []
        start = 0
        for bag_index, bag in enumerate(self.bags):
            bag_probabilities = probabilities[start : start + len(bag)]
            if labels is not None and labels[bag_index] != self.negative_index:
                scores = bag_probabilities[:, labels[bag_index]]
            elif self.negative_index is None:
                scores = bag_probabilities.max(1)
            else:
                scores = -bag_probabilities[:, self.negative_index]
            top_k = math.ceil(self.top_k_fraction * len(bag))
            top_indices.append(start + np.argsort(-scores, kind="stable")[:top_k])
            start += len(bag)
        return top_indices


@dataclass
class TrainingState:
    """The state that is needed to resume training after an epoch."""

    history: list[EpochMetrics] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)


def get_device(network: nn.Module) -> torch.device:
    """Return the device of the tensors of `network`."""
    return next(iter(network.state_dict().values())).device


def load_batch(inputs: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    """Return `rows` of `inputs` on `device`, with uint8 values scaled to [0, 1]."""
    batch = to_device(torch.from_numpy(inputs[rows]), device)
    return batch / 255 if batch.dtype == torch.uint8 else batch


def predict_in_batches(
    function: Callable[[Tensor], Tensor],
    inputs: np.ndarray,
    rows: np.ndarray,
    device: torch.device,
    on_progress: ProgressCallback,
) -> np.ndarray:
    """Return `function` of `rows` of `inputs`, without gradients. The batch size is halved when memory runs out."""
    batch_size = 16 if device.type == "cpu" and inputs.ndim > 2 else 128
    results = []
    start = 0
    while start < len(rows):
        on_progress(start / len(rows))
        try:
            with torch.no_grad():
                batch = load_batch(inputs, rows[start : start + batch_size], device)
                results.append(function(batch).float().cpu().numpy())
            start += batch_size
        except RuntimeError as error:
            if batch_size == 1 or not is_out_of_memory(error):
                raise
            batch_size //= 2
    return np.concatenate(results)


def predict_bag_logits(network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback) -> np.ndarray:
    """Return the log-probabilities of each bag in `dataset`, by top-k pooling of its instances."""
    logits = predict_in_batches(
        network.eval(), dataset.inputs, np.concatenate(dataset.bags), get_device(network), on_progress
    )
    probabilities = torch.from_numpy(logits).double().softmax(1).numpy()
    pooled = np.stack([probabilities[indices].mean(0) for indices in dataset.select_top_k_instances(logits)])
    return np.log(pooled + 1e-12)


class LossFunction:
    """The loss that the loop minimizes. This base class computes class-balanced cross-entropy."""

    def compute_loss(
        self,
        network: nn.Module,
        dataset: BagDataset,
        bags: list[np.ndarray],
        bag_indices: np.ndarray,
        augmentation: AugmentationConfig,
    ) -> Tensor:
        """Return the loss of one batch. `bag_indices` index `dataset`, and `bags` has the rows to use from each."""
        inputs = load_batch(dataset.inputs, np.concatenate(bags), get_device(network))
        if inputs.ndim == 4:
            inputs, _ = augment_batch(inputs, augmentation)
        return self.compute_bag_loss(network(inputs), dataset, bags, dataset.labels[bag_indices])

    def compute_bag_loss(
        self, logits: Tensor, dataset: BagDataset, bags: list[np.ndarray], labels: np.ndarray
    ) -> Tensor:
        """Return the class-weighted cross-entropy of the mean `logits` of each of `bags`."""
        if len(logits) > len(bags):
            logits = torch.stack([bag_logits.mean(0) for bag_logits in logits.split([len(bag) for bag in bags])])
        targets = to_device(torch.from_numpy(labels), logits.device)
        weights = to_device(torch.from_numpy(dataset.class_weights[labels].astype(np.float32)), logits.device)
        return (functional.cross_entropy(logits.float(), targets, reduction="none") * weights).mean()

    def compute_validation_metrics(
        self, network: nn.Module, dataset: BagDataset, on_progress: ProgressCallback
    ) -> tuple[float, float]:
        """Return the class-balanced loss and accuracy of `network` on `dataset`."""
        logits = predict_bag_logits(network, dataset, on_progress)
        weights = dataset.class_weights[dataset.labels]
        losses = functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(dataset.labels), reduction="none")
        is_correct = logits.argmax(1) == dataset.labels
        return float(np.average(losses.numpy(), weights=weights)), float(np.average(is_correct, weights=weights))


def fit_network(
    network: nn.Module,
    training_set: BagDataset,
    validation_set: BagDataset,
    schedule: Schedule,
    state: TrainingState | None = None,
    on_epoch: Callable[[TrainingState], None] = lambda state: None,
    on_progress: ProgressCallback = lambda fraction: None,
    loss_function: LossFunction | None = None,
    bfloat16: bool = False,
) -> list[EpochMetrics]:
    """Train `network` in place on its device, resuming from `state` if it is passed. Returns each epoch's metrics.

    `on_progress` is called after every step. Each epoch is seeded separately, so a resumed run ends with the same
    weights as an uninterrupted one. With `bfloat16`, a CPU that supports that type uses it, at about twice the speed.
    """
    device = get_device(network)
    precision = get_autocast_dtype(device, bfloat16)
    optimizer = _create_optimizer(network, schedule)
    scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")
    augmentation = AUGMENTATIONS[schedule.augmentation]
    loss_function = loss_function or LossFunction()
    state = state or TrainingState()
    history = list(state.history)
    best_weights = _select_by_prefix(state.tensors, "best/")
    if history:
        _restore_state(state, network, optimizer, scaler)
    while len(history) < schedule.epoch_count and not _should_stop_early(history, schedule.early_stopping_patience):
        epoch_index = len(history)
        torch.manual_seed(schedule.seed * 100_003 + epoch_index)
        progress = epoch_index / schedule.epoch_count
        batches = _sample_batches(network, training_set, schedule, epoch_index, _fix_progress(on_progress, progress))
        network.train()
        losses = []
        for step, (bags, bag_indices) in enumerate(batches):
            progress = (epoch_index + (step + 0.5) / len(batches)) / schedule.epoch_count
            if schedule.use_cosine_decay:
                factor = min(progress / _WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
                for parameter_group in optimizer.param_groups:
                    parameter_group["lr"] = schedule.learning_rate * factor
            with torch.autocast(device.type, precision, enabled=precision is not None):
                loss = loss_function.compute_loss(network, training_set, bags, bag_indices, augmentation)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
            on_progress(progress)
        validation_loss, accuracy = loss_function.compute_validation_metrics(
            network, validation_set, _fix_progress(on_progress, progress)
        )
        history.append(EpochMetrics(epoch_index + 1, float(torch.stack(losses).mean()), validation_loss, accuracy))
        if schedule.early_stopping_patience and _find_best_epoch(history) == epoch_index:
            best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        on_epoch(TrainingState(history, _collect_state_tensors(network, optimizer, scaler, best_weights)))
    if best_weights:
        network.load_state_dict(best_weights)
    network.eval()
    return history


def _fix_progress(on_progress: ProgressCallback, fraction: float) -> ProgressCallback:
    """Return a callback that always reports `fraction`, so that an inference pass can be canceled."""
    return lambda _: on_progress(fraction)


def _create_optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    weight_decay = _WEIGHT_DECAY if schedule.use_cosine_decay else 0.0
    constructors: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "adam": partial(torch.optim.AdamW, weight_decay=weight_decay, fused=True),
        "rmsprop": partial(torch.optim.RMSprop, alpha=0.9),
        "sgd": partial(torch.optim.SGD, momentum=0.9),
    }
    return constructors[schedule.optimizer](parameters, schedule.learning_rate)


def _sample_batches(
    network: nn.Module, dataset: BagDataset, schedule: Schedule, epoch_index: int, on_progress: ProgressCallback
) -> list[tuple[list[np.ndarray], np.ndarray]]:
    """Return the batches of one epoch, each as the rows to use from its bags and the indices of those bags."""
    rng = np.random.default_rng([schedule.seed, epoch_index])
    bags = dataset.bags
    rows = np.concatenate(bags)
    if len(rows) > len(bags):
        # The top-k instances of an untrained network are arbitrary, so the first epochs sample from the entire bag.
        if epoch_index >= max(schedule.epoch_count // 5, 1):
            logits = predict_in_batches(network.eval(), dataset.inputs, rows, get_device(network), on_progress)
            bags = [rows[indices] for indices in dataset.select_top_k_instances(logits, dataset.labels)]
        bags = [rng.permutation(bag)[:_MAX_INSTANCES_PER_BAG] for bag in bags]
    # Batches have similar sizes, because batch normalization fails on a final batch of one.
    batch_count = min(math.ceil(sum(map(len, bags)) / schedule.batch_size), max(len(bags) // 2, 1))
    return [
        ([bags[index] for index in bag_indices], bag_indices)
        for bag_indices in np.array_split(rng.permutation(len(bags)), batch_count)
    ]


def _find_best_epoch(history: list[EpochMetrics]) -> int:
    return int(np.argmin(np.nan_to_num([epoch.validation_loss for epoch in history], nan=np.inf)))


def _should_stop_early(history: list[EpochMetrics], early_stopping_patience: int) -> bool:
    if not (early_stopping_patience and history):
        return False
    return len(history) - 1 - _find_best_epoch(history) >= early_stopping_patience


def _select_by_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _collect_state_tensors(
    network: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler, best_weights: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return the tensors of a checkpoint. Their prefixes are part of the checkpoint format."""
    state_dicts = {
        "network": network.state_dict(),
        "best": best_weights,
        "scaler": {"scale": torch.tensor(scaler.get_scale())},
    }
    for index, moments in optimizer.state_dict()["state"].items():
        state_dicts[f"optimiser{index}"] = moments
    return {f"{prefix}/{name}": tensor for prefix, tensors in state_dicts.items() for name, tensor in tensors.items()}


def _restore_state(
    state: TrainingState, network: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler
) -> None:
    network.load_state_dict(_select_by_prefix(state.tensors, "network/"))
    for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
        # The fused optimizer ignores strides, so each moment must have the memory format of its parameter.
        optimizer.state[parameter] = {
            name: torch.empty_like(parameter).copy_(moment) if moment.ndim else moment.to(parameter.device)
            for name, moment in _select_by_prefix(state.tensors, f"optimiser{index}/").items()
        }
    if scaler.is_enabled():
        scaler.load_state_dict(scaler.state_dict() | {"scale": float(state.tensors["scaler/scale"])})
