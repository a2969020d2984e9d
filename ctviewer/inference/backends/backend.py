"""The interface of a backend. It knows no task."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

NamedArrays = Mapping[str, np.ndarray]


class Backend(Protocol):
    """A model's network, loaded on a device. It is thread-safe."""

    @property
    def device_name(self) -> str:
        """The display name of the device, which also says if a GPU failed."""

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs that `run` can return."""

    @property
    def cell_centers(self) -> tuple[float, float] | None:
        """See `Network.cell_centers`."""

    def run(self, inputs: NamedArrays, output_names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the outputs `output_names` for `inputs`. The first axis of every array is the batch."""


def validate_request(backend: Backend, inputs: NamedArrays, output_names: Sequence[str]) -> int:
    """Return the batch size of `inputs`. Raises ValueError if `backend` cannot serve the request."""
    if not output_names or not set(output_names) <= set(backend.output_names):
        raise ValueError(f"output_names must be some of {backend.output_names}, got {tuple(output_names)}.")
    batch_sizes = {len(array) for array in inputs.values()}
    if len(batch_sizes) != 1 or 0 in batch_sizes:
        raise ValueError(f"inputs must have one non-zero batch size, got {sorted(batch_sizes)}.")
    return batch_sizes.pop()


def slice_batch(arrays: NamedArrays, start: int, stop: int) -> dict[str, np.ndarray]:
    """Return the samples from `start` to `stop` of each of `arrays`."""
    return {name: array[start:stop] for name, array in arrays.items()}


def concatenate_batches(batches: Sequence[NamedArrays]) -> dict[str, np.ndarray]:
    """Return `batches` joined along the batch axis."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def format_fallback_device_name(gpu_name: str) -> str:
    """Return the display name of the CPU when it replaces the failed GPU `gpu_name`."""
    return f"CPU, because the {gpu_name} failed"
