"""The worker process that runs the networks for the visible series.

This module imports quickly, so that the process can start before Qt is imported.
"""

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from ctviewer.services.worker_process import ProgressCallback, Request, WorkerCrashedError, WorkerProcess

if TYPE_CHECKING:
    from ctviewer.inference.predictor import InferenceRequest, PredictorCache


@cache
def get_predictors() -> PredictorCache:
    """Return this process's cache of loaded models."""
    from ctviewer.inference.predictor import PredictorCache

    return PredictorCache()


def select_cpu_device() -> None:
    """Make this process run every model that it loads from now on on the CPU."""
    os.environ["CTVIEWER_DEVICE"] = "cpu"


def _import_inference_modules() -> None:
    import ctviewer.inference.backends.selection  # noqa: F401

    get_predictors()


def start_inference_process() -> WorkerProcess:
    """Start and return a worker process that imports the inference backend while the caller continues."""
    process = WorkerProcess(_import_inference_modules)
    process.start()
    return process


@dataclass(frozen=True, eq=False)
class RunInferenceRequest[Response](Request[Response]):
    """Executes `inference_request`. Its progress value is the name of the device."""

    inference_request: InferenceRequest[Response]
    cpu_only: bool

    def run(self, report_progress: ProgressCallback) -> Response:
        if self.cpu_only:
            select_cpu_device()
        response = get_predictors().run(self.inference_request)
        report_progress(get_predictors().device_name)
        return response


class InferenceClient:
    """Runs inference requests in `process`, and falls back to the CPU if a GPU driver crashes that process."""

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self.device_name = ""
        self.has_gpu_crashed = False

    def run[Response](self, inference_request: InferenceRequest[Response]) -> Response:
        """Return the response to `inference_request`. Raises WorkerCrashedError if the process crashes on the CPU."""
        request = RunInferenceRequest(inference_request, self.has_gpu_crashed)
        try:
            return self._process.call(request, self._set_device_name)
        except WorkerCrashedError:
            if self.has_gpu_crashed or self.device_name.startswith("CPU"):
                raise
            self.has_gpu_crashed = True
            return self.run(inference_request)

    def _set_device_name(self, device_name: str) -> None:
        from ctviewer.inference.backends.backend import format_fallback_device_name

        self.device_name = format_fallback_device_name("GPU") if self.has_gpu_crashed else device_name

    def stop(self) -> None:
        """Kill the process. Every later `run` raises WorkerCrashedError."""
        self._process.stop()
