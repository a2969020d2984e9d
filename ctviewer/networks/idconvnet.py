"""IDConv-Net as Islam et al. describe it. The paper gives no filter counts, so those are ours."""

from torch import Tensor, nn

from ctviewer.networks.classifier import SequentialClassifier
from ctviewer.networks.network import create_conv_block
from ctviewer.networks.registry import NetworkConfig, register_network


class ZScore(nn.Module):
    """Scales each image to a mean of 0 and a standard deviation of 1."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - images.mean((2, 3), keepdim=True)) / (images.std((2, 3), keepdim=True) + 1e-4)


class IdConvNet(SequentialClassifier):
    """A softmax over two logits is the paper's sigmoid, and also supports more classes."""

    cell_centers = (8, 16)

    def __init__(self, class_count: int, image_size: int = 128) -> None:
        super().__init__()
        layers: list[nn.Module] = [ZScore()]
        for in_channels, out_channels in ((1, 16), (16, 32), (32, 48), (48, 96)):
            layers += [create_conv_block(in_channels, out_channels), nn.MaxPool2d(2)]
        self.features = nn.Sequential(*layers, create_conv_block(96, 32))
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * (image_size // 16) ** 2, 1024),
            nn.ReLU(),
            nn.Linear(1024, class_count),
        )


@register_network("idconvnet")
def _create_idconvnet(config: NetworkConfig) -> IdConvNet:
    return IdConvNet(config.class_count, config.image_size)
