"""Saves and loads a PyTorch network's weights as safetensors, a format that cannot contain code."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec import structs
from safetensors.numpy import save

from ctviewer.errors import InputError
from ctviewer.inference.backends.backend import NamedArrays
from ctviewer.inference.backends.graph import (
    REFERENCE_MISMATCH_REASON,
    TOLERANCE,
    create_reference_inputs,
    decode_graph_metadata,
)
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME, ModelBundle, write_card
from ctviewer.inference.models.card import SALIENCY_METHODS, ModelCard
from ctviewer.inference.models.tensors import (
    DamagedWeightsError,
    compute_weights_checksum,
    read_verified_tensors,
    select_weights,
)
from ctviewer.networks.classifier import Classifier
from ctviewer.networks.heads import FITTED_HEADS
from ctviewer.networks.network import Network
from ctviewer.networks.registry import create_network
from ctviewer.storage import write_bytes

_MAX_FLOAT16_VALUE = 6e4


def save_model(directory: Path, card: ModelCard, network: Network) -> ModelCard:
    """Write `network` and `card` to `directory`. Returns the card as written, with its checksum and saliency methods.

    Weights are stored as float16, except large ones and those of a fitted head, which needs full precision.
    """
    has_fitted_head = card.network.head in FITTED_HEADS
    weights = {}
    for name, tensor in network.state_dict().items():
        needs_full_precision = has_fitted_head and name.startswith("head.")
        if tensor.is_floating_point() and not needs_full_precision and tensor.abs().max() < _MAX_FLOAT16_VALUE:
            tensor = tensor.half()
        weights[name] = tensor.cpu().contiguous().numpy()
    card = structs.replace(
        card,
        saliency_methods=tuple(name for name in SALIENCY_METHODS if name in network.output_names),
        weights_checksum=compute_weights_checksum(weights),
    )
    write_bytes(directory / WEIGHTS_FILENAME, save(weights))
    write_card(directory, card)
    return card


def create_state_dict(tensors: NamedArrays) -> dict[str, torch.Tensor]:
    """Return the weights in `tensors` as a state dict, with floats as float32."""
    state_dict = {name: torch.tensor(array) for name, array in select_weights(tensors).items()}
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state_dict.items()}


def compute_named_outputs(
    network: Network, inputs: NamedArrays, output_names: Sequence[str], device: torch.device | str = "cpu"
) -> dict[str, np.ndarray]:
    """Return the outputs `output_names` of `network`, which is on `device`, for one batch of `inputs`."""
    input_tensors = {name: torch.tensor(array, device=device) for name, array in inputs.items()}
    outputs = network.compute_outputs(input_tensors, output_names)
    return {name: outputs[name].cpu().numpy() for name in output_names}


def load_network(model: ModelBundle) -> Network:
    """Return the network of `model` on the CPU, in evaluation mode. Raises DamagedWeightsError."""
    tensors = read_verified_tensors(model)
    config = model.card.network_config
    try:
        state_dict = create_state_dict(tensors)
        with torch.device("meta"):  # An untrusted card must not determine how much memory is allocated.
            network = create_network(config)
        network.prepare_for_weights(state_dict, config)
        network.load_state_dict(state_dict, assign=True)
        network.eval().requires_grad_(False)
        _verify_outputs(model, network, tensors)
    except RuntimeError, LookupError, AttributeError, TypeError, ValueError:
        reason = f"they do not fit the architecture {config.spec.architecture!r}"
        raise DamagedWeightsError.from_reason(model, reason) from None
    return network


def load_classifier(model: ModelBundle) -> Classifier:
    """Return `load_network(model)`. Raises InputError if that network is not a classifier."""
    network = load_network(model)
    if not isinstance(network, Classifier):
        raise InputError(f"The model {model.name} is not a classifier.")
    return network


def _verify_outputs(model: ModelBundle, network: Network, tensors: NamedArrays) -> None:
    """Run `network` on the reference inputs. Without a checksum, the stored reference outputs verify the weights."""
    card = model.card
    metadata = None if card.weights_checksum else decode_graph_metadata(model, tensors)
    output_names = [name for name in network.output_names if metadata or name not in SALIENCY_METHODS]
    inputs = create_reference_inputs(network.get_input_specs(card.network_config))
    outputs = compute_named_outputs(network, inputs, output_names)
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise DamagedWeightsError.from_reason(model, "their outputs are not finite")
    if card.logit_names and outputs["logits"].shape[1:] != (len(card.logit_names),):
        raise DamagedWeightsError.from_reason(model, f"they do not give {len(card.logit_names)} logits")
    if metadata and metadata.compute_reference_error(outputs) > TOLERANCE:
        raise DamagedWeightsError.from_reason(model, REFERENCE_MISMATCH_REASON)
