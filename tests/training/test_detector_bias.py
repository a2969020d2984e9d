from copy import deepcopy

import numpy as np
import pytest

from ctviewer.networks.nodule_net import NoduleNet
from ctviewer.training.detector_bias import compute_nodule_logits, restore_nodule_logits
from ctviewer.training.engine.nodule_samples import NoduleVolume


@pytest.mark.parametrize(("shift", "expected_shift"), [(-5, 0), (2, 2)])
def test_bias_restoration_undoes_only_a_drop(shift, expected_shift):
    values = np.random.default_rng(0).integers(0, 256, (24, 24, 24), np.uint8)
    volumes = [NoduleVolume(values, np.array([[12.0, 12, 12, 8]]))]
    initial_network = NoduleNet((4, 4, 4))
    network = deepcopy(initial_network)
    network.head.bias.data += shift
    restore_nodule_logits(network, initial_network, volumes)
    expected_logits = compute_nodule_logits(initial_network, volumes) + expected_shift
    assert compute_nodule_logits(network, volumes) == pytest.approx(expected_logits, abs=1e-4)
