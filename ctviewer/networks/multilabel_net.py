"""An evidence network with an additional map and logit for each of several findings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.evidence import EVIDENCE_CHANNEL_COUNT, EvidenceNet
from ctviewer.networks.network import create_conv_block
from ctviewer.networks.registry import NetworkConfig, register_network

_CHANNELS_PER_FINDING = 4
_CONTEXT_CHANNEL_COUNT = 128
_TOP_K_CELLS = 4


class MultilabelNet(EvidenceNet):
    """The logits are those of the classes, then those of the findings. Adds the output "cells": the findings' maps.

    An effusion is identified by its position, and cardiomegaly relative to the chest. The findings' maps therefore also
    depend on each cell's coordinates and, through two dilated convolutions, on most of the image.
    """

    top_k_fraction = 0.055

    def __init__(self, class_count: int, backbone: str, negative_index: int, finding_count: int) -> None:
        super().__init__(class_count, backbone, negative_index)
        backbone_channel_count = self.backbone.channel_count
        finding_channel_count = finding_count * _CHANNELS_PER_FINDING
        self.finding_count = finding_count
        self.saliency_channels = slice(EVIDENCE_CHANNEL_COUNT + finding_channel_count)
        self.context = nn.Sequential(
            create_conv_block(backbone_channel_count + 2, _CONTEXT_CHANNEL_COUNT, dilation=2),
            create_conv_block(_CONTEXT_CHANNEL_COUNT, _CONTEXT_CHANNEL_COUNT, dilation=3),
        )
        # The evidence projections of the context and of the findings, and the findings' biases.
        self.context_signs = nn.Conv2d(_CONTEXT_CHANNEL_COUNT, EVIDENCE_CHANNEL_COUNT, 1, bias=False)
        nn.init.zeros_(self.context_signs.weight)
        self.finding_signs = nn.Conv2d(backbone_channel_count + _CONTEXT_CHANNEL_COUNT, finding_channel_count, 1)
        self.finding_floors = nn.Parameter(torch.full((finding_count, 1, 1), -5.0))

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*super().output_names, "cells")

    def compute_head_outputs(self, features: Tensor, output_names: Sequence[str]) -> dict[str, Tensor]:
        outputs = super().compute_head_outputs(features, output_names)
        if "cells" in output_names:
            outputs["cells"] = self.compute_finding_evidence(features)
        return outputs

    def forward_features(self, images: Tensor) -> Tensor:
        local_features = self.backbone(images)
        batch_size, _, row_count, column_count = local_features.shape
        y, x = (torch.linspace(-1, 1, count).to(local_features) for count in (row_count, column_count))
        coordinates = torch.stack(torch.meshgrid(y, x.abs(), indexing="ij")).expand(batch_size, -1, -1, -1)
        context = self.context(torch.cat([local_features, coordinates], 1))
        class_channels = self.signs(local_features) + self.context_signs(context)
        finding_channels = self.finding_signs(torch.cat([local_features, context], 1))
        evidence_channels = functional.softplus(torch.cat([class_channels, finding_channels], 1).float(), beta=4)
        return torch.cat([evidence_channels, local_features.detach().float()], 1)

    @torch.no_grad()
    def copy_finding(self, target_index: int, source: "MultilabelNet", source_index: int) -> None:
        """Copy the weights of finding `source_index` in `source` to finding `target_index`."""
        for name in ("finding_signs.weight", "finding_signs.bias", "finding_floors"):
            target_weights = self.get_parameter(name).unflatten(0, (self.finding_count, -1))
            source_weights = source.get_parameter(name).unflatten(0, (source.finding_count, -1))
            target_weights[target_index] = source_weights[source_index]

    def compute_finding_evidence(self, features: Tensor) -> Tensor:
        """Return the logit that each cell contains each finding, of shape (batch, findings, rows, columns)."""
        channels = features[:, EVIDENCE_CHANNEL_COUNT : self.saliency_channels.stop]
        return channels.unflatten(1, (self.finding_count, _CHANNELS_PER_FINDING)).sum(2) + self.finding_floors

    def compute_evidence_maps(self, features: Tensor) -> Tensor:
        finding_maps = self.compute_finding_evidence(features).sigmoid()
        return torch.cat([super().compute_evidence_maps(features), finding_maps], 1)

    def forward_head(self, features: Tensor) -> Tensor:
        finding_logits = self.compute_finding_evidence(features).flatten(2).topk(_TOP_K_CELLS).values.mean(2)
        return torch.cat([super().forward_head(features), finding_logits], 1)


@register_network("findings")
def _create_multilabel_net(config: NetworkConfig) -> MultilabelNet:
    return MultilabelNet(config.class_count, config.spec.backbones[0], config.negative_index or 0, config.finding_count)
