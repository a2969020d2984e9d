"""A classifier whose abnormality score is computed from a spatial evidence map.

The score is the mean of the map's highest cells. A border, a marker or scanner noise therefore cannot determine the
score without appearing in the map, where the training loss penalizes it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.backbone import Backbone
from ctviewer.networks.classifier import Classifier
from ctviewer.networks.registry import NetworkConfig, register_network

EVIDENCE_CHANNEL_COUNT = 16


class EvidenceNet(Classifier):
    """Adds the output "evidence", of shape (batch, logits, rows, columns): each cell's probability.

    The evidence is a positively weighted sum of non-negative channels. Grad-CAM++ keeps only positive gradients, so on
    an ordinary layer it drops the negative evidence and highlights the whole image. On these channels it drops nothing.
    """

    saliency_channels = slice(EVIDENCE_CHANNEL_COUNT)
    top_k_fraction = 0.035
    """The fraction of the cells, highest evidence first, whose mean is the score."""

    def __init__(self, class_count: int, backbone: str, negative_index: int, context_channel_count: int = 0) -> None:
        """`context_channel_count` is the input width of the evidence projection. 0 means the backbone's width."""
        super().__init__()
        self.negative_index = negative_index
        self.backbone = Backbone(backbone)
        self.context_channel_count = context_channel_count or self.backbone.channel_count
        self.signs = nn.Conv2d(self.context_channel_count, EVIDENCE_CHANNEL_COUNT, 1)  # Evidence projection
        self.gains = nn.Parameter(torch.zeros(1, EVIDENCE_CHANNEL_COUNT, 1, 1))  # Channel weights, before softplus
        self.floor = nn.Parameter(torch.full((1,), -5.0))  # Evidence bias
        self.kinds = nn.Linear(self.context_channel_count, class_count - 1)  # Classifier of the abnormal subtypes

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*super().output_names, "evidence")

    def compute_head_outputs(self, features: Tensor, output_names: Sequence[str]) -> dict[str, Tensor]:
        outputs = super().compute_head_outputs(features, output_names)
        if "evidence" in output_names:
            outputs["evidence"] = self.compute_evidence_maps(features)
        return outputs

    def forward_features(self, images: Tensor) -> Tensor:
        context = self.backbone(images)
        # Subtype classification encourages shortcut learning, so its gradient must not reach the backbone.
        return torch.cat([functional.softplus(self.signs(context), beta=4), context.detach()], 1)

    def compute_evidence(self, features: Tensor) -> Tensor:
        """Return the logit that each cell of `features` is abnormal, of shape (batch, rows, columns)."""
        return (features[:, :EVIDENCE_CHANNEL_COUNT] * functional.softplus(self.gains)).sum(1) + self.floor

    def compute_evidence_maps(self, features: Tensor) -> Tensor:
        """Return the output "evidence" for `features`. The map of the negative class is 0."""
        probabilities = self.compute_evidence(features).sigmoid()[:, None]
        class_indices = range(self.kinds.out_features + 1)
        return torch.cat([probabilities * (index != self.negative_index) for index in class_indices], 1)

    def forward_head(self, features: Tensor) -> Tensor:
        cell_logits = self.compute_evidence(features).flatten(1)
        top_k = max(round(self.top_k_fraction * cell_logits.shape[1]), 1)
        score = cell_logits.topk(top_k).values.mean(1, keepdim=True)
        pooled_context = features[:, -self.context_channel_count :].mean((2, 3))
        abnormal_logits = score + self.kinds(pooled_context).float().log_softmax(1)
        index = self.negative_index
        return torch.cat([abnormal_logits[:, :index], torch.zeros_like(score), abnormal_logits[:, index:]], 1)

    def compute_layer_activations(self, images: Tensor) -> dict[str, Tensor]:
        features = self.forward_features(images)
        return {
            "Deep layer": features[:, -self.context_channel_count :],
            "Signs": features[:, self.saliency_channels],
            "Output": self.forward_head(features),
        }


@register_network("evidence")
def _create_evidence_net(config: NetworkConfig) -> EvidenceNet:
    return EvidenceNet(config.class_count, config.spec.backbones[0], config.negative_index or 0)
