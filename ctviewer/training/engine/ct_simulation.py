"""Simulates lesions, confounders and scanner variation on CT slices, for the recipe `outlines`.

Images are intensity-normalized to [0, 1], with shape (batch, 1, size, size). Masks have the same shape.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ctviewer.inference.preprocessing import NORMALIZED_AIR, NORMALIZED_TISSUE
from ctviewer.networks.device import to_device

_TISSUE_INTENSITY = NORMALIZED_TISSUE / 255
_AIR_INTENSITY = NORMALIZED_AIR / 255


def _sample_uniform(images: Tensor, low: float, high: float, probability: float = 1) -> Tensor:
    """Return one value for each of `images`: uniform from `low` to `high` with `probability`, and otherwise 0."""
    values, gates = to_device(torch.rand(2, len(images), 1, 1, 1), images.device)
    return (low + (high - low) * values) * (gates < probability)


def _sample_bernoulli(images: Tensor, probability: float) -> Tensor:
    """Return one boolean for each of `images`, which is True with `probability`."""
    return _sample_uniform(images, 1, 1, probability) > 0


def _sample_noise(images: Tensor, grid_size: int) -> Tensor:
    """Return smooth noise with a standard deviation of about 1, interpolated from `grid_size` by `grid_size` values."""
    noise = to_device(torch.randn(len(images), 1, grid_size, grid_size), images.device)
    return functional.interpolate(noise, images.shape[2:], mode="bicubic") * 1.2


def _sample_ellipse_distance(mask: Tensor, radius: Tensor, irregularity: float) -> Tensor:
    """Return the distance of each pixel from a random point in `mask`, scaled to 1 on an irregular ellipse."""
    size = mask.shape[-1]
    center_indices = (to_device(torch.rand(mask.shape), mask.device) * mask).flatten(1).argmax(1).view(-1, 1, 1, 1)
    coordinates = torch.arange(size, dtype=mask.dtype, device=mask.device)
    y = (coordinates[:, None] - center_indices // size) * _sample_uniform(mask, 0.6, 1)
    x = coordinates - center_indices % size
    noise = _sample_noise(mask, 16) + _sample_uniform(mask, 0, 1) * _sample_noise(mask, 60)
    radius_scale = 1 + irregularity * noise.clamp(-3, 3)
    return (y**2 + x**2).sqrt() / (radius * size * radius_scale)


def _blur_images(images: Tensor, kernel_size: int) -> Tensor:
    return functional.interpolate(functional.avg_pool2d(images, kernel_size), images.shape[2:], mode="bilinear")


def _increase_density(images: Tensor, tissue_fraction: Tensor) -> Tensor:
    """Return `images` with `tissue_fraction` of the air in each pixel replaced by tissue."""
    return images + tissue_fraction.clamp(0, 1) * (_TISSUE_INTENSITY - images).relu()


def add_dependent_opacity(images: Tensor, lungs: Tensor) -> Tensor:
    """Simulate shallow inspiration, which is not a finding: a gravitational density gradient and a subpleural band."""
    size = images.shape[-1]
    is_prone = _sample_bernoulli(images, 0.06)
    lungs = torch.where(is_prone, lungs.flip(2), lungs)
    lung_rows = (lungs.amax(3, keepdim=True) > 0.5).float()
    depth = lung_rows.cumsum(2) / lung_rows.sum(2, keepdim=True).clamp_min(0.4 * size)
    pleural_distance = lungs.flip(2).cumsum(2).flip(2) / size
    band_width = _sample_uniform(images, 0.015, 0.08)
    band = (-pleural_distance / band_width - (depth.amax(2, keepdim=True) - depth) / 0.16).exp()
    gradient = _sample_uniform(images, 0, 0.1, 0.6)
    gradient = gradient + _sample_uniform(images, 0, 0.34) * depth ** _sample_uniform(images, 1, 3)
    density = (gradient + _sample_uniform(images, 0, 0.5, 0.6) * band) * _sample_bernoulli(images, 0.45) * lungs
    texture = 1 + _sample_uniform(images, 0, 0.15) * _sample_noise(images, 7)
    texture = texture + _sample_uniform(images, 0, 0.2) * _sample_noise(images, 70)
    return _increase_density(images, torch.where(is_prone, density.flip(2), density) * texture)


def add_opacities(images: Tensor, lungs: Tensor) -> tuple[Tensor, Tensor]:
    """Add mostly subpleural opacities, from faint ground glass to consolidation. Returns the images and the masks."""
    lung_interior = _blur_images(lungs, 16)
    field = _sample_noise(images, 6) + 0.45 * _sample_noise(images, 14)
    field = field + _sample_uniform(images, 0.05, 0.3) * _sample_noise(images, 40)
    field = field + 1.5 * (1 - lung_interior) - _sample_uniform(images, 0.9, 2.6)
    field = field + _sample_uniform(images, 0.5, 1.5, 0.2)
    is_round = _sample_bernoulli(images, 0.15)
    round_field = 1 - _sample_ellipse_distance(lungs, _sample_uniform(images, 0.03, 0.13), 0.04)
    field = torch.where(is_round, round_field, field)
    soft_mask = (field * _sample_uniform(images, 1.5, 6) + 0.5).clamp(0, 1)
    ground_glass = 0.1 * 6 ** _sample_uniform(images, 0, 1)
    consolidation = _sample_uniform(images, 0.3, 0.7, 0.4) * (0.6 + field).clamp(0, 1) * ~is_round
    texture = 1 + _sample_uniform(images, 0.05, 0.2, 0.8) * (_sample_noise(images, 30) + _sample_noise(images, 90))
    bronchograms = (_sample_noise(images, 64) - 2).clamp(0, 0.6) * _sample_bernoulli(images, 0.6)
    density = ((ground_glass + consolidation) * texture).clamp(max=0.98) - bronchograms
    tissue_fraction = soft_mask * functional.max_pool2d(lungs, 3, 1, 1) * density
    return _increase_density(images, tissue_fraction), (soft_mask > 0.45) * lungs


def add_nodule(images: Tensor, lungs: Tensor) -> tuple[Tensor, Tensor]:
    """Add one solid nodule or mass of about 6 to 60 mm to each of `images`. Returns the images and the masks."""
    distance = _sample_ellipse_distance(lungs, 0.012 * 9 ** _sample_uniform(images, 0, 1), 0.1)
    mask = ((1 - distance) * _sample_uniform(images, 3, 9) + 0.5).clamp(0, 1) * lungs
    return _increase_density(images, mask * _sample_uniform(images, 0.85, 1)), mask


def add_diaphragm_dome(images: Tensor, lungs: Tensor) -> tuple[Tensor, Tensor]:
    """Add the partial volume of the diaphragm in a thick slice. Returns the images, and `lungs` without the dome."""
    lung_interior = _blur_images(lungs, 32).clamp(max=0.8) ** 8
    distance = _sample_ellipse_distance(lung_interior, _sample_uniform(images, 0.07, 0.16), 0.02)
    tissue_fraction = ((1 - distance**2) * _sample_uniform(images, 0.7, 1.6) + 0.25).clamp(0, 1)
    return _increase_density(images, tissue_fraction), lungs * (tissue_fraction < 0.6)


def add_bowel_gas(images: Tensor, lungs: Tensor) -> Tensor:
    """Add gas in the stomach or the bowel, outside `lungs`. It has no vessels, and often has an air-fluid level."""
    y = torch.linspace(0, 1, images.shape[-1], device=images.device)[:, None]
    tissue = (_blur_images((images < 0.6).float().maximum(lungs), 8) < 0.05) * (y < 0.6)
    lumen = _sample_ellipse_distance(tissue.float(), _sample_uniform(images, 0.04, 0.2), 0.045) < 1
    folds = (_sample_noise(images, 24).abs() * 5).clamp(max=1) * 0.8 + 0.2
    center_y = (y * lumen).sum((2, 3), keepdim=True) / lumen.sum((2, 3), keepdim=True).clamp_min(1)
    is_above_fluid = (y < center_y + 0.03) | _sample_bernoulli(images, 0.5)
    gas = lumen * is_above_fluid * tissue * torch.where(_sample_bernoulli(images, 0.4), folds, 1)
    gas = functional.avg_pool2d(gas, 3, 1, 1)
    return images + gas * (_AIR_INTENSITY + 0.012 * _sample_noise(images, 96) - images)


def simulate_acquisition(images: Tensor) -> Tensor:
    """Add vascular contrast enhancement, the double edges of motion and of thick slices, and low-dose noise."""
    enhancement = _sample_uniform(images, 0.2, 1.5, 0.25) * (images - 0.72).relu() * (_sample_noise(images, 5) > 0)
    images = images + enhancement
    shifts = torch.randint(-3, 4, (2,)).tolist()
    images = images + _sample_uniform(images, 0.15, 0.5, 0.15) * (images.roll(shifts, (2, 3)) - images)
    white_noise = to_device(torch.randn(images.shape), images.device)
    noise_level = _sample_uniform(images, 0.01, 0.07, 0.25)
    correlated_noise = _sample_uniform(images, 0, 1) * _sample_noise(images, 96)
    return images + noise_level * (white_noise + correlated_noise) / 1.2
