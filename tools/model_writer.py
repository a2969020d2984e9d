"""Writes a trained network as a model with its ONNX graph."""

from pathlib import Path

from ctviewer.inference.backends.onnx_export import trace_model
from ctviewer.inference.backends.weights import save_model
from ctviewer.inference.models.bundle import ModelBundle, open_model
from ctviewer.inference.models.card import ModelCard
from ctviewer.networks.network import Network


def write_model(directory: Path, card: ModelCard, network: Network) -> ModelBundle:
    """Write `network` with `card` and its ONNX graph to `directory`."""
    save_model(directory, card, network)
    if not trace_model(open_model(directory)):
        raise RuntimeError(f"The graph of {directory.name} could not be exported.")
    return open_model(directory)
