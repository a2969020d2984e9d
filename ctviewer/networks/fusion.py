"""Attallah's radiomics fusion: ResNets on the DWT and GLCM images, fused through the DCT."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from ctviewer.networks.backbone import Backbone
from ctviewer.networks.pretrained import PooledClassifier
from ctviewer.networks.registry import NetworkConfig, register_network

_INPUT_CHANNELS = ("dwt", "glcm")


def _get_coefficient_count(backbone: str) -> int:
    """Return the number of DCT coefficients that are retained of the features of `backbone`."""
    return 700 if backbone == "resnet101" else 500


@cache
def _compute_dct_basis(length: int, row_count: int) -> Tensor:
    """Return the first `row_count` rows of the orthonormal DCT-II matrix of size `length`."""
    with torch.inference_mode(False):
        positions = torch.arange(length, dtype=torch.float64) + 0.5
        angles = torch.outer(torch.arange(row_count), positions) * math.pi / length
        basis = angles.cos() * math.sqrt(2 / length)
        basis[0] /= math.sqrt(2)
        return basis.float()


class FusionNet(PooledClassifier):
    """The feature map has every DWT branch, then every GLCM branch. Only the DWT branches are aligned with anatomy."""

    def __init__(self, class_count: int, backbones: tuple[str, ...]) -> None:
        super().__init__()
        branches = [Backbone(name, use_colormap=True) for _ in _INPUT_CHANNELS for name in backbones]
        self.branches = nn.ModuleList(branches)
        self._channel_counts = [branch.channel_count for branch in branches]
        self._coefficient_counts = [_get_coefficient_count(name) for name in backbones]
        self.head = nn.Linear(sum(self._coefficient_counts), class_count)
        self.saliency_channels = slice(sum(self._channel_counts) // 2)

    def forward_features(self, images: Tensor) -> Tensor:
        backbone_count = len(self._coefficient_counts)
        features = [branch(images[:, index // backbone_count, None]) for index, branch in enumerate(self.branches)]
        return torch.cat(features, 1)

    def pool_features(self, features: Tensor) -> Tensor:
        branch_vectors = features.mean((2, 3)).split(self._channel_counts, 1)
        backbone_count = len(self._coefficient_counts)
        coefficients = []
        for index, coefficient_count in enumerate(self._coefficient_counts):
            vector = torch.cat([branch_vectors[index], branch_vectors[backbone_count + index]], 1)
            coefficients.append(vector @ _compute_dct_basis(vector.shape[1], coefficient_count).to(vector).T)
        return torch.cat(coefficients, 1)


@register_network("fusion")
def _create_fusion_net(config: NetworkConfig) -> FusionNet:
    return FusionNet(config.class_count, config.spec.backbones)
