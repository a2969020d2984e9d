import shutil

import numpy as np

from ctviewer.readers.dicom.decoding import DECODERS
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY

from factories import run_cli_expecting_error, run_cli_json

JPEG_LS_LOSSLESS = "1.2.840.10008.1.2.4.80"


def test_doctor_passes_with_every_decoder(capsys, qapp):
    output = run_cli_json(capsys, "doctor")
    assert output["ok"]
    assert {name for name, _ in DECODERS.values()} <= {check["detail"] for check in output["checks"]}


def test_doctor_names_only_the_failed_checks(capsys, user_data_directory, monkeypatch, qapp):
    model_directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "xray", user_data_directory / "models" / "truncated")
    (model_directory / "model.safetensors").write_bytes(b"\0" * 100)
    monkeypatch.setitem(DECODERS, JPEG_LS_LOSSLESS, ("CharLS", lambda *_: np.zeros((64, 64), "u2")))
    error_message = run_cli_expecting_error(capsys, "doctor")
    assert "JPEG-LS" in error_message
    assert "Model: truncated" in error_message
    assert "RLE" not in error_message
