"""Runs networks. Every call is a picklable request, so that it can be executed in another process."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.preprocessing import PreprocessedSlice
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.saliency_maps import add_saliency_maps
from ctviewer.inference.tasks.task import Arrays, SliceContext, Task, create_tasks
from ctviewer.networks.registry import IMAGE_INPUT
from ctviewer.parallel import map_in_threads

_MAX_LOADED_MODELS = 4


class Predictor:
    """One model, loaded on a device."""

    def __init__(self, model: ModelBundle) -> None:
        from ctviewer.inference.backends.selection import open_backend  # The window's process loads no backend.

        self.model = model
        self.tasks = create_tasks(model)
        self.cpu_only = all(task.cpu_only for task in self.tasks)
        self.backend = open_backend(model, cpu_only=self.cpu_only)

    def predict_slices(
        self,
        images: Sequence[np.ndarray],
        methods: Sequence[str] = (),
        tasks: Sequence[Task] | None = None,
        provided: Sequence[dict[str, Any]] | None = None,
    ) -> list[SliceResult]:
        """Run `tasks`, by default all slice-wise tasks of the model, on the canonical `images` in one forward pass.

        `methods` names the requested saliency maps. `provided` has each image's values from other models' tasks.
        """
        tasks = tasks or [task for task in self.tasks if task.output_names]
        provided = provided or [{} for _ in images]
        inputs = map_in_threads(
            lambda index: tasks[0].preprocess_slice(images[index], provided[index]), range(len(images))
        )
        results = [SliceResult(preprocessed.box, preprocessed.rejection_reason) for preprocessed in inputs]
        usable_indices = [index for index, preprocessed in enumerate(inputs) if preprocessed.is_usable]
        if not usable_indices:
            return results
        methods = [method for method in methods if method in self.backend.output_names]
        requested_names = dict.fromkeys(name for task in tasks for name in task.output_names)
        output_names = [name for name in requested_names if name in self.backend.output_names]
        batch = np.stack([inputs[index].channels for index in usable_indices])
        outputs = self.backend.run({IMAGE_INPUT: batch}, [*output_names, *methods])

        def postprocess_slice(batch_index: int) -> None:
            index = usable_indices[batch_index]
            slice_outputs = {name: values[batch_index] for name, values in outputs.items()}
            context = SliceContext(inputs[index], slice_outputs, self.backend.cell_centers, provided[index])
            results[index] = self._run_tasks(tasks, context, methods)

        map_in_threads(postprocess_slice, range(len(usable_indices)))
        return results

    def _run_tasks(self, tasks: Sequence[Task], context: SliceContext, methods: Sequence[str]) -> SliceResult:
        result = self._create_slice_result(context.preprocessed)
        for task in tasks:
            result = task.process_slice(context, result)
            if result.rejection_reason:
                return result
        if not methods:
            return result
        peaks = [peak for task in self.tasks for peak in task.get_saliency_peaks(result)]
        return add_saliency_maps(context, result, methods, peaks)

    def _create_slice_result(self, preprocessed: PreprocessedSlice) -> SliceResult:
        if self.model.card.image_type != "ct" or preprocessed.lung_mask is None:
            return SliceResult(preprocessed.box)
        weight = float(preprocessed.lung_mask.mean())
        return SliceResult(preprocessed.box, weight=weight, is_out_of_distribution=preprocessed.is_out_of_distribution)


class InferenceRequest[ResponseT](Protocol):
    """A picklable unit of work that needs networks."""

    def execute(self, predictors: PredictorCache) -> ResponseT:
        """Return the picklable response, using the networks in `predictors`."""


class Runner(Protocol):
    """Executes a request by `PredictorCache.run`, in this process or in another."""

    def __call__[ResponseT](self, request: InferenceRequest[ResponseT], /) -> ResponseT: ...


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """The slice-wise tasks of one model, and the saliency methods requested of it."""

    model: ModelBundle
    tasks: tuple[Task, ...]
    methods: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SliceRequest:
    """Runs `passes` in order on the canonical `images`. The response is indexed by pass, then by image."""

    passes: tuple[ForwardPass, ...]
    images: Sequence[np.ndarray]

    def execute(self, predictors: PredictorCache) -> list[list[SliceResult]]:
        provided: list[dict[str, Any]] = [{} for _ in self.images]
        return [
            predictors.get_predictor(step.model).predict_slices(self.images, step.methods, step.tasks, provided)
            for step in self.passes
        ]


@dataclass(frozen=True, eq=False)
class NetworkRequest:
    """Runs the network of `model` on a batch of named `inputs`."""

    model: ModelBundle
    inputs: Arrays
    output_names: Sequence[str]

    def execute(self, predictors: PredictorCache) -> Arrays:
        return predictors.get_predictor(self.model).backend.run(self.inputs, self.output_names)


class PredictorCache:
    """Loads each model once, on first use. It is thread-safe."""

    def __init__(self) -> None:
        self._predictors: list[Predictor] = []
        self._last_predictor: Predictor | None = None
        self._lock = threading.Lock()

    @property
    def device_name(self) -> str:
        """The device of the last model used that is not restricted to the CPU; empty before there is one."""
        return self._last_predictor.backend.device_name if self._last_predictor else ""

    def get_predictor(self, model: ModelBundle) -> Predictor:
        """Return the predictor of `model`, loading it if necessary."""
        with self._lock:
            predictor = next((loaded for loaded in self._predictors if loaded.model == model), None)
            if predictor is None:
                predictor = Predictor(model)
                self._predictors = [predictor, *self._predictors[: _MAX_LOADED_MODELS - 1]]
            if not predictor.cpu_only:
                self._last_predictor = predictor
        return predictor

    def run[ResponseT](self, request: InferenceRequest[ResponseT]) -> ResponseT:
        """Execute `request` in this process."""
        return request.execute(self)
