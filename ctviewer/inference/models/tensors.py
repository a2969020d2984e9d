"""The tensors in `model.safetensors`: the network's weights, and the data that is stored with them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ctviewer.errors import InputError
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME, ModelBundle
from ctviewer.storage import write_bytes

TRAINING_SIGNATURES_TENSOR = "seen"
"""The signatures of the images that the model was trained on."""
GRAPH_TENSOR = "graph"
"""The bytes of the ONNX graph."""
GRAPH_METADATA_TENSOR = "graph notes"
"""The bytes of the graph's `GraphMetadata` as JSON."""


class DamagedWeightsError(InputError):
    """A model's weights are corrupt, or are not those that its card describes."""

    @classmethod
    def from_reason(cls, model: ModelBundle, reason: str) -> DamagedWeightsError:
        """Return the error for `model`, with `reason` in its message."""
        return cls(
            f"The weights of the model {model.name} are damaged or do not match its card: {reason}. "
            "Replace the model with an intact copy."
        )


def select_weights(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the `tensors` that belong to the network's state dict."""
    other_names = (TRAINING_SIGNATURES_TENSOR, GRAPH_TENSOR, GRAPH_METADATA_TENSOR)
    return {name: tensor for name, tensor in tensors.items() if name not in other_names}


def compute_weights_checksum(tensors: Mapping[str, np.ndarray]) -> str:
    """Return the XXH3-128 hash of the names, dtypes, shapes and values of the weights in `tensors`.

    It detects corruption, not tampering. Adding a graph or training signatures does not change it.
    """
    checksum = xxhash.xxh3_128()
    for name, tensor in sorted(select_weights(tensors).items()):
        checksum.update(f"{name}:{tensor.dtype.name}:{list(tensor.shape)}".encode())
        checksum.update(tensor.tobytes())
    return f"xxh3-128:{checksum.hexdigest()}"


def read_verified_tensors(model: ModelBundle) -> dict[str, np.ndarray]:
    """Return all tensors of `model`. Raises DamagedWeightsError unless they match the card's checksum, if any."""
    try:
        tensors = load_file(model.directory / WEIGHTS_FILENAME)
    except SafetensorError, KeyError, TypeError:  # The last two are for a dtype that NumPy lacks.
        raise DamagedWeightsError.from_reason(model, f"{WEIGHTS_FILENAME} cannot be read") from None
    expected_checksum = model.card.weights_checksum
    if expected_checksum is not None and compute_weights_checksum(tensors) != expected_checksum:
        raise DamagedWeightsError.from_reason(model, "their checksum differs from the card's")
    return tensors


def update_tensors(directory: Path, tensors: dict[str, np.ndarray]) -> None:
    """Add or replace `tensors` in the weights file in `directory`."""
    path = directory / WEIGHTS_FILENAME
    write_bytes(path, save(load_file(path) | tensors))
