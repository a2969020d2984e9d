"""Random transforms of a batch of images with values in [0, 1], computed on the device of the batch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ctviewer.networks.device import to_device


@dataclass(frozen=True)
class AugmentationConfig:
    """The ranges of the random transforms."""

    flip: bool = False
    rotation_deg: float = 0
    zoom: tuple[float, float] = (1, 1)
    shift: float = 0
    """The maximum translation, as a fraction of the image size."""
    shear_deg: float = 0
    intensity_jitter: float = 0
    """The strength of brightness, contrast and gamma jitter, which simulates other window settings."""
    blur_noise_strength: float = 0
    """The strength of blur, sharpening and noise, which simulate other scanners and kernels."""
    downsample_probability: float = 0
    """The probability of a loss of resolution, which simulates thick slices and small exported images."""
    identity_probability: float = 0
    """The probability of no affine transform. Resampling blurs, so a network would otherwise fail on sharp images."""


AUGMENTATIONS = {
    "none": AugmentationConfig(),
    "light": AugmentationConfig(rotation_deg=4, zoom=(0.95, 1.08), shift=0.03),
    "strong": AugmentationConfig(True, 10, (0.88, 1.2), 0.06, 4, intensity_jitter=1, blur_noise_strength=1),
    "robust": AugmentationConfig(
        True, 12, (0.85, 1.25), 0.06, 5, intensity_jitter=1.5, blur_noise_strength=1.5, downsample_probability=0.25
    ),
    "films": AugmentationConfig(
        True, 10, (0.86, 1.18), 0.06, 4, intensity_jitter=1.1, blur_noise_strength=1, downsample_probability=0.15
    ),
    "outlines": AugmentationConfig(
        True, 12, (0.85, 1.3), 0.06, 5, intensity_jitter=0.8, blur_noise_strength=1.2, downsample_probability=0.15
    ),
    "idconvnet-paper": AugmentationConfig(True, 15, (0.8, 1.2), 0, 10, intensity_jitter=0.5, identity_probability=0.5),
    "fusion-paper": AugmentationConfig(False, 20, (0.85, 1.2), 35 / 227, 50),
}


def downsample_maps(maps: Tensor, size: int, use_max: bool = False) -> Tensor:
    """Pool the square `maps` to `size` by `size` cells, by the mean or, with `use_max`, by the maximum."""
    kernel_size = math.ceil(maps.shape[-1] / size)
    if maps.shape[-1] % size:  # Apple's MPS can pool only to a size that divides the input size.
        planes = maps.reshape(-1, 1, *maps.shape[-2:])
        planes = functional.interpolate(planes, kernel_size * size, mode="bilinear")
        maps = planes.view(*maps.shape[:-2], kernel_size * size, -1)
    pool = functional.max_pool2d if use_max else functional.avg_pool2d
    return pool(maps, kernel_size)


def augment_batch(images: Tensor, config: AugmentationConfig, maps: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return `images` transformed at random, and `maps`, of any resolution, under the same affine transforms."""
    if maps is None:
        maps = images[:, :0, :1, :1]
    if config.rotation_deg or config.shift or config.flip:
        matrices = _sample_affine_matrices(images, config)
        images = _warp_affine(images, matrices)
        maps = _warp_affine(maps, matrices)
    if config.downsample_probability:
        images = _reduce_resolution(images, config.downsample_probability)
    if config.blur_noise_strength:
        images = _add_blur_and_noise(images, config.blur_noise_strength)
    if config.intensity_jitter:
        images = _jitter_intensity(images, config.intensity_jitter)
    return images.clamp(0, 1), maps


def _sample_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Return one value for each of `images`. They are sampled on the CPU, so that every device gives the same."""
    return to_device(torch.empty(len(images), 1, 1, 1).uniform_(low, high), images.device)


def _sample_affine_matrices(images: Tensor, config: AugmentationConfig) -> Tensor:
    angle = _sample_uniform(images, -1, 1) * math.radians(config.rotation_deg)
    shear = (_sample_uniform(images, -1, 1) * math.radians(config.shear_deg)).tan()
    scale = 1 / _sample_uniform(images, *config.zoom)
    flip_sign = _sample_uniform(images, -1, 1).sign() if config.flip else 1
    shift_x = _sample_uniform(images, -2, 2) * config.shift
    shift_y = _sample_uniform(images, -2, 2) * config.shift
    cos = angle.cos() * scale
    sin = angle.sin() * scale
    matrices = torch.cat([cos * flip_sign, shear * cos - sin, shift_x, sin * flip_sign, cos + shear * sin, shift_y], 1)
    if config.identity_probability:
        identity = to_device(torch.eye(2, 3).view(1, 6, 1, 1), images.device)
        matrices = torch.where(_sample_uniform(images, 0, 1) < config.identity_probability, identity, matrices)
    return matrices.view(-1, 2, 3)


def _warp_affine(images: Tensor, matrices: Tensor) -> Tensor:
    if not images.numel():
        return images
    # The grid equals that of `affine_grid`, whose matrix product is slow on a CPU.
    y, x = ((torch.arange(size, device=images.device) * 2 + 1) / size - 1 for size in images.shape[2:])
    x_axis, y_axis, translation = matrices[:, None, None].unbind(-1)
    grid = x[:, None] * x_axis + (y[:, None, None] * y_axis + translation)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _reduce_resolution(images: Tensor, probability: float) -> Tensor:
    size = int((0.3 + 0.45 * float(torch.rand(()))) * images.shape[-1])
    low_resolution = functional.interpolate(downsample_maps(images, size), images.shape[2:], mode="bilinear")
    return torch.where(_sample_uniform(images, 0, 1) < probability, low_resolution, images)


def _add_blur_and_noise(images: Tensor, strength: float) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    vertical_sums = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (vertical_sums[..., :-2] + vertical_sums[..., 1:-1] + vertical_sums[..., 2:]) / 9
    # A negative weight sharpens.
    images = images + (blurred - images) * (_sample_uniform(images, -0.8, 1) * strength)
    noise = to_device(torch.randn(images.shape[1:]), images.device)
    return images + noise * (_sample_uniform(images, -0.03, 0.03) * strength)


def _jitter_intensity(images: Tensor, strength: float) -> Tensor:
    gamma = (_sample_uniform(images, -0.3, 0.3) * strength).exp()
    contrast = 1 + _sample_uniform(images, -0.15, 0.15) * strength
    brightness = _sample_uniform(images, -0.06, 0.06) * strength
    return (images.clamp(1e-4, 1) ** gamma - 0.5) * contrast + 0.5 + brightness
