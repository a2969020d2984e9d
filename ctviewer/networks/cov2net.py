"""COV2Net (Moujahid et al.). The paper's layer table is not available, so this is a compact reconstruction."""

from torch import nn

from ctviewer.networks.classifier import SequentialClassifier
from ctviewer.networks.network import create_conv_block
from ctviewer.networks.registry import NetworkConfig, register_network


class Cov2Net(SequentialClassifier):
    """The paper's three input channels repeat one grayscale radiograph, so one is used."""

    cell_centers = (7.5, 16)

    def __init__(self, class_count: int, image_size: int = 224) -> None:
        super().__init__()
        self.features = nn.Sequential(
            create_conv_block(1, 16, kernel_size=5, stride=2),
            nn.MaxPool2d(2),
            create_conv_block(16, 32),
            nn.MaxPool2d(2),
            create_conv_block(32, 64),
            nn.MaxPool2d(2),
            create_conv_block(64, 96),
            create_conv_block(96, 96),
        )
        self.head = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(96 * ((image_size + 1) // 32) ** 2, 128),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(128, class_count),
        )


@register_network("cov2net")
def _create_cov2net(config: NetworkConfig) -> Cov2Net:
    return Cov2Net(config.class_count, config.image_size)
