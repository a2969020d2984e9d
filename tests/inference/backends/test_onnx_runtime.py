import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from msgspec import structs

from ctviewer.cli.main import main
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.backends import selection
from ctviewer.inference.backends.graph import GraphMetadata, OnnxGraph, create_reference_inputs, read_graph
from ctviewer.inference.backends.onnx_runtime import OnnxBackend, ReferenceMismatchError, VerifiedOnnxSession
from ctviewer.inference.backends.pytorch import TorchBackend
from ctviewer.inference.models.bundle import ModelBundle, open_model
from ctviewer.inference.models.repository import find_model, get_radiograph_segmentation_model
from ctviewer.inference.models.tensors import GRAPH_TENSOR, update_tensors
from ctviewer.networks.registry import IMAGE_INPUT, TensorSpec

from factories import save_series, write_synthetic_dataset

MAIN_WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from ctviewer.cli.main import main; sys.exit(main(sys.argv[1:]))"
)
VULKAN_PREFIX = os.environ.get("CTVIEWER_TEST_VULKAN")
"""A conda environment with mesa-lavapipe, which `.ci/run` creates."""
FALLBACK_DEVICE_NAME = "CPU, because the GPU (Old card, WebGPU) failed"


def run_cli_without_torch(*arguments):
    process = subprocess.run(
        [sys.executable, "-c", MAIN_WITHOUT_TORCH, *map(str, arguments), "--json"],
        capture_output=True,
        text=True,
        env=os.environ | {"CTVIEWER_DEVICE": "cpu"},
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def create_adding_graph(batch_size):
    """Return a graph with the fixed `batch_size` whose outputs are the sum and the product of two inputs."""
    specs = dict.fromkeys(("left", "right"), TensorSpec((batch_size, 2, 2), "float32"))
    inputs = create_reference_inputs(specs)
    content = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        adder (float[{batch_size},2,2] left, float[{batch_size},2,2] right)
            => (float[{batch_size},2,2] sum, float[{batch_size},2,2] product)
        {{ sum = Add(left, right) product = Mul(left, right) }}
    """).SerializeToString()
    reference_outputs = {"sum": (2 * inputs["left"][0]).mean(1).tolist()}
    metadata = GraphMetadata(weight_names=(), inputs=specs, reference_outputs=reference_outputs, network_signature="")
    return OnnxGraph(content, metadata, {})


@pytest.mark.parametrize("name", ["ct-covid", "xray", "idconvnet-xray", "film-lungs"])
def test_stored_graph_equals_the_pytorch_network(name, create_inputs):
    model = get_radiograph_segmentation_model() if name == "film-lungs" else find_model(name)
    onnx_backend = OnnxBackend(read_graph(model))
    torch_backend = TorchBackend(model, "cpu")
    assert set(onnx_backend.output_names) == set(torch_backend.output_names) >= set(model.card.saliency_methods)
    inputs = create_inputs(model)
    actual = onnx_backend.run(inputs, torch_backend.output_names)
    for output_name, expected in torch_backend.run(inputs, torch_backend.output_names).items():
        tolerance = 1e-2 if output_name == "outlines" else 1e-3
        np.testing.assert_allclose(actual[output_name], expected, rtol=1e-5, atol=tolerance)


@pytest.mark.parametrize("graph_batch_size", [1, 2, 4])
@pytest.mark.parametrize("sample_count", [1, 4, 7])
def test_onnx_backend_runs_any_number_of_samples(graph_batch_size, sample_count):
    left, right = np.random.default_rng(0).random((2, sample_count, 2, 2), np.float32)
    outputs = OnnxBackend(create_adding_graph(graph_batch_size)).run({"left": left, "right": right}, ["sum"])
    np.testing.assert_array_equal(outputs["sum"], left + right)


@pytest.mark.parametrize("backend_name", ["onnx", "torch"])
def test_backend_returns_only_the_requested_outputs(backend_name, create_inputs):
    model = find_model("ct-covid")
    backend = OnnxBackend(read_graph(model)) if backend_name == "onnx" else TorchBackend(model, "cpu")
    assert list(backend.run(create_inputs(model), ["gradcam"])) == ["gradcam"]


@pytest.mark.parametrize(
    ("batch_sizes", "output_names", "message"),
    [((1, 1), ["ratio"], "output_names"), ((1, 2), ["sum"], "batch size"), ((0, 0), ["sum"], "batch size")],
)
def test_backend_rejects_an_invalid_request(batch_sizes, output_names, message):
    left, right = (np.ones((batch_size, 2, 2), np.float32) for batch_size in batch_sizes)
    with pytest.raises(ValueError, match=message):
        OnnxBackend(create_adding_graph(1)).run({"left": left, "right": right}, output_names)


def test_read_graph_ignores_a_graph_traced_for_other_preprocessing():
    model = find_model("xray")
    preprocessing = structs.replace(model.card.preprocessing, image_size=64)
    assert (
        read_graph(ModelBundle(model.directory, structs.replace(model.card, slice_preprocessing=preprocessing))) is None
    )


@pytest.fixture
def study_directory(phantom, tmp_path):
    save_series(tmp_path / "studies" / "ct", phantom)
    cv2.imwrite(str(tmp_path / "studies" / "radiograph.png"), create_phantom_radiograph())
    return tmp_path / "studies"


def test_predict_with_default_models_needs_no_torch(study_directory):
    results = run_cli_without_torch("predict", study_directory)["results"]
    assert [bool(result["probabilities"]) for result in results] == [True, True]


def test_export_with_default_models_needs_no_torch(study_directory, tmp_path):
    output = run_cli_without_torch("export", study_directory, "--what", "heatmap,lungs", "--out", tmp_path / "out")
    assert len(output["written"]) == 4


def test_telemetry_is_disabled_before_onnx_runtime_is_imported():
    script = (
        "import os, sys; sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'onnxruntime' and "
        "print(os.environ.get('ORT_DISABLE_TELEMETRY'))); import ctviewer.inference.backends.selection"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.stdout == "1\n"


@pytest.fixture(scope="module")
def traced_model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("traced")
    options = ["--recipe", "robust", "--start", "xray", "--epochs", "1", "--set", "size=64"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CTVIEWER_HOME", str(directory / "home"))
        assert (
            main(
                [
                    "train",
                    str(write_synthetic_dataset(directory / "dataset")),
                    *options,
                    "--out",
                    str(directory / "model"),
                ]
            )
            == 0
        )
    return directory / "model"


def test_trained_model_predicts_without_torch(traced_model_directory):
    image_path = next(traced_model_directory.parent.glob("dataset/spot/*/0.png"))
    (result,) = run_cli_without_torch("predict", image_path, "--model", traced_model_directory)["results"]
    assert result["probabilities"]


def test_traced_graph_contains_no_path_or_weights(traced_model_directory):
    content = read_graph(open_model(traced_model_directory)).content
    assert b".py" not in content
    assert len(content) < 300_000


def test_trained_model_has_a_checksum(traced_model_directory):
    assert open_model(traced_model_directory).card.weights_checksum.startswith("xxh3-128:")


def _refer_to_external_file(graph):
    graph.initializer[-1].name += "2"


def _use_custom_domain(graph):
    graph.node[0].domain = "ai.onnx.contrib"


def _use_loop_operator(graph):
    graph.node[0].op_type = "Loop"


def copy_model_with_graph_edit(directory, edit_graph):
    model = open_model(shutil.copytree(find_model("idconvnet-xray").directory, directory))
    onnx_model = onnx.ModelProto.FromString(read_graph(model).content)
    edit_graph(onnx_model.graph)
    update_tensors(directory, {GRAPH_TENSOR: np.frombuffer(onnx_model.SerializeToString(), np.uint8)})
    return model


@pytest.mark.parametrize("edit_graph", [_refer_to_external_file, _use_custom_domain, _use_loop_operator])
def test_unsafe_imported_graph_is_not_run(tmp_path, edit_graph):
    model = copy_model_with_graph_edit(tmp_path / "model", edit_graph)
    assert read_graph(model) is None
    assert isinstance(selection.open_backend(model), TorchBackend)


def test_arithmetic_imported_graph_is_accepted(tmp_path):
    assert read_graph(copy_model_with_graph_edit(tmp_path / "model", lambda graph: None)) is not None


@pytest.mark.usefixtures("crashing_probe")
def test_open_backend_uses_the_cpu_after_a_failed_probe(monkeypatch, faulty_gpu):
    monkeypatch.delenv("CTVIEWER_DEVICE", raising=False)
    monkeypatch.setattr(selection, "find_webgpu_device", lambda: faulty_gpu)
    monkeypatch.setattr(selection, "_may_have_cuda", lambda: False)
    assert selection.open_backend(find_model("xray")).device_name == FALLBACK_DEVICE_NAME


def test_onnx_backend_uses_the_cpu_if_the_gpu_session_fails(faulty_gpu):
    assert OnnxBackend(read_graph(find_model("xray")), faulty_gpu).device_name == FALLBACK_DEVICE_NAME


def test_onnx_backend_repeats_non_finite_gpu_outputs_on_the_cpu(create_inputs):
    model = find_model("xray")
    backend = OnnxBackend(read_graph(model))
    inputs = create_inputs(model)
    expected = backend.run(inputs, ["logits"])["logits"]
    backend.is_on_gpu = True
    backend.session.run = lambda inputs, output_names: {"logits": np.full((1, 10), np.nan)}
    assert np.array_equal(backend.run(inputs, ["logits"])["logits"], expected)
    assert not backend.is_on_gpu


def test_session_rejects_wrong_reference_outputs():
    graph = read_graph(find_model("xray"))
    graph.weights["floor"] += 0.1
    with pytest.raises(ReferenceMismatchError, match="exceeds the tolerance"):
        VerifiedOnnxSession(graph)


@pytest.mark.skipif(not VULKAN_PREFIX, reason="needs mesa-lavapipe")
@pytest.mark.parametrize(("name", "allow_software_adapter"), [("ct-covid", "1"), ("xray", "1"), ("xray", "")])
def test_default_model_on_webgpu_equals_pytorch(tmp_path, create_inputs, name, allow_software_adapter):
    script = (
        "import json, sys, numpy; from ctviewer.inference.backends.selection import open_backend; "
        "from ctviewer.inference.models.repository import find_model; backend = open_backend(find_model(sys.argv[1])); "
        "outputs = backend.run(dict(numpy.load(sys.argv[2])), ['logits', 'gradcam++']); "
        "print(json.dumps([backend.device_name, outputs['logits'].tolist(), outputs['gradcam++'].tolist()]))"
    )
    environment = os.environ | {
        "VK_ICD_FILENAMES": f"{VULKAN_PREFIX}/share/vulkan/icd.d/lvp_icd.x86_64.json",
        "LD_LIBRARY_PATH": f"{VULKAN_PREFIX}/lib",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": allow_software_adapter,
        "CTVIEWER_DEVICE": "",
    }
    model = find_model(name)
    inputs = {IMAGE_INPUT: create_inputs(model)[IMAGE_INPUT][:1]}
    np.savez(tmp_path / "inputs.npz", **inputs)
    process = subprocess.run(
        [sys.executable, "-c", script, name, tmp_path / "inputs.npz"], env=environment, capture_output=True, check=True
    )
    device_name, logits, heatmaps = json.loads(process.stdout)
    expected = TorchBackend(model, "cpu").run(inputs, ["logits", "gradcam++"])
    assert device_name.startswith("GPU") == bool(allow_software_adapter)
    assert np.allclose(logits, expected["logits"], atol=1e-3)
    assert np.allclose(heatmaps, expected["gradcam++"], atol=1e-3)
