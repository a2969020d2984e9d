"""ImageNet networks that take one grayscale or color-mapped image."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.device import to_device
from ctviewer.networks.registry import BACKBONES
from ctviewer.networks.resnet import ShortResNet


def _create_feature_extractor(name: str) -> Any:
    if name == "resnet18-short":
        return ShortResNet()
    import timm

    return timm.create_model(BACKBONES[name].hub_name, pretrained=False, num_classes=0)


def _create_rgb_constant(values: tuple[float, ...], like: Tensor) -> Tensor:
    return to_device(torch.tensor(values, dtype=like.dtype), like.device).view(1, 3, 1, 1)


class StageFusion(nn.Module):
    """Adds a fine feature map, a coarse one and the mean of the coarse one, at the resolution of the first."""

    def __init__(self, fine_count: int, coarse_count: int, channel_count: int) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Sequential(nn.Conv2d(count, channel_count, 1, bias=False), nn.BatchNorm2d(channel_count))
            for count in (fine_count, coarse_count)
        )
        self.context = nn.Conv2d(channel_count, channel_count, 1)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        coarse = self.coarse(coarse)
        coarse = coarse + self.context(coarse.mean((2, 3), keepdim=True))
        return (self.fine(fine) + functional.interpolate(coarse, fine.shape[2:], mode="bilinear")).relu()


class Backbone(nn.Module):
    """Returns the last feature map. The weights are random until `load_pretrained` is called."""

    def __init__(self, name: str, use_colormap: bool = False) -> None:
        super().__init__()
        spec = BACKBONES[name]
        self.name = name
        self.use_colormap = use_colormap
        self.channel_count = spec.channel_count
        self.net = _create_feature_extractor(name)
        self._mean = self.net.pretrained_cfg["mean"]
        self._std = self.net.pretrained_cfg["std"]
        for module_name in spec.removed_modules:
            setattr(self.net, module_name, nn.Identity())
        self.fusion = None
        if spec.is_pyramid:
            fine_stage, coarse_stage = self.net.feature_info[-2:]
            self.fusion = StageFusion(fine_stage["num_chs"], coarse_stage["num_chs"], spec.channel_count)

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        """Load timm's ImageNet `weights`, ignoring those of layers that this backbone lacks."""
        self.net.load_state_dict({key: weights[key] for key in self.net.state_dict() if key in weights})

    def freeze_stages(self, stage_count: int) -> None:
        """Freeze the stem and the first `stage_count` stages, which are the most expensive to train."""
        last_name = self.net.feature_info[stage_count]["module"]
        for name, module in self.net.named_modules():
            if name == last_name:
                module.requires_grad_(False)
                break
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def _normalize_images(self, images: Tensor) -> Tensor:
        if self.use_colormap:  # MATLAB's jet, as in the papers
            images = (1.5 - (4 * images - _create_rgb_constant((3, 2, 1), images)).abs()).clamp(0, 1)
        mean = _create_rgb_constant(self._mean, images)
        std = _create_rgb_constant(self._std, images)
        return ((images - mean) / std).contiguous(memory_format=torch.channels_last)

    def forward_stages(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the feature maps of `images` at strides 4, 8 and 16. Only "resnet18-short" supports it."""
        return self.net.forward_stages(self._normalize_images(images))

    def forward(self, images: Tensor) -> Tensor:
        images = self._normalize_images(images)
        if self.fusion is None:
            return self.net.forward_features(images)
        return self.fusion(*self.net.forward_intermediates(images, indices=2, intermediates_only=True))
