"""Selects the backend and the device for a model."""

import ctypes
import os
from importlib import metadata

from ctviewer.errors import InputError
from ctviewer.inference.backends.backend import Backend, format_fallback_device_name
from ctviewer.inference.backends.device_probe import probe_gpu
from ctviewer.inference.backends.graph import REFERENCE_MISMATCH_REASON, OnnxGraph, read_graph
from ctviewer.inference.backends.onnx_runtime import (
    BackendError,
    OnnxBackend,
    ReferenceMismatchError,
    find_webgpu_device,
    get_webgpu_device_name,
)
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.tensors import DamagedWeightsError

_DEVICE_TYPES = ("cpu", "webgpu", "cuda", "mps")
"""The valid values of CTVIEWER_DEVICE."""
_SOFTWARE_ADAPTER_VARIABLE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
"""The WebGPU plug-in's own environment variable, for tests."""


def _may_have_cuda() -> bool:
    """Return whether an NVIDIA driver and a CUDA build of PyTorch are installed, without importing torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        requirements = metadata.requires("torch") or ()
        return "+cu" in metadata.version("torch") or any("cuda" in requirement for requirement in requirements)
    except OSError, metadata.PackageNotFoundError:
        return False


def _create_onnx_backend(graph: OnnxGraph, requested_device: str) -> OnnxBackend:
    device = None if requested_device == "cpu" else find_webgpu_device()
    if device is None or requested_device or os.environ.get(_SOFTWARE_ADAPTER_VARIABLE):
        return OnnxBackend(graph, device)
    probe_result = probe_gpu(device)
    backend = OnnxBackend(graph, device if probe_result.passed and not probe_result.is_slow else None)
    if not probe_result.passed:
        backend.device_name = format_fallback_device_name(get_webgpu_device_name(device))
    return backend


def _open_onnx_backend(model: ModelBundle, requested_device: str) -> OnnxBackend | None:
    """Return None if `model` has no graph that ONNX Runtime can run. Raises DamagedWeightsError."""
    graph = read_graph(model)
    try:
        return _create_onnx_backend(graph, requested_device) if graph else None
    except ReferenceMismatchError:  # It is from the CPU: the backend handles a mismatch on the GPU.
        raise DamagedWeightsError.from_reason(model, REFERENCE_MISMATCH_REASON) from None
    except BackendError:
        return None


def verify_weights(model: ModelBundle) -> None:
    """Raise DamagedWeightsError if `model` fails its checksum or its graph's reference check. It needs no torch."""
    _open_onnx_backend(model, "cpu")


def open_backend(model: ModelBundle, cpu_only: bool = False) -> Backend:
    """Load `model` on WebGPU, else on CUDA, else on the CPU. `cpu_only` and CTVIEWER_DEVICE override that order.

    Raises DamagedWeightsError on every device if the weights fail their checksum or their reference check.
    """
    requested_device = "cpu" if cpu_only else os.environ.get("CTVIEWER_DEVICE", "").partition(":")[0]
    if requested_device not in ("", *_DEVICE_TYPES):
        raise InputError(f"CTVIEWER_DEVICE must be one of {', '.join(_DEVICE_TYPES)}, got {requested_device!r}.")
    backend = None if requested_device in ("cuda", "mps") else _open_onnx_backend(model, requested_device)
    if backend and (backend.is_on_gpu or requested_device or not _may_have_cuda()):
        return backend
    from ctviewer.inference.backends.pytorch import TorchBackend

    return TorchBackend(model, "cpu" if cpu_only else None)
