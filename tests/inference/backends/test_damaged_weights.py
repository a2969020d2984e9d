"""Damaged weights are refused at import and at use: by their checksum, or else by their reference outputs."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from ctviewer.errors import InputError
from ctviewer.inference.backends.pytorch import TorchBackend
from ctviewer.inference.backends.selection import open_backend
from ctviewer.inference.backends.weights import load_network, save_model
from ctviewer.inference.model_import import import_model
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME, open_model
from ctviewer.inference.models.repository import export_model, find_model, get_user_model_directory
from ctviewer.inference.models.tensors import (
    GRAPH_METADATA_TENSOR,
    DamagedWeightsError,
    compute_weights_checksum,
    select_weights,
    update_tensors,
)

from factories import run_cli_expecting_error
from fixture_files import FIXTURES
from fixture_inputs import write_radiograph

FORMAT_4_DIRECTORY = FIXTURES / "models" / "format-4"


def zero_largest_weight(directory):
    weights = select_weights(load_file(directory / WEIGHTS_FILENAME))
    name = max(weights, key=lambda name: weights[name].size)
    update_tensors(directory, {name: np.zeros_like(weights[name])})


@pytest.fixture(params=["format-5", "format-5-without-graph", "format-4"])
def damaged_model(request, tmp_path):
    """A model with one zeroed weight tensor, and the reason that its error message must give."""
    directory = tmp_path / "damaged"
    bundled_model = find_model("cov2net-xray")
    if request.param == "format-5-without-graph":
        save_model(directory, bundled_model.card, load_network(bundled_model))
    else:
        shutil.copytree(FORMAT_4_DIRECTORY if request.param == "format-4" else bundled_model.directory, directory)
    zero_largest_weight(directory)
    return open_model(directory), "reference outputs" if request.param == "format-4" else "checksum"


def test_import_model_refuses_zeroed_weights(damaged_model, tmp_path):
    model, reason = damaged_model
    export_model(model, tmp_path / "exported.zip")
    with pytest.raises(InputError, match=f"model exported.zip are damaged.*{reason}"):
        import_model(tmp_path / "exported.zip")
    assert list(get_user_model_directory().iterdir()) == []


@pytest.mark.parametrize("device_type", ["cpu", "webgpu", "cuda"])
def test_predict_refuses_zeroed_weights(damaged_model, tmp_path, capsys, monkeypatch, device_type):
    model, reason = damaged_model
    monkeypatch.setenv("CTVIEWER_DEVICE", device_type)
    message = run_cli_expecting_error(
        capsys, "predict", write_radiograph(tmp_path / "images"), "--model", model.directory
    )
    assert "The weights of the model damaged are damaged" in message
    assert reason in message


def test_torch_backend_refuses_zeroed_weights(damaged_model):
    model, reason = damaged_model
    with pytest.raises(DamagedWeightsError, match=reason):
        TorchBackend(model, "cpu")


def test_torch_backend_accepts_intact_weights_without_a_checksum():
    assert "logits" in TorchBackend(open_model(FORMAT_4_DIRECTORY), "cpu").output_names


def test_open_backend_refuses_zeroed_reference_outputs(tmp_path):
    directory = shutil.copytree(FORMAT_4_DIRECTORY, tmp_path / "model")
    update_tensors(directory, {GRAPH_METADATA_TENSOR: np.zeros(100, np.uint8)})
    with pytest.raises(DamagedWeightsError, match="metadata"):
        open_backend(open_model(directory))


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_open_backend_refuses_a_pickle_without_loading_it(tmp_path):
    directory = shutil.copytree(find_model("xray").directory, tmp_path / "model")
    (directory / WEIGHTS_FILENAME).write_bytes(pickle.dumps(FileCreatingPickle(tmp_path / "created")))
    with pytest.raises(InputError, match=r"weights .* are damaged"):
        open_backend(open_model(directory))
    assert not (tmp_path / "created").exists()


@given(name=st.sampled_from(["weight", "bias"]), index=st.integers(0, 23))
def test_weights_checksum_depends_on_every_value(name, index):
    tensors = {key: np.arange(1, 25, dtype=np.float16).reshape(4, 6) for key in ("weight", "bias")}
    checksum = compute_weights_checksum(tensors)
    tensors[name].flat[index] = 0
    assert compute_weights_checksum(tensors) != checksum
