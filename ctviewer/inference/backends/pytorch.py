"""Runs networks with PyTorch: those without a graph, and any network on CUDA or MPS."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from ctviewer.inference.backends.backend import (
    NamedArrays,
    concatenate_batches,
    format_fallback_device_name,
    slice_batch,
    validate_request,
)
from ctviewer.inference.backends.weights import compute_named_outputs, load_network
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.networks.device import get_device_name, is_out_of_memory, move_to_device, select_device
from ctviewer.networks.resnet import fold_batch_norms

_CPU = torch.device("cpu")
_CPU_BATCH_SIZE = 16
_GPU_BATCH_SIZE = 64


class TorchBackend:
    """Runs `model` on `device`. When memory runs out it halves the batch size, and on any other error uses the CPU."""

    def __init__(self, model: ModelBundle, device: torch.device | str | None = None) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._load_network(torch.device(device) if device else select_device())

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.network.output_names

    @property
    def cell_centers(self) -> tuple[float, float] | None:
        return self.network.cell_centers

    def _load_network(self, device: torch.device) -> None:
        self.network = load_network(self._model)
        self.device_name = get_device_name(device)
        self._device = device
        self._batch_size = _CPU_BATCH_SIZE if device == _CPU else _GPU_BATCH_SIZE
        fold_batch_norms(self.network)
        try:
            move_to_device(self.network, device)
        except RuntimeError as error:
            self._fall_back_to_cpu(error)

    def _fall_back_to_cpu(self, error: RuntimeError) -> None:
        if self._device == _CPU:
            raise error
        gpu_name = self.device_name
        self._load_network(_CPU)  # The weights are read again, since they cannot be copied from a failed GPU.
        self.device_name = format_fallback_device_name(gpu_name)

    def run(self, inputs: NamedArrays, output_names: Sequence[str]) -> dict[str, np.ndarray]:
        sample_count = validate_request(self, inputs, output_names)
        batch_outputs = []
        start = 0
        # TensorFloat-32, which CUDA uses by default, changes the probabilities.
        with self._lock, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            while start < sample_count:
                stop = start + self._batch_size
                batch = slice_batch(inputs, start, stop)
                try:
                    batch_outputs.append(compute_named_outputs(self.network, batch, output_names, self._device))
                    start = stop
                except RuntimeError as error:
                    if is_out_of_memory(error) and self._batch_size > 1:
                        self._batch_size //= 2
                    else:
                        self._fall_back_to_cpu(error)
        return concatenate_batches(batch_outputs)
