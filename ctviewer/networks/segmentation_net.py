"""A U-Net with a ResNet encoder that segments the lungs and their opacities on a CT slice, and classifies it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.evidence import EvidenceNet
from ctviewer.networks.network import create_conv_block, get_scaled_images
from ctviewer.networks.registry import NetworkConfig, register_network

_DECODER_WIDTHS = (96, 64, 32, 16)
"""The channel counts at strides 16, 8, 4 and 2."""


def _upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2)


class SegmentationNet(EvidenceNet):
    """Adds the output "outlines", of shape (batch, 2, size, size): the logits of lung and of opacity.

    One forward pass gives all outputs. The evidence map comes from the decoder at stride 4: a coarser map would spread
    a subpleural opacity over the chest wall. The image size must be a multiple of 16.
    """

    top_k_fraction = 0.008

    def __init__(self, class_count: int, backbone: str, negative_index: int) -> None:
        width16, width8, width4, width2 = _DECODER_WIDTHS
        super().__init__(class_count, backbone, negative_index, width4)
        self.reduce = create_conv_block(self.backbone.channel_count, width16, 1)
        self.widen = create_conv_block(width16, width16, dilation=3)  # Dilated convolution
        self.up16, self.up8, self.up4 = (nn.Conv2d(*widths, 1) for widths in pairwise(_DECODER_WIDTHS))
        self.skip8 = create_conv_block(128, width8, 1)
        self.skip4 = create_conv_block(64, width4, 1)
        self.skip2 = create_conv_block(1, width2, 5, 2)
        self.mix8, self.mix4, self.mix2 = (create_conv_block(width, width) for width in _DECODER_WIDTHS[1:])
        self.out = nn.Conv2d(width2, 2 * 4, 1)
        self.cause = nn.Conv2d(width16, width4, 1)  # Context projection
        self.mix_cause = create_conv_block(width4, width4, 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias[4:], -3)  # The prior probability of opacity is low.

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*super().output_names, "outlines")

    def compute_outputs(self, inputs: Mapping[str, Tensor], output_names: Sequence[str]) -> dict[str, Tensor]:
        features, segment_logits = self.forward_segmentation(get_scaled_images(inputs))
        return {**self.compute_head_outputs(features, output_names), "outlines": segment_logits}

    def forward_segmentation(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature map and the segment logits of `images`."""
        encoded4, encoded8, encoded16 = self.backbone.forward_stages(images)
        decoded16 = self.reduce(encoded16)
        decoded16 = decoded16 + self.widen(decoded16)
        decoded8 = self.mix8(self.skip8(encoded8) + _upsample(self.up16(decoded16)))
        decoded4 = self.mix4(self.skip4(encoded4) + _upsample(self.up8(decoded8)))
        decoded2 = self.mix2(self.skip2(4 * images - 2) + _upsample(self.up4(decoded4)))
        projected_context = functional.interpolate(self.cause(decoded16), scale_factor=4, mode="bilinear")
        context = self.mix_cause(decoded4 + projected_context)
        features = torch.cat([functional.softplus(self.signs(context).float(), beta=4), context.detach().float()], 1)
        return features, functional.pixel_shuffle(self.out(decoded2).float(), 2)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward_segmentation(images)[0]


@register_network("outlines")
def _create_segmentation_net(config: NetworkConfig) -> SegmentationNet:
    return SegmentationNet(config.class_count, config.spec.backbones[0], config.negative_index or 0)
