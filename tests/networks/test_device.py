import torch

from ctviewer.networks import device


def test_select_device_skips_an_unusable_gpu(monkeypatch):
    monkeypatch.delenv("CTVIEWER_DEVICE", raising=False)
    monkeypatch.setattr(device, "list_gpus", lambda: [torch.device("cuda", 99)])
    assert device.select_device().type == "cpu"


def test_is_out_of_memory_recognizes_a_cublas_error():
    assert device.is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"))


def test_move_to_device_accepts_3d_kernels():
    assert device.move_to_device(torch.nn.Conv3d(1, 1, 1), torch.device("cpu")).weight.shape == (1,) * 5
