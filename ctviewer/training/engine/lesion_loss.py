"""The patches and the loss of the lesion segmenter."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.analysis.nodules.network_input import get_field_of_view_mm
from ctviewer.networks.registry import LESION_PATCH_SIZE
from ctviewer.training.engine.loop import get_device
from ctviewer.training.engine.nodule_samples import LesionPatch
from ctviewer.training.engine.volume_augmentation import augment_acquisition, draw_orientations, sample_volumes
from ctviewer.training.engine.volume_loss import VolumeSampler

_THICK_SLICE_PROBABILITY = 0.2
_FIRST_PASS_PROBABILITY = 0.3
"""The fraction of patches that are as far off in position and size as the first one after a click."""


class LesionSampler(VolumeSampler):
    """Each sample is one of `patches`. Its accuracy is the Dice coefficient."""

    def __init__(self, patches: Sequence[LesionPatch]) -> None:
        self._patches = patches

    def __len__(self) -> int:
        return len(self._patches)

    def evaluate_batch(
        self, network: nn.Module, indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        device = get_device(network)
        with torch.autocast(device.type, enabled=False):
            cubes, targets = self._sample_batch([self._patches[i] for i in indices], network.training, rng, device)
        logits = network(cubes).float().flatten(1)
        targets = targets.flatten(1) / 255
        masks = logits.sigmoid()
        dice = (2 * (masks * targets).sum(1) + 1) / ((masks**2 + targets**2).sum(1) + 1)
        volume_errors = ((masks.sum(1) + 10) / (targets.sum(1) + 10)).log().abs()
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets)
        loss = 1 - dice.mean() + 3 * cross_entropy + 0.1 * volume_errors.mean()
        overlaps = ((logits > 0) & (targets > 0.5)).sum(1)
        return loss, (2 * overlaps / ((logits > 0).sum(1) + (targets > 0.5).sum(1)).clamp_min(1)).mean()

    def _sample_batch(
        self, patches: list[LesionPatch], augment: bool, rng: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Return the network's input and its target for each of `patches`."""
        count = len(patches)
        diameters_mm = np.array([patch.diameter_mm for patch in patches])
        spacings_mm = np.array([patch.spacing_mm for patch in patches])
        centers = np.array([patch.center for patch in patches])
        fields_mm = np.array([get_field_of_view_mm(patch.diameter_mm) for patch in patches])
        matrices = np.tile(np.eye(3), (count, 1, 1))
        if augment:
            is_first_pass = rng.random(count) < _FIRST_PASS_PROBABILITY
            fields_mm *= np.exp(np.where(is_first_pass, rng.uniform(-0.9, 0.55, count), rng.normal(0, 0.15, count)))
            fields_mm = fields_mm.clip(get_field_of_view_mm(1))
            shifts_mm = (
                rng.uniform(-1, 1, (count, 3)) * (diameters_mm * np.where(is_first_pass, 0.3, 0.1) + 0.6)[:, None]
            )
            centers = centers + shifts_mm / spacings_mm
            matrices = draw_orientations(rng, count) * np.exp(rng.normal(0, 0.07, (count, 1, 3)))
        steps_mm = fields_mm[:, None] / LESION_PATCH_SIZE
        voxel_steps = steps_mm / spacings_mm
        matrices = matrices * voxel_steps[..., None]
        targets = sample_volumes([patch.mask for patch in patches], centers, matrices, LESION_PATCH_SIZE, device)
        volumes: list[np.ndarray | Tensor] = [patch.values for patch in patches]
        for index in np.flatnonzero(rng.random(count) < _THICK_SLICE_PROBABILITY * augment):
            factor = max(round(rng.uniform(2, 5.5) / spacings_mm[index, 0]), 1)
            first = int(rng.integers(factor))
            slices = torch.as_tensor(volumes[index])[first:]
            if len(slices) >= 2 * factor:
                volumes[index] = slices.unfold(0, factor, factor).float().mean(-1)
                centers[index, 0] = (centers[index, 0] - first - (factor - 1) / 2) / factor
                matrices[index, 0] /= factor
        cubes = sample_volumes(volumes, centers, matrices, LESION_PATCH_SIZE, device)
        return augment_acquisition(cubes, 0.6) if augment else cubes, targets
