"""Selects the device on which PyTorch trains or runs a network."""

import os
import warnings

import torch

_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "CUBLAS_STATUS_NOT_INITIALIZED",
    "find an engine",
)


def _is_usable(device: torch.device) -> bool:
    """Check a convolution and its gradient on `device`. A GPU that this PyTorch build does not support fails here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            kernel = torch.ones(8, 8, 3, 3, device=device, requires_grad=True)
            mean = torch.conv2d(torch.ones(4, 8, 16, 16, device=device), kernel).mean()
            (gradient,) = torch.autograd.grad(mean, kernel)
            return abs(mean.item() - 72) < 1 and abs(gradient.mean().item() - 1 / 8) < 0.01
    except (RuntimeError, AssertionError):
        return False


def list_gpus() -> list[torch.device]:
    """Return the GPUs that PyTorch detects, without checking them."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [torch.device(device_type) for device_type, is_available in availability.items() if is_available]


def select_device() -> torch.device:
    """Return the first usable device of CUDA and Apple's MPS, else the CPU. CTVIEWER_DEVICE overrides the order."""
    requested_device = os.environ.get("CTVIEWER_DEVICE", "")
    candidates = list_gpus() if requested_device in ("", "webgpu") else [torch.device(requested_device)]
    return next((device for device in candidates if device.type == "cpu" or _is_usable(device)), torch.device("cpu"))


def get_device_name(device: torch.device) -> str:
    """Return the display name of `device`."""
    if device.type == "cuda":
        return f"GPU ({torch.cuda.get_device_name(device)})"
    return "GPU (Apple MPS)" if device.type == "mps" else "CPU"


def get_autocast_dtype(device: torch.device, allow_bfloat16: bool) -> torch.dtype | None:
    """Return float16 on CUDA, bfloat16 on a CPU that supports it if `allow_bfloat16`, and otherwise None."""
    if device.type == "cuda":
        return torch.float16
    if allow_bfloat16 and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is a failed allocation. MPS, cuBLAS and cuDNN raise a plain RuntimeError for it."""
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)


def move_to_device(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """Move `network` to `device`, with its 2-D kernels in the faster channels-last memory format."""
    for parameter in network.to(device).parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return network


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`. A copy to CUDA is asynchronous, so the CPU does not wait for queued kernels."""
    return tensor.to(device, non_blocking=device.type == "cuda")
