import numpy as np
import pytest

from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.backends import device_probe
from ctviewer.inference.backends.onnx_runtime import VerifiedOnnxSession
from ctviewer.inference.preprocessing import preprocess_slice
from ctviewer.networks.registry import IMAGE_INPUT


@pytest.fixture(autouse=True)
def disable_output_cache(monkeypatch):
    """The backends' own tests call ONNX Runtime every time."""
    monkeypatch.setattr(VerifiedOnnxSession, "__init__", VerifiedOnnxSession.__init__.__wrapped__)


@pytest.fixture
def create_inputs(phantom):
    """A function that returns a batch of preprocessed phantom images for a model."""

    def preprocess_images(model):
        card = model.card
        images = (
            [phantom.get_windowed_slice(14), phantom.get_windowed_slice(22)]
            if card.image_type == "ct"
            else [create_phantom_radiograph()]
        )
        return {
            IMAGE_INPUT: np.stack(
                [preprocess_slice(image, card.preprocessing, card.image_type).channels for image in images]
            )
        }

    return preprocess_images


class _FakeHardware:
    metadata = {"Description": "Old card"}  # noqa: RUF012
    vendor = ""
    vendor_id = 1
    device_id = 2


class _FakeGpu:
    ep_name = "WebGpuExecutionProvider"
    device = _FakeHardware


@pytest.fixture
def faulty_gpu():
    """A WebGPU device on which no session can be created."""
    return _FakeGpu


@pytest.fixture
def crashing_probe(monkeypatch):
    """Makes the probe's subprocess exit without printing a result."""
    monkeypatch.setattr(device_probe, "PROBE_OPTION", "--no-such-option")
