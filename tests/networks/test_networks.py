import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from scipy.fft import dct
from torch.nn import functional

from ctviewer.networks.afexnet import AfexNet, GatedActivation, MixedPool, NormalizedConvolution
from ctviewer.networks.fusion import FusionNet
from ctviewer.networks.registry import BACKBONES, NetworkConfig, NetworkSpec, create_network
from ctviewer.networks.resnet import ShortResNet, fold_batch_norms


def test_registry_does_not_import_torch():
    script = "import sys, ctviewer.networks.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("architecture", "extra_output_names"),
    [
        ("cov2net", set()),
        ("pretrained", set()),
        ("evidence", {"evidence"}),
        ("findings", {"evidence", "cells"}),
        ("outlines", {"evidence", "outlines"}),
    ],
)
def test_network_computes_its_declared_outputs(architecture, extra_output_names):
    config = NetworkConfig(NetworkSpec(architecture, ("resnet18-short",)), 64, class_count=2, finding_count=3)
    network = create_network(config).eval().requires_grad_(False)
    inputs = {name: torch.ones(spec.shape, dtype=torch.uint8) for name, spec in network.get_input_specs(config).items()}
    outputs = network.compute_outputs(inputs, network.output_names)
    assert outputs.keys() == set(network.output_names) == {"logits", "gradcam++", "gradcam"} | extra_output_names


def test_afexnet_has_the_published_parameter_count():
    assert sum(parameter.numel() for parameter in AfexNet(3).parameters()) == 2_731_592


def test_afexnet_feature_map_is_8_by_8():
    assert AfexNet(3).forward_features(torch.rand(2, 1, 200, 200)).shape == (2, 256, 8, 8)


def test_plain_afexnet_accepts_another_image_size():
    assert AfexNet(3, 256, adaptive=False)(torch.rand(2, 1, 256, 256)).shape == (2, 3)


def test_gated_activation_equals_the_published_formula():
    activation = GatedActivation(96, 48)
    x = torch.randn(2, 96, 48, 48)
    gate = torch.sigmoid(activation.gate * x)
    expected = gate * functional.leaky_relu(x) + (1 - gate) * functional.prelu(x, activation.slope)
    assert torch.allclose(activation(x), expected, atol=1e-5)


def test_mixed_pool_averages_the_maximum_and_the_mean():
    assert MixedPool(1, 1)(torch.arange(9.0).view(1, 1, 3, 3)).item() == 6


def test_normalized_convolution_equals_the_unfolded_layers():
    layer = NormalizedConvolution(4, 11, 4)
    layer.gain.data[0] = 1.7
    layer.shift.data[0] = -0.4
    x = torch.rand(2, 1, 30, 30)
    assert torch.allclose(layer(x), layer.convolution(layer.norm(x) * 1.7 - 0.4), atol=1e-5)


@pytest.mark.parametrize("architecture", ["afexnet", "cov2net", "idconvnet"])
def test_cell_centers_match_the_receptive_field(architecture):
    network = create_network(NetworkConfig(NetworkSpec(architecture), 200, class_count=2)).eval()
    for parameter in network.parameters():  # With uniform weights, a cell's gradient is its receptive field.
        parameter.data.fill_(0.01)
    features = network.features[1:] if architecture == "idconvnet" else network.features
    for name, module in list(features.named_children()):
        if isinstance(module, torch.nn.MaxPool2d | MixedPool):
            setattr(features, name, torch.nn.AvgPool2d(3 if isinstance(module, MixedPool) else 2))
    image = torch.ones(1, 1, 200, 200, requires_grad=True)
    features(image)[0, 0, 3, 4].backward()
    first_center, stride = network.cell_centers
    centroid = [np.average(axis + 0.5, weights=image.grad[0, 0].numpy()) for axis in np.indices((200, 200))]
    assert centroid == pytest.approx([first_center + 3 * stride, first_center + 4 * stride], abs=0.1)


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone_runs_with_random_weights(name):
    config = NetworkConfig(NetworkSpec("pretrained", (name,), "dense"), 64, ("dwt",), class_count=4)
    activations = create_network(config).eval().compute_layer_activations(torch.rand(1, 1, 64, 64))
    assert activations["Pooled features"].shape == (1, BACKBONES[name].channel_count)
    assert activations["Output"].shape == (1, 4)


def test_fusion_retains_the_lowest_dct_coefficients():
    with torch.device("meta"):
        network = FusionNet(2, ("resnet18", "resnet50", "resnet101"))
    features = torch.rand(1, 2 * 4608, 1, 1)
    values = features.ravel().numpy()
    expected = dct(np.concatenate([values[:512], values[4608:5120]]), norm="ortho")[:500]
    coefficients = network.pool_features(features)[0].numpy()
    assert len(coefficients) == 1700
    assert np.allclose(coefficients[:500], expected, atol=1e-4)


@pytest.fixture
def resnets():
    """timm's ResNet-18 without its last stage, and a `ShortResNet` with the same weights."""
    reference = timm.create_model("resnet18", zero_init_last=False)
    reference.layer4 = torch.nn.Identity()
    reference.forward_features(torch.randn(4, 3, 64, 64))  # Updates the running statistics of the batch norms.
    network = ShortResNet()
    weights = {name: value for name, value in reference.state_dict().items() if not name.startswith("fc")}
    network.load_state_dict(weights)
    return reference.eval(), network.eval()


def test_short_resnet_equals_timm(resnets):
    reference, network = resnets
    images = torch.randn(4, 3, 64, 64)
    assert torch.allclose(network.forward_features(images), reference.forward_features(images), atol=1e-4)


def test_short_resnet_has_timms_normalization(resnets):
    reference, network = resnets
    assert all(reference.pretrained_cfg[name] == value for name, value in network.pretrained_cfg.items())


def test_fold_batch_norms_preserves_the_features(resnets):
    reference, network = resnets
    images = torch.randn(4, 3, 64, 64)
    fold_batch_norms(network)
    assert torch.allclose(network.forward_features(images), reference.forward_features(images), atol=1e-4)
