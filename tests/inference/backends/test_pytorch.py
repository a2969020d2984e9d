import numpy as np
import torch

from ctviewer.inference.backends.pytorch import TorchBackend
from ctviewer.inference.models.repository import find_model
from ctviewer.networks.registry import IMAGE_INPUT


def test_torch_backend_reduces_the_batch_size_when_out_of_memory(create_inputs):
    model = find_model("ct-covid")
    backend = TorchBackend(model, "cpu")
    inputs = {IMAGE_INPUT: create_inputs(model)[IMAGE_INPUT][[0, 1, 1, 0, 1]]}
    expected = backend.run(inputs, ["logits"])["logits"]
    compute_outputs = backend.network.compute_outputs
    batch_sizes = []

    def compute_small_batch(inputs, output_names):
        if len(inputs[IMAGE_INPUT]) > 2:
            raise torch.OutOfMemoryError("out of memory")
        batch_sizes.append(len(inputs[IMAGE_INPUT]))
        return compute_outputs(inputs, output_names)

    backend.network.compute_outputs = compute_small_batch
    assert np.allclose(backend.run(inputs, ["logits"])["logits"], expected, atol=1e-4)
    assert batch_sizes == [2, 2, 1]
