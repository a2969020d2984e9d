import contextlib
import csv
import io
import json
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from ctviewer.cli.main import main

from factories import write_synthetic_dataset


@dataclass(frozen=True)
class CommandRun:
    """The JSON output of a command, and the user data directory that it ran with."""

    output: dict
    user_data_directory: Path

    @property
    def model_directory(self):
        return Path(self.output["model"])


def forbid_connections(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"Connection to {address}."))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    forbid_connections(monkeypatch)


@pytest.fixture(scope="session")
def run_shared_command(tmp_path_factory):
    """Run a command for a fixture that several tests share, which the function-scoped fixtures do not isolate."""

    def run_command(*arguments, user_data_directory=None, export_onnx=False):
        user_data_directory = user_data_directory or tmp_path_factory.mktemp("user-data")
        with pytest.MonkeyPatch.context() as monkeypatch, contextlib.redirect_stdout(io.StringIO()) as stdout:
            monkeypatch.setenv("CTVIEWER_HOME", str(user_data_directory))
            forbid_connections(monkeypatch)
            if not export_onnx:
                monkeypatch.setattr("ctviewer.training.run.trace_model", lambda model: False)
            assert main([*map(str, arguments), "--json"]) == 0
        return CommandRun(json.loads(stdout.getvalue()), user_data_directory)

    return run_command


@pytest.fixture(scope="session")
def read_csv_rows():
    return lambda path: list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="session")
def small_image_options():
    return "--set=size=64", "--set=batch=8", "--set=augmentation=light"


@pytest.fixture(scope="session")
def small_model_options(small_image_options):
    return "--recipe=cov2net", "--epochs=6", *small_image_options


@pytest.fixture(scope="session")
def backbone_directory(tmp_path_factory):
    """Random ResNet-18 weights, in the layout that an offline site uses."""
    import timm
    import torch
    from safetensors.torch import save_file

    directory = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18").state_dict(), directory / "resnet18.tv_in1k.safetensors")
    return directory


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """60 images: 3 for each of 10 patients in each of the classes "normal" and "spot"."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("synthetic"))


@pytest.fixture(scope="session")
def baseline_dataset(tmp_path_factory):
    """96 images: 3 for each of 16 patients in each of the classes "normal" and "spot"."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("baseline-data"), 16)


@pytest.fixture(scope="session")
def baseline_run(run_shared_command, baseline_dataset, small_model_options, tmp_path_factory):
    """A small model trained on `baseline_dataset`, with split.csv next to its directory."""
    directory = tmp_path_factory.mktemp("baseline")
    output_options = ("--out", directory / "model", "--split-csv", directory / "split.csv")
    return run_shared_command("train", baseline_dataset, *small_model_options, *output_options)
