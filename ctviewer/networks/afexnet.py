"""AFEX-Net and AFEX-Net* (Zahedi Nasab et al.), reconstructed from the paper's parameter counts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctviewer.networks.classifier import SequentialClassifier
from ctviewer.networks.registry import NetworkConfig, register_network

_LEAKY_RELU_SLOPE = 0.01


class GatedActivation(nn.Module):
    """s(wx) * LeakyReLU(x) + (1 - s(wx)) * PReLU(x), with one w for each element."""

    def __init__(self, channels: int, map_size: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.empty(1, channels, map_size, map_size).uniform_(-1, 1))
        self.slope = nn.Parameter(torch.full((1,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        # The first feature maps take 1 MB for each image, so a single sample fits in the CPU cache.
        if x.is_cpu and len(x) > 1 and self.gate.numel() > 100_000:
            return torch.cat([self.forward(sample) for sample in x.split(1)])
        # Both branches are x above zero, so the gate only chooses the slope below it.
        negative = functional.hardtanh(x, -torch.inf, 0)
        slope = torch.addcmul(self.slope - 1, torch.sigmoid(self.gate * negative), _LEAKY_RELU_SLOPE - self.slope)
        return torch.addcmul(x, negative, slope)


class NormalizedConvolution(nn.Module):
    """Batch norm of the one input channel, then an unpadded convolution.

    The norm's gain and shift are folded into the kernel. That is the same function, but training no
    longer needs the gradient of the image, which took a third of each step.
    """

    def __init__(self, out_channels: int, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(1, affine=False)
        self.gain = nn.Parameter(torch.ones(1))
        self.shift = nn.Parameter(torch.zeros(1))
        self.convolution = nn.Conv2d(1, out_channels, kernel_size, stride)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.convolution.weight
        bias = self.convolution.bias
        assert bias is not None
        shifted_bias = bias + self.shift * weight.sum((1, 2, 3))
        return functional.conv2d(self.norm(x), self.gain * weight, shifted_bias, self.convolution.stride)


class MixedPool(nn.Module):
    """a * max + (1 - a) * mean over 3x3 cells, with one a in [0, 1] for each output element."""

    def __init__(self, channels: int, map_size: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.zeros(1, channels, map_size, map_size))

    def forward(self, x: Tensor) -> Tensor:
        mean = functional.avg_pool2d(x, 3, ceil_mode=True)
        maximum = functional.max_pool2d(x, 3, ceil_mode=True)
        return mean + torch.sigmoid(self.mix) * (maximum - mean)


def _create_same_padding(map_size: int, kernel_size: int, stride: int) -> nn.ZeroPad2d:
    """Return Keras's "same" padding for a map of `map_size` pixels. An odd pixel is added at the end."""
    total_padding = (-(-map_size // stride) - 1) * stride + kernel_size - map_size
    return nn.ZeroPad2d((total_padding // 2, total_padding - total_padding // 2) * 2)


class AfexNet(SequentialClassifier):
    """`adaptive=False` gives AFEX-Net*. Grad-CAM uses the 8x8 feature maps, as the last ones are 1x1."""

    def __init__(self, class_count: int, image_size: int = 200, adaptive: bool = True) -> None:
        super().__init__()
        map_sizes = [(image_size - 11) // 4 + 1]
        for stride in (3, 2, 3, 2, 3):
            map_sizes.append(-(-map_sizes[-1] // stride))

        def create_activation(channels: int, stage: int) -> nn.Module:
            return GatedActivation(channels, map_sizes[stage]) if adaptive else nn.ReLU()

        def create_pooling(channels: int, stage: int) -> list[nn.Module]:
            pooling = MixedPool(channels, map_sizes[stage]) if adaptive else nn.MaxPool2d(3, ceil_mode=True)
            return [pooling, nn.BatchNorm2d(channels)]

        padding = _create_same_padding(map_sizes[1], 5, 2)
        self.features = nn.Sequential(
            NormalizedConvolution(96, 11, 4),
            create_activation(96, 0),
            *create_pooling(96, 1),
            padding,
            nn.Conv2d(96, 256, 5, 2),
            create_activation(256, 2),
        )
        self.head = nn.Sequential(
            *create_pooling(256, 3),
            nn.Conv2d(256, 384, 3, padding=1),
            _create_same_padding(map_sizes[3], 3, 2),
            nn.Conv2d(384, 256, 3, 2),
            create_activation(256, 4),
            *create_pooling(256, 5),
            nn.Flatten(),
            # The paper's 6x6 and 1x1 convolutions see a 1x1 map, which makes them dense layers.
            nn.Linear(256 * map_sizes[5] ** 2, 192),
            nn.ReLU(),
            nn.Dropout(0.4),
            nn.Linear(192, 96),
            nn.ReLU(),
            nn.Dropout(0.4),
            nn.Linear(96, class_count),
        )
        self.cell_centers = (9.5 + 12 * (2 - padding.padding[0]), 24)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and not layer.weight.is_meta:
                std = (2 / layer.weight[0].numel()) ** 0.5
                nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)


@register_network("afexnet")
def _create_afexnet(config: NetworkConfig) -> AfexNet:
    return AfexNet(config.class_count, config.image_size)


@register_network("afexnet-plain")
def _create_plain_afexnet(config: NetworkConfig) -> AfexNet:
    return AfexNet(config.class_count, config.image_size, adaptive=False)
