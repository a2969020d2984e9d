"""The crops and the loss of the nodule detector, and the mining of its false positives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM
from ctviewer.networks.device import to_device
from ctviewer.training.engine.loop import get_device
from ctviewer.training.engine.nodule_samples import NoduleVolume
from ctviewer.training.engine.volume_augmentation import augment_acquisition, draw_orientations, sample_volumes
from ctviewer.training.engine.volume_loss import VolumeSampler

_MIN_EDGE_DISTANCE = 4
"""Nodules and false positives within this many voxels of a volume's edge are not sampled."""
_MAX_SPHERES_PER_CROP = 12
_HARD_CELLS_PER_CROP = 12
_MIN_MINED_LOGIT = -5
_HARD_NEGATIVE_FRACTION = 0.65


def _is_interior(volume: NoduleVolume, rows: np.ndarray) -> np.ndarray:
    centers = rows[:, :3]
    last_indices = np.array(volume.values.shape) - 1
    upper_distances = last_indices - centers
    edge_distances = np.minimum(centers, upper_distances)
    return edge_distances.min(1) >= _MIN_EDGE_DISTANCE


class DetectionSampler(VolumeSampler):
    """Each sample is a crop of `crop_size` voxels with a nodule, and one at a hard negative or a random position.

    The cells near a nodule's center are positives, and the rest of the nodule is ignored.
    """

    def __init__(self, volumes: Sequence[NoduleVolume], crop_size: int = 48) -> None:
        self._volumes = volumes
        self._crop_size = crop_size
        self._positives = [
            (volume, row[:3])
            for volume in volumes
            for row in volume.nodules[_is_interior(volume, volume.nodules)].repeat(volume.repeat_count, 0)
        ]
        self._hard_negatives = [(volume, row[:3]) for volume in volumes for row in volume.hard_negatives]
        self._cumulative_weights = np.concatenate([volume.hard_negatives[:, 3] for volume in volumes]).cumsum()
        self._cumulative_sizes = np.cumsum([np.prod(volume.values.shape) for volume in volumes])

    def __len__(self) -> int:
        return len(self._positives)

    def _draw_negative(self, rng: np.random.Generator) -> tuple[NoduleVolume, np.ndarray]:
        if self._hard_negatives and rng.random() < _HARD_NEGATIVE_FRACTION:
            weights = self._cumulative_weights
            return self._hard_negatives[np.searchsorted(weights, rng.random() * weights[-1])]
        volume = self._volumes[int(self._cumulative_sizes.searchsorted(rng.random() * self._cumulative_sizes[-1]))]
        return volume, rng.uniform(0.12, 0.88, 3) * volume.values.shape

    def evaluate_batch(
        self, network: nn.Module, indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        samples = [self._positives[index] for index in indices] + [self._draw_negative(rng) for _ in indices]
        volumes = [volume for volume, _ in samples]
        count = len(samples)
        offsets = rng.uniform(-0.25, 0.25, (count, 3)) * self._crop_size
        centers = np.floor(np.array([center for _, center in samples]) + offsets) + 0.5
        matrices = np.tile(np.eye(3), (count, 1, 1))
        if network.training:
            log_zooms = rng.uniform(-0.33, 0.25, (count, 1, 1)) + rng.normal(0, 0.05, (count, 1, 3))
            zooms = np.exp(log_zooms * (rng.random((count, 1, 1)) < 0.7))
            matrices = draw_orientations(rng, count) * zooms * DETECTOR_SPACING_MM / DETECTOR_SPACING_MM[:, None]
        device = get_device(network)
        with torch.autocast(device.type, enabled=False):
            cubes = sample_volumes([volume.values for volume in volumes], centers, matrices, self._crop_size, device)
            cubes = augment_acquisition(cubes, 1) if network.training else cubes
        logits = network(cubes).float().flatten(2)
        with torch.autocast(device.type, enabled=False):
            return _compute_loss(logits, *self._locate_spheres(volumes, centers, matrices, device))

    def _locate_spheres(
        self, volumes: list[NoduleVolume], centers: np.ndarray, matrices: np.ndarray, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for the spheres nearest to each crop, their squared distance from each cell, their diameters in
        millimeters, and whether each is a positive."""
        spheres = np.zeros((len(volumes), _MAX_SPHERES_PER_CROP, 5), np.float32)
        spheres[..., :3] = 1e3
        for index, (volume, inverse) in enumerate(zip(volumes, np.linalg.inv(matrices), strict=True)):
            rows = np.concatenate([volume.nodules, volume.ignored])
            offsets = (rows[:, :3] - centers[index]) @ inverse.T
            distances = np.abs(offsets).max(1)
            is_positive = _is_interior(volume, rows) & (distances < self._crop_size / 2 - _MIN_EDGE_DISTANCE)
            is_positive[len(volume.nodules) :] = False
            zoom = abs(np.linalg.det(inverse)) ** (1 / 3)
            nearest = np.argsort(distances - 1e3 * is_positive)[:_MAX_SPHERES_PER_CROP]
            columns = np.column_stack([offsets * DETECTOR_SPACING_MM, rows[:, 3] * zoom, is_positive])
            spheres[index, : len(nearest)] = columns[nearest]
        z, y, x, diameters_mm, is_nodule = to_device(torch.from_numpy(spheres), device)[..., None].unbind(2)
        cells = torch.arange(0, self._crop_size, 2, device=device) + 1 - self._crop_size / 2
        dz, dy, dx = ((cells * step - axis) ** 2 for axis, step in zip((z, y, x), DETECTOR_SPACING_MM, strict=True))
        squared_distances = dz[..., None, None] + dy[..., None, :, None] + dx[..., None, None, :]
        return squared_distances.flatten(2), diameters_mm, is_nodule > 0


def _compute_loss(
    logits: Tensor, squared_distances: Tensor, diameters_mm: Tensor, is_nodule: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss and the balanced accuracy of `logits` (crops, 1, cells). Each nodule has the same weight."""
    is_core = (squared_distances <= (diameters_mm / 4).clamp(2.2, 5) ** 2) & is_nodule
    is_negative = (squared_distances > (diameters_mm / 2 + 3).clamp_min(6) ** 2).all(1, keepdim=True)
    nodule_weights = is_core.any(2) / is_core.any(2).sum().clamp_min(1)
    core_losses = (functional.softplus(-logits) * is_core).sum(2) / is_core.sum(2).clamp_min(1)
    peaks = torch.where(is_core, logits, -30).amax(2)
    positive_loss = (nodule_weights * (core_losses + functional.softplus(-peaks))).sum() * 0.7
    negative_losses = (functional.softplus(logits) * is_negative).flatten(1)
    hard_loss = negative_losses.flatten().topk(_HARD_CELLS_PER_CROP * len(logits)).values.mean()
    worst_losses = negative_losses.amax(1)
    loss = positive_loss + hard_loss + 0.5 * worst_losses.mean() + 20 * negative_losses.mean()
    accuracy = ((nodule_weights * (peaks > 0)).sum() + (worst_losses < np.log(2)).float().mean()) / 2
    return loss, accuracy


@torch.no_grad()
def mine_hard_negatives(network: nn.Module, volume: NoduleVolume) -> NoduleVolume:
    """Return `volume` with the false positives of `network` added to its `hard_negatives`."""
    values = to_device(torch.as_tensor(volume.values), get_device(network))[None, None].float()
    padding = [amount for size in values.shape[:1:-1] for amount in (0, -size % 8)]
    logits = network.eval()(functional.pad(values, padding, "replicate"))[0]
    is_peak = (logits == functional.max_pool3d(logits, 3, 1, 1)) & (logits > _MIN_MINED_LOGIT)
    weights = (logits[is_peak] / 1.2).sigmoid()
    rows = torch.column_stack([is_peak[0].nonzero() * 2 + 0.5, weights]).cpu().numpy()
    spheres = np.concatenate([volume.nodules, volume.ignored])
    distances_mm = np.linalg.norm((rows[:, None, :3] - spheres[:, :3]) * DETECTOR_SPACING_MM, axis=2)
    is_unlabeled = (distances_mm > np.maximum(spheres[:, 3] / 2 + 3, 6)).all(1)
    rows = rows[is_unlabeled & _is_interior(volume, rows)]
    return replace(volume, hard_negatives=np.concatenate([volume.hard_negatives, rows]))
