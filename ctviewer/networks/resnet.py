"""ResNet-18 (He et al. 2016) up to its third stage, with timm's parameter names.

The default models use it instead of timm's, because importing timm takes as long as analyzing a whole series.
"""

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class BasicBlock(nn.Module):
    """ResNet's basic residual block."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class ShortResNet(nn.Module):
    """ResNet-18, truncated after its third stage."""

    def __init__(self) -> None:
        super().__init__()
        self.pretrained_cfg = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        self.feature_info = [{"module": name} for name in ("maxpool", "layer1", "layer2", "layer3")]
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(BasicBlock(in_channels, out_channels), BasicBlock(out_channels, out_channels))
            for in_channels, out_channels in ((64, 64), (64, 128), (128, 256))
        )

    def forward_stages(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output of each stage for `x`."""
        # ReLU and max pooling commute, and in this order ReLU processes a quarter of the values.
        stage1 = self.layer1(self.maxpool(self.bn1(self.conv1(x))).relu())
        stage2 = self.layer2(stage1)
        return stage1, stage2, self.layer3(stage2)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.forward_stages(x)[-1]


def _fold_batch_norm(parent: nn.Module, conv_name: str, norm_name: str) -> None:
    setattr(parent, conv_name, fuse_conv_bn_eval(getattr(parent, conv_name), getattr(parent, norm_name)))
    setattr(parent, norm_name, nn.Identity())


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm of a `ShortResNet` in `network` into the preceding convolution, for inference only."""
    for module in list(network.modules()):
        if isinstance(module, BasicBlock | ShortResNet):
            _fold_batch_norm(module, "conv1", "bn1")
        if isinstance(module, BasicBlock):
            _fold_batch_norm(module, "conv2", "bn2")
            if module.downsample:
                _fold_batch_norm(module.downsample, "0", "1")
