"""An ImageNet backbone, global average pooling and a head, for fine-tuning and transfer learning."""

from collections.abc import Mapping

from torch import Tensor, nn

from ctviewer.networks.backbone import Backbone
from ctviewer.networks.classifier import Classifier
from ctviewer.networks.heads import FITTED_HEADS, FittedHead, create_dense_head
from ctviewer.networks.registry import NetworkConfig, register_network


class PooledClassifier(Classifier):
    """A classifier whose head takes one feature vector for each image, and can be replaced by a `FittedHead`."""

    head: nn.Module

    def pool_features(self, features: Tensor) -> Tensor:
        """Return one vector for each image in `features`."""
        return features.mean((2, 3))

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(self.pool_features(features))

    def set_head(self, head: nn.Module) -> None:
        """Replace the head. If `head` is not differentiable, the network has no Grad-CAM outputs."""
        self.head = head
        if isinstance(head, FittedHead) and not head.is_differentiable:
            self.saliency_channels = None

    def prepare_for_weights(self, state_dict: Mapping[str, Tensor], config: NetworkConfig) -> None:
        if head_type := FITTED_HEADS.get(config.spec.head):
            head_names = (name for name in state_dict if name.startswith("head."))
            self.set_head(head_type({name.removeprefix("head."): state_dict[name] for name in head_names}))

    def compute_layer_activations(self, images: Tensor) -> dict[str, Tensor]:
        features = self.forward_features(images)
        pooled_features = self.pool_features(features)
        activations = {"Deep layer": features, "Pooled features": pooled_features}
        if isinstance(self.head, nn.Sequential):
            activations["First dense layer"] = self.head[:-1](pooled_features)
        return activations | {"Output": self.head(pooled_features)}


class PretrainedClassifier(PooledClassifier):
    """An ImageNet backbone with a head on its pooled features."""

    def __init__(self, class_count: int, backbone: str, input_channel: str = "image", head: str = "linear") -> None:
        super().__init__()
        self.backbone = Backbone(backbone, use_colormap=input_channel != "image")
        create_head = create_dense_head if head == "dense" else nn.Linear
        self.head = create_head(self.backbone.channel_count, class_count)
        if input_channel == "glcm":
            self.saliency_channels = None

    def forward_features(self, images: Tensor) -> Tensor:
        return self.backbone(images)

    def compute_layer_activations(self, images: Tensor) -> dict[str, Tensor]:
        stage_outputs: list[Tensor] = []
        stage = self.backbone.net.get_submodule(self.backbone.net.feature_info[1]["module"])
        with stage.register_forward_hook(lambda _module, _inputs, output: stage_outputs.append(output.clone())):
            activations = super().compute_layer_activations(images)
        return {"Early layer": stage_outputs[0]} | activations


@register_network("pretrained")
def _create_pretrained_classifier(config: NetworkConfig) -> PretrainedClassifier:
    spec = config.spec
    return PretrainedClassifier(config.class_count, spec.backbones[0], config.input_channels[0], spec.head)
