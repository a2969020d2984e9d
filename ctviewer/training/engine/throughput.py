"""Measures the training throughput of this machine, for the wizard's time estimates."""

import time

import torch

from ctviewer.networks.device import move_to_device, select_device
from ctviewer.networks.network import create_conv_block

_CHANNEL_COUNT = 96
_IMAGE_SIZE = 24
_REPEAT_COUNT = 6
_CONVOLUTIONS_PER_STEP = 8
"""Three forward passes, three weight gradients and two input gradients."""
_NETWORK_EFFICIENCY = 0.75
"""The throughput of a complete network relative to that of these layers."""


def measure_gmacs_per_s() -> float:
    """Return billions of multiply-accumulates per second, from training steps of three 3x3 convolutions."""
    device = select_device()
    batch_size = 8 if device.type == "cpu" else 64
    network = move_to_device(
        torch.nn.Sequential(*(create_conv_block(_CHANNEL_COUNT, _CHANNEL_COUNT) for _ in range(3))), device
    )
    inputs = torch.rand(batch_size, _CHANNEL_COUNT, _IMAGE_SIZE, _IMAGE_SIZE, device=device)
    durations_s = []
    for _ in range(_REPEAT_COUNT):
        start_time = time.perf_counter()
        gradient = torch.autograd.grad(network(inputs).sum(), list(network.parameters()))[0]
        gradient.sum().item()  # Synchronizes with a GPU.
        durations_s.append(time.perf_counter() - start_time)
    gmacs_per_convolution = batch_size * _IMAGE_SIZE**2 * _CHANNEL_COUNT**2 * 9 / 1e9
    return _NETWORK_EFFICIENCY * _CONVOLUTIONS_PER_STEP * gmacs_per_convolution / min(durations_s)
