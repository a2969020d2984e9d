"""Simulates lesions and variation between sites, for the recipes `robust` and `findings`.

Images have values in [0, 1] and shape (batch, 1, size, size). Target maps have a lower resolution.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ctviewer.imaging.series import ImageType
from ctviewer.training.engine.augmentation import downsample_maps

LESIONS, LUNGS, LESIONS_ANNOTATED, LUNGS_ANNOTATED = range(4)
"""The channels of the target maps. An ANNOTATED channel is 255 everywhere if its mask is ground truth."""
FIRST_FINDING = 3
"""In the recipe `findings`, the masks of the findings start at this channel, and there is no LUNGS_ANNOTATED."""
_DEPENDENT_OPACITY_PROBABILITY = 0.45
_TISSUE_INTENSITY = 220 / 255


def _sample_uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def _sample_noise(grid_size: int, size: int) -> Tensor:
    return functional.interpolate(torch.randn(1, 1, grid_size, grid_size), size, mode="bicubic")


def _sample_point(mask: Tensor) -> Tensor | None:
    """Return the row and column of a random pixel of `mask`, or None if it is empty."""
    points = torch.nonzero(mask)
    return points[int(torch.randint(len(points), ()))] if len(points) else None


def simulate_site_variation(images: Tensor, maps: Tensor, image_type: ImageType | None) -> tuple[Tensor, Tensor]:
    """Return `images` and `maps` with the random variation that suits `image_type`, or unchanged if it is None."""
    if image_type == "ct":
        return _add_dependent_opacity(images, maps), maps
    if image_type:
        return simulate_radiograph_style(images, maps)
    return images, maps


def _add_dependent_opacity(images: Tensor, maps: Tensor) -> Tensor:
    """Increase CT lung density toward the back: as a gradient over its depth, or in a subpleural band."""
    batch_size, _, size, _ = images.shape
    lungs = functional.interpolate(functional.avg_pool2d(maps[:, LUNGS, None], 3, 1, 1), size, mode="bilinear")
    pleural_distance = lungs.flip(2).cumsum(2).flip(2) / size  # The depth of lung posterior to each pixel.
    y = torch.linspace(0, 1, size, device=images.device)[:, None]
    posterior_y = (y * (lungs > 0.5)).amax((2, 3), keepdim=True)
    gate, band_strength, band_width, gradient_strength = torch.rand(4, batch_size, 1, 1, 1).to(images.device)
    band = (-pleural_distance / (0.02 + 0.07 * band_width) - (posterior_y - y).abs() / 0.15).exp()
    density = 0.55 * band_strength * band + 0.22 * gradient_strength * y**2
    return images + (gate < _DEPENDENT_OPACITY_PROBABILITY) * density * lungs * (_TISSUE_INTENSITY - images).relu()


def paste_lesion(image: Tensor, lungs: Tensor, donor_image: Tensor, donor_mask: Tensor) -> Tensor | None:
    """Paste the lesion `donor_mask` of the CT slice `donor_image` into `image`, in place.

    Returns the mask of the new lesion, or None if it hardly overlaps `lungs`.
    """
    # Smooth noise fragments the mask, so that small and patchy lesions are frequent too.
    noise = functional.interpolate(torch.rand(1, 1, 7, 7), donor_mask.shape[2:], mode="bicubic").to(donor_mask)
    donor_mask = donor_mask * ((noise - _sample_uniform(0, 0.7)) * 6).clamp(0, 1)
    if torch.rand(()) < 0.5:
        donor_image = donor_image.flip(3)
        donor_mask = donor_mask.flip(3)
    lesion = functional.avg_pool2d(donor_mask, 3, 1, 1) * lungs
    if lesion.mean() < 0.008:
        return None
    if torch.rand(()) < 0.5:  # Use only the shape, as ground glass over the vessels and noise of `image`.
        donor_image = image + (_TISSUE_INTENSITY - image) * _sample_uniform(0.2, 0.55)
    image += functional.interpolate(lesion, image.shape[2:], mode="bilinear") * (donor_image - image).relu()
    return lesion[0, 0]


def add_opacity(image: Tensor, lungs: Tensor) -> Tensor | None:
    """Add a patchy opacity to the radiograph `image`, in place. Returns its mask, or None if `lungs` is empty."""
    map_size = len(lungs)
    size = image.shape[-1]
    center = _sample_point(lungs > 0.5)
    if center is None:
        return None
    coordinates = torch.arange(map_size).to(lungs)
    y = (coordinates - center[0]) / (map_size * _sample_uniform(0.07, 0.2))
    x = (coordinates - center[1]) / (map_size * _sample_uniform(0.07, 0.2))
    soft_mask = (-((y[:, None] ** 2 + x**2) ** 1.5)).exp() * functional.avg_pool2d(lungs[None, None], 5, 1, 2)
    octaves = [_sample_noise(grid_size, size) * weight for grid_size, weight in ((10, 0.25), (22, 0.2), (45, 0.12))]
    texture = (1 + torch.stack(octaves).sum(0) * _sample_uniform(0, 1.4)).clamp(0, 2).to(image)
    density = functional.interpolate(soft_mask, size, mode="bilinear") * texture * _sample_uniform(0.25, 0.65)
    image += density.clamp(0, 0.9) * (0.92 - image).relu()
    return (2 * soft_mask[0, 0] - 0.3).clamp(0, 1)


def add_nodule(image: Tensor, lungs: Tensor) -> Tensor | None:
    """Add the projection of an irregular sphere to the radiograph `image`, in place.

    Returns its mask, or None if `lungs` is empty.
    """
    map_size = len(lungs)
    size = image.shape[-1]
    point = _sample_point(lungs > 0.9)
    if point is None:
        return None
    center = (point + 0.5) / map_size
    radius = 0.014 * 5.5 ** _sample_uniform(0, 1)
    coordinates = (torch.arange(size).to(lungs) + 0.5) / size
    y = (coordinates - center[0]) / radius
    x = (coordinates - center[1]) / radius
    noise = _sample_noise(24, size).to(image)
    thickness = (1 - (y[:, None] * _sample_uniform(0.8, 1.25)) ** 2 - x**2 + 0.2 * noise.clamp(-2, 2)).relu().sqrt()
    image += (thickness * _sample_uniform(0.14, 0.36) * (1 + 6 * radius)).clamp(max=0.85) * (0.92 - image).relu()
    return (3 * downsample_maps(thickness, map_size, use_max=True)[0, 0]).clamp(max=1)


def simulate_radiograph_style(images: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Vary the local contrast of `images`, as between vendors, and the chest shape, which tapers in small children."""
    batch_size, _, size, _ = images.shape
    grid_size = int(torch.randint(12, 30, ()))
    local_mean = functional.interpolate(images, grid_size, mode="bilinear", antialias=True)
    local_mean = functional.avg_pool2d(local_mean, 3, 1, 1, count_include_pad=False)
    local_mean = functional.interpolate(local_mean, size, mode="bilinear")
    contrast = torch.empty(batch_size, 1, 1, 1).uniform_(-0.55, 1.3).exp().to(images.device)
    images = (local_mean + (images - local_mean) * contrast).clamp(0, 1)
    taper, width, curvature = torch.empty(3, batch_size, 1, 1).uniform_(-1, 1).to(images.device)

    def warp_batch(batch: Tensor) -> Tensor:
        coordinates = torch.linspace(-1, 1, batch.shape[-1], device=batch.device)
        y, x = torch.meshgrid(coordinates, coordinates, indexing="ij")
        source_x = x * (1 - (0.1 + 0.16 * taper) * y) * (1 + 0.08 * width)
        source_y = y + 0.12 * curvature * (x**2 - 0.4)
        grid = torch.stack([source_x, source_y], -1)
        return functional.grid_sample(batch, grid, padding_mode="reflection", align_corners=True)

    return warp_batch(images), warp_batch(maps)
