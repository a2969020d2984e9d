"""Probes the GPU in a subprocess, since a faulty driver terminates the process that uses it."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import msgspec
import onnxruntime
from msgspec import Struct, field, structs

from ctviewer import __version__
from ctviewer.errors import InputError
from ctviewer.imaging.fingerprint import compute_digest
from ctviewer.inference.backends.graph import read_graph
from ctviewer.inference.backends.onnx_runtime import BackendError, VerifiedOnnxSession, find_webgpu_device
from ctviewer.inference.models.repository import DEFAULT_MODEL_NAMES, find_model
from ctviewer.storage import get_user_data_directory, write_bytes

PROBE_OPTION = "--try-gpu"
_CACHE_TTL_S = 30 * 24 * 3600
"""A driver update can change the result."""
_PROBE_TIMEOUT_S = 60


class DeviceProbeResult(Struct, frozen=True):
    """The result of running the default models on a device. It is cached in `gpu.json`."""

    passed: bool = field(name="works")
    detail: str
    seconds: float = 0
    """The total duration of one image with each model."""
    is_slow: bool = field(default=False, name="slow")
    """Whether the device is slower than one CPU core, as a software adapter is."""
    cache_key: str = field(default="", name="key")
    timestamp: float = field(default=0, name="time")


def probe_device(device: Any | None) -> DeviceProbeResult:
    """Run the default models' reference checks in this process, on `device` or with None on one CPU core."""
    details = []
    total_seconds = 0.0
    for name in DEFAULT_MODEL_NAMES.values():
        try:
            graph = read_graph(find_model(name))
            if graph is None:
                return DeviceProbeResult(False, f"The model {name} has no ONNX graph.")
            session = VerifiedOnnxSession(graph, device)
        except InputError as error:
            return DeviceProbeResult(False, str(error))
        except BackendError:
            return DeviceProbeResult(False, f"The model {name} fails on this device, or gives wrong outputs.")
        seconds = session.measure_seconds()
        total_seconds += seconds
        details.append(f"{name} agrees to {session.reference_error:.0e} in {1000 * seconds:.1f} ms")
    return DeviceProbeResult(True, "; ".join(details), total_seconds)


def print_gpu_probe_result() -> None:
    """Probe the GPU in this process and print the result as JSON. It implements `PROBE_OPTION`."""
    device = find_webgpu_device()
    result = probe_device(device) if device else DeviceProbeResult(False, "The GPU was not found by the probe.")
    if result.passed:
        result = structs.replace(result, is_slow=result.seconds > probe_device(None).seconds)
    print(msgspec.json.encode(result).decode())


def _run_probe_subprocess() -> DeviceProbeResult:
    module_arguments = () if getattr(sys, "frozen", False) else ("-m", "ctviewer")
    try:
        process = subprocess.run(
            [sys.executable, *module_arguments, PROBE_OPTION],
            input=b"",
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        return msgspec.json.decode(process.stdout.splitlines()[-1], type=DeviceProbeResult)
    except OSError, subprocess.TimeoutExpired, IndexError, msgspec.MsgspecError:
        return DeviceProbeResult(False, "The GPU driver crashed or timed out.")


def probe_gpu(device: Any, use_cache: bool = True) -> DeviceProbeResult:
    """Return the probe result for the WebGPU `device`: with `use_cache`, a recent one from the user's directory."""
    cache_path = get_user_data_directory() / "gpu.json"
    cache_key = compute_digest((device.device.vendor_id, device.device.device_id, onnxruntime.__version__, __version__))
    if use_cache:
        with suppress(OSError, msgspec.MsgspecError):
            cached_result = msgspec.json.decode(cache_path.read_bytes(), type=DeviceProbeResult)
            if cached_result.cache_key == cache_key and time.time() - cached_result.timestamp < _CACHE_TTL_S:
                return cached_result
    result = structs.replace(_run_probe_subprocess(), cache_key=cache_key, timestamp=time.time())
    with suppress(OSError):
        write_bytes(cache_path, msgspec.json.encode(result))
    return result
