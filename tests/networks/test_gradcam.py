import pytest
import torch

from ctviewer.networks.gradcam import compute_grad_cam, compute_grad_cam_plus_plus

ACTIVATIONS = torch.tensor([[[[1.0, 3.0]], [[2.0, -4.0]]]])
GRADIENTS = torch.tensor([[[[0.5, -1.0]], [[1.0, 0.5]]]])


def test_grad_cam_equals_a_manual_calculation():
    # The mean gradients are -1/4 and 3/4.
    assert compute_grad_cam(ACTIVATIONS, GRADIENTS).ravel().tolist() == pytest.approx([1.25, 0])


def test_grad_cam_plus_plus_equals_a_manual_calculation():
    # Channel 0: S = 4, so w = 0.5 / (2 + 2) = 1/8. Channel 1: S = 2, so w = 1/4 + 0.5/3 = 5/12.
    assert compute_grad_cam_plus_plus(ACTIVATIONS, GRADIENTS).ravel().tolist() == pytest.approx([1 / 8 + 10 / 12, 0])


def test_grad_cam_plus_plus_is_accurate_for_small_gradients():
    heatmap = compute_grad_cam_plus_plus(ACTIVATIONS.abs(), GRADIENTS * 1e-8) * 1e8
    assert heatmap.ravel().tolist() == pytest.approx([1.75, 3.75])
