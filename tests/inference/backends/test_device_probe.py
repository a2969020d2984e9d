import json
import os
import subprocess
import sys

import pytest

from ctviewer.cli.main import main
from ctviewer.inference.backends import device_probe
from ctviewer.inference.backends.device_probe import DeviceProbeResult, probe_device, probe_gpu
from ctviewer.inference.backends.onnx_runtime import find_webgpu_device

VULKAN_PREFIX = os.environ.get("CTVIEWER_TEST_VULKAN")


def run_probe_option(capsys):
    assert main(["--try-gpu"]) == 0
    return json.loads(capsys.readouterr().out)


def test_probe_option_reports_a_pass(monkeypatch, capsys, faulty_gpu):
    """The probe runs the real models, on the CPU in place of the GPU."""
    create_session = device_probe.VerifiedOnnxSession
    monkeypatch.setattr(device_probe, "find_webgpu_device", lambda: faulty_gpu)
    monkeypatch.setattr(device_probe, "VerifiedOnnxSession", lambda graph, device: create_session(graph))
    result = run_probe_option(capsys)
    assert result["works"]
    assert "ct-covid agrees" in result["detail"]
    assert "xray agrees" in result["detail"]


@pytest.mark.skipif(not VULKAN_PREFIX, reason="needs mesa-lavapipe")
def test_probe_option_reports_a_pass_on_webgpu():
    environment = os.environ | {
        "VK_ICD_FILENAMES": f"{VULKAN_PREFIX}/share/vulkan/icd.d/lvp_icd.x86_64.json",
        "LD_LIBRARY_PATH": f"{VULKAN_PREFIX}/lib",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    }
    process = subprocess.run(
        [sys.executable, "-m", "ctviewer", "--try-gpu"], env=environment, capture_output=True, check=True
    )
    assert json.loads(process.stdout.splitlines()[-1])["works"]


@pytest.mark.parametrize(("gpu_seconds", "expected"), [(0.5, False), (2.0, True)])
def test_probe_option_compares_the_gpu_with_one_cpu_core(monkeypatch, capsys, faulty_gpu, gpu_seconds, expected):
    monkeypatch.setattr(device_probe, "find_webgpu_device", lambda: faulty_gpu)
    monkeypatch.setattr(
        device_probe, "probe_device", lambda device: DeviceProbeResult(True, "", gpu_seconds if device else 1.0)
    )
    assert run_probe_option(capsys)["slow"] == expected


def test_probe_option_skips_the_cpu_after_a_gpu_failure(monkeypatch, capsys, faulty_gpu):
    probed_devices = []

    def record_probe(device):
        probed_devices.append(device)
        return probe_device(device)

    monkeypatch.setattr(device_probe, "find_webgpu_device", lambda: faulty_gpu)
    monkeypatch.setattr(device_probe, "probe_device", record_probe)
    assert not run_probe_option(capsys)["works"]
    assert probed_devices == [faulty_gpu]


@pytest.mark.usefixtures("crashing_probe")
def test_probe_gpu_caches_a_crash(monkeypatch, faulty_gpu):
    assert not probe_gpu(faulty_gpu).passed
    monkeypatch.setattr(device_probe, "PROBE_OPTION", "--try-gpu")
    assert "crashed" in probe_gpu(faulty_gpu).detail


def test_probe_gpu_fails_if_its_subprocess_finds_no_gpu(monkeypatch, faulty_gpu):
    if find_webgpu_device() is not None:
        pytest.skip("needs a machine without a GPU")
    monkeypatch.setattr(device_probe, "_PROBE_TIMEOUT_S", None)
    result = probe_gpu(faulty_gpu, use_cache=False)
    assert "not found" in result.detail
    assert not result.passed
