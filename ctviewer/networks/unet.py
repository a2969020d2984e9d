"""A small U-Net (Ronneberger et al. 2015) that segments the lungs and the heart on a frontal radiograph."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.network import Network, create_conv_block, get_scaled_images
from ctviewer.networks.registry import NetworkConfig, register_network

_WIDTHS = (16, 24, 40, 64, 96)


class UNet(Network):
    """Maps images of shape (batch, 1, 128, 128) in 0..1 to two outputs of logits.

    "outlines" has the shape (batch, segments, 128, 128), and "defects" the shape (batch, quality checks). The finest
    stage has stride 2: the masks are smooth, and stride 1 would cost four times as much.
    """

    def __init__(self, segment_count: int, quality_check_count: int) -> None:
        super().__init__()
        stem = nn.Sequential(create_conv_block(1, _WIDTHS[0], 5, 2), create_conv_block(_WIDTHS[0], _WIDTHS[0]))
        stages = (
            nn.Sequential(create_conv_block(in_width, width, stride=2), create_conv_block(width, width))
            for in_width, width in pairwise(_WIDTHS)
        )
        self.down = nn.ModuleList([stem, *stages])
        self.up = nn.ModuleList(
            create_conv_block(in_width + width, width) for in_width, width in pairwise(_WIDTHS[::-1])
        )
        self.out = nn.Conv2d(_WIDTHS[0], segment_count, 1)
        self.defects = nn.Sequential(
            nn.Flatten(), nn.Linear(_WIDTHS[-1] * 16, 64), nn.ReLU(), nn.Linear(64, quality_check_count)
        )

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("outlines", "defects")

    def compute_outputs(self, inputs: Mapping[str, Tensor], output_names: Sequence[str]) -> dict[str, Tensor]:
        return dict(zip(self.output_names, self(get_scaled_images(inputs)), strict=True))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skip_connections = []
        for stage in self.down:
            x = stage(x)
            skip_connections.append(x)
        quality_logits = self.defects(x)
        for stage, skip_connection in zip(self.up, skip_connections[-2::-1], strict=True):
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2), skip_connection], 1))
        return functional.interpolate(self.out(x).float(), scale_factor=2, mode="bilinear"), quality_logits


@register_network("unet")
def _create_unet(config: NetworkConfig) -> UNet:
    return UNet(**config.options)
