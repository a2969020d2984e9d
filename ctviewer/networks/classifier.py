"""The base classes of the 2-D classifiers."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from ctviewer.networks.gradcam import CAM_METHODS, forward_with_saliency
from ctviewer.networks.network import Network, get_scaled_images


class Classifier(Network):
    """Maps images of shape (batch, channels, size, size) in 0..1 to one logit for each class.

    The forward pass is split at the feature map that Grad-CAM uses, so no hooks are needed. The outputs are "logits"
    and, for each Grad-CAM method, maps of shape (batch, logits, rows, columns) with a maximum of 1.
    """

    saliency_channels: slice | None = slice(None)
    """The channels of the feature map that are aligned with the anatomy. None if no heatmap is meaningful."""

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("logits",) if self.saliency_channels is None else ("logits", *CAM_METHODS)

    def compute_outputs(self, inputs: Mapping[str, Tensor], output_names: Sequence[str]) -> dict[str, Tensor]:
        return self.compute_head_outputs(self.forward_features(get_scaled_images(inputs)), output_names)

    def compute_head_outputs(self, features: Tensor, output_names: Sequence[str]) -> dict[str, Tensor]:
        """Return "logits", and the outputs in `output_names` that depend only on `features`."""
        methods = [name for name in output_names if name in CAM_METHODS]
        if self.saliency_channels is None or not methods:
            return {"logits": self.forward_head(features)}
        logits, saliency_maps = forward_with_saliency(self.forward_head, features, self.saliency_channels, methods)
        return {"logits": logits, **saliency_maps}

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the feature map of `images` that Grad-CAM uses."""
        raise NotImplementedError

    def forward_head(self, features: Tensor) -> Tensor:
        """Return the logits for `features`."""
        raise NotImplementedError

    def compute_layer_activations(self, images: Tensor) -> dict[str, Tensor]:
        """Return the activations of a few layers for `images`, by layer title, for t-SNE."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


class SequentialClassifier(Classifier):
    """A classifier with one sequence of layers before its feature map and one after it."""

    features: nn.Sequential
    head: nn.Sequential

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features)

    def compute_layer_activations(self, images: Tensor) -> dict[str, Tensor]:
        features = self.features(images)
        dense_activations = self.head[:-1](features)
        return {
            "Early layer": self.features[: len(self.features) // 2](images),
            "Deep layer": features,
            "First dense layer": dense_activations,
            "Output": self.head[-1](dense_activations),
        }
