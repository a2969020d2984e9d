"""Runs graphs with ONNX Runtime, on the CPU or through WebGPU. It does not import torch."""

import threading
import timeit
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import onnxruntime

from ctviewer.inference.backends.backend import (
    NamedArrays,
    concatenate_batches,
    format_fallback_device_name,
    slice_batch,
    validate_request,
)
from ctviewer.inference.backends.graph import TOLERANCE, OnnxGraph, create_reference_inputs
from ctviewer.parallel import map_in_threads

_WEBGPU_LOCK = threading.Lock()
"""WebGPU supports one call at a time."""
_FATAL_SEVERITY = 4
onnxruntime.set_default_logger_severity(_FATAL_SEVERITY)


class BackendError(Exception):
    """A graph cannot be loaded or run on a device."""


class ReferenceMismatchError(BackendError):
    """A graph's outputs for the reference inputs differ from the stored ones by more than `TOLERANCE`."""


@cache
def find_webgpu_device() -> Any | None:
    """Return ONNX Runtime's WebGPU device, or None if there is no GPU."""
    try:
        import onnxruntime_ep_webgpu as plugin

        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        return next((device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()), None)
    except Exception:  # ONNX Runtime's exceptions have no common base class.
        return None


def get_webgpu_device_name(device: Any) -> str:
    """Return the display name of the WebGPU `device`."""
    hardware = device.device
    return f"GPU ({hardware.metadata.get('Description') or hardware.vendor or 'unnamed'}, WebGPU)"


class VerifiedOnnxSession:
    """An ONNX Runtime session for `graph` on `device`, or with None on one CPU core.

    Raises ReferenceMismatchError unless it reproduces the reference outputs, and BackendError if it cannot run.
    """

    def __init__(self, graph: OnnxGraph, device: Any | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_SEVERITY
        options.intra_op_num_threads = 1  # One image for each core is faster than all cores on each image.
        self._batch_size = graph.metadata.batch_size
        self._reference_inputs = create_reference_inputs(graph.metadata.inputs)
        self._weights = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, graph.weights.values()))
        try:
            options.add_external_initializers(list(graph.weights), self._weights)
            if device:
                options.add_provider_for_devices([device], {})
            providers = None if device else ["CPUExecutionProvider"]
            self._session = onnxruntime.InferenceSession(graph.content, options, providers, enable_fallback=0)
            self.output_names = tuple(output.name for output in self._session.get_outputs())
            outputs = self.run(self._reference_inputs, self.output_names)
            self.reference_error = graph.metadata.compute_reference_error(outputs)
        except Exception as error:
            raise BackendError(str(error)) from None
        if device and device.ep_name not in self._session.get_providers():
            raise BackendError(f"The session does not use the provider {device.ep_name}.")
        if self.reference_error > TOLERANCE:
            raise ReferenceMismatchError(
                f"The output error {self.reference_error:.2g} exceeds the tolerance {TOLERANCE}."
            )

    def measure_seconds(self) -> float:
        """Return the minimum duration of one call for all outputs."""
        return min(timeit.repeat(partial(self.run, self._reference_inputs, self.output_names), number=1, repeat=2))

    def run(self, inputs: NamedArrays, output_names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the outputs `output_names` for `inputs`, which are padded to the graph's fixed batch size."""
        sample_count = len(next(iter(inputs.values())))
        if sample_count < self._batch_size:
            inputs = {name: np.resize(array, (self._batch_size, *array.shape[1:])) for name, array in inputs.items()}
        outputs: Any = self._session.run(list(output_names), inputs)
        return {name: output[:sample_count] for name, output in zip(output_names, outputs, strict=True)}


class OnnxBackend:
    """Runs `graph` on the WebGPU `device`, or on the CPU if that is None or fails."""

    def __init__(self, graph: OnnxGraph, device: Any | None = None) -> None:
        self._graph = graph
        self.cell_centers = graph.metadata.cell_centers
        self.is_on_gpu = device is not None
        self.device_name = get_webgpu_device_name(device) if device else "CPU"
        try:
            self.session = VerifiedOnnxSession(graph, device)
        except BackendError:
            if not self.is_on_gpu:
                raise
            self._fall_back_to_cpu()
        self.output_names = self.session.output_names

    def _fall_back_to_cpu(self) -> None:
        self.session = VerifiedOnnxSession(self._graph)
        self.is_on_gpu = False
        self.device_name = format_fallback_device_name(self.device_name)

    def run(self, inputs: NamedArrays, output_names: Sequence[str]) -> dict[str, np.ndarray]:
        sample_count = validate_request(self, inputs, output_names)
        batch_size = self._graph.metadata.batch_size
        batches = [slice_batch(inputs, start, start + batch_size) for start in range(0, sample_count, batch_size)]
        if self.is_on_gpu and (outputs := self._run_on_gpu(batches, output_names)):
            return outputs
        return concatenate_batches(map_in_threads(partial(self.session.run, output_names=output_names), batches))

    def _run_on_gpu(self, batches: Sequence[NamedArrays], output_names: Sequence[str]) -> dict[str, np.ndarray] | None:
        """Return the outputs for `batches`, or None after falling back to the CPU."""
        with _WEBGPU_LOCK:
            if not self.is_on_gpu:  # It failed in another thread.
                return None
            with suppress(Exception):
                outputs = concatenate_batches([self.session.run(batch, output_names) for batch in batches])
                if all(np.isfinite(output).all() for output in outputs.values()):
                    return outputs
            self._fall_back_to_cpu()
            return None
