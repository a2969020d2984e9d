"""The registry of architectures, and the tables of backbones and heads. Importing it does not import torch."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ctviewer import networks

if TYPE_CHECKING:
    from torch import nn

IMAGE_INPUT = "pictures"
"""The input name of every 2-D network. Stored ONNX graphs use it."""
VOLUME_INPUT = "volume"
"""The input name of every 3-D network."""
LESION_PATCH_SIZE = 32
"""The edge length of the lesion segmenter's input, in voxels."""


@dataclass(frozen=True)
class BackboneSpec:
    """An ImageNet network that a recipe can start from."""

    title: str
    hub_name: str
    """The model name in timm, and under timm/ on huggingface.co."""
    channel_count: int
    download_mb: int
    gmacs: float
    """Billions of multiply-adds for a 224-pixel image, for time estimates."""
    removed_modules: tuple[str, ...] = ()
    is_pyramid: bool = False
    """Whether its last two stages are merged into `channel_count` channels at stride 16."""


BACKBONES = {
    "resnet18": BackboneSpec("ResNet-18", "resnet18.tv_in1k", 512, 47, 1.8),
    "resnet18-short": BackboneSpec("ResNet-18, three stages", "resnet18.tv_in1k", 256, 47, 1.4),
    "resnet50": BackboneSpec("ResNet-50", "resnet50.a1_in1k", 2048, 103, 4.1),
    "resnet101": BackboneSpec("ResNet-101", "resnet101.a1_in1k", 2048, 179, 7.8),
    "vgg16": BackboneSpec("VGG-16", "vgg16.tv_in1k", 512, 554, 15.4, ("pre_logits",)),
    "mobilenet": BackboneSpec("MobileNetV2", "mobilenetv2_100.ra_in1k", 1280, 15, 0.8),
    "mobilenet-v3": BackboneSpec(
        "MobileNetV3", "mobilenetv3_large_100.ra_in1k", 128, 22, 0.6, ("conv_head",), is_pyramid=True
    ),
    "convnext-tiny": BackboneSpec(
        "ConvNeXt-T", "convnext_tiny.fb_in22k_ft_in1k", 128, 115, 4.5, ("head",), is_pyramid=True
    ),
    "densenet201": BackboneSpec("DenseNet-201", "densenet201.tv_in1k", 1920, 82, 5.5),
    "xception": BackboneSpec("Xception", "legacy_xception.tf_in1k", 2048, 92, 4.6),
}

HEADS = {
    "linear": "Linear layer",
    "dense": "Dense head",
    "logistic": "Logistic regression",
    "svm": "SVM, radial",
    "svm-linear": "SVM, linear",
    "svm-quadratic": "SVM, quadratic",
    "svm-cubic": "SVM, cubic",
    "forest": "Random forest",
    "tree": "Decision tree",
    "knn": "k nearest neighbours",
}


@dataclass(frozen=True)
class NetworkSpec:
    """The `network` entry of a model card. The field names are stored keys."""

    architecture: str
    """A name that was passed to `register_network`."""
    backbones: tuple[str, ...] = ()
    head: str = "linear"


@dataclass(frozen=True)
class NetworkConfig:
    """The arguments of a network factory. A card's preprocessing and tasks supply all but `spec`."""

    spec: NetworkSpec
    image_size: int = 0
    input_channels: tuple[str, ...] = ("image",)
    class_count: int = 0
    negative_index: int | None = None
    finding_count: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that are specific to one architecture."""


@dataclass(frozen=True)
class TensorSpec:
    """The shape and NumPy dtype name of a network input. The field names are stored keys."""

    shape: tuple[int, ...]
    dtype: str = "uint8"


NetworkFactory = Callable[[NetworkConfig], "nn.Module"]
_FACTORIES: dict[str, NetworkFactory] = {}


def register_network(architecture: str) -> Callable[[NetworkFactory], NetworkFactory]:
    """Return a decorator that registers a factory under the name `architecture`."""

    def register_factory(factory: NetworkFactory) -> NetworkFactory:
        _FACTORIES[architecture] = factory
        return factory

    return register_factory


def create_network(config: NetworkConfig) -> Any:
    """Return an untrained `Network` for `config`. Raises KeyError if no file registers its architecture."""
    architecture = config.spec.architecture
    if architecture not in _FACTORIES:
        for module in pkgutil.iter_modules(networks.__path__, f"{networks.__name__}."):
            importlib.import_module(module.name)
    return _FACTORIES[architecture](config)
