"""Smoke-tests a frozen build, with no Python on PATH and an empty home directory.

    .venv/bin/python packaging/check.py [EXECUTABLE]

As root on Linux, it runs the app without a network and as the user `nobody`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from artifacts import LINUX_APP_DIRECTORY, WINDOWS_APP_DIRECTORY
from PIL import Image
from pydicom import uid

from ctviewer import load
from ctviewer.export.dicom.sample import write_sample_series
from ctviewer.imaging.phantom import create_chest_phantom
from ctviewer.inference.backends.graph import read_graph
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import Pipeline

AppRunner = Callable[..., dict]
"""Runs the frozen app with the given arguments and --json, and returns the parsed output."""
_COMPARED_SLICE_INDEX = 12


def require_condition(condition: object, error_message: str) -> None:
    if not condition:
        sys.exit(error_message)


def print_duration(command_name: object, start_s: float) -> None:
    print(f"{command_name:<12}{time.perf_counter() - start_s:5.1f} s", flush=True)


def run_isolated_app(executable: Path, home_directory: Path, *arguments: object) -> dict:
    """Run `executable` with `arguments` and a minimal environment, and return its JSON output."""
    environment = {"PATH": "", "LANG": "C.UTF-8"}
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "CTVIEWER_HOME", "TEMP", "TMPDIR"), str(home_directory))
    environment |= {name: os.environ[name] for name in ("SYSTEMROOT", "USERNAME") if name in os.environ}
    command = [str(executable), *map(str, arguments), "--json"]
    if sys.platform == "linux" and os.geteuid() == 0:
        command = [str(shutil.which("unshare")), "--net", "--setuid=65534", "--setgid=65534", *command]
        home_directory.chmod(0o777)
    start_s = time.perf_counter()
    process = subprocess.run(command, cwd=home_directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        log_text = "".join(path.read_text() for path in home_directory.glob("*.log"))
        sys.exit(f"{arguments[0]} exited with status {process.returncode}:\n{process.stderr}{log_text}")
    print_duration(arguments[0], start_s)
    return json.loads(process.stdout)


def write_synthetic_dataset(output_directory: Path) -> Path:
    """Write 60 noise images in two classes, one of which has a bright disk."""
    rng = np.random.default_rng(0)
    for index in range(60):
        image = rng.integers(60, 160, (64, 64), np.uint8)
        has_spot = index % 2 == 1
        if has_spot:
            cv2.circle(image, (20, 20), 12, 255, -1)
        case_directory = output_directory / ("spot" if has_spot else "normal") / str(index)
        case_directory.mkdir(parents=True)
        cv2.imwrite(str(case_directory / "1.png"), image)
    return output_directory


def check_prediction(run_app: AppRunner, series_directory: Path) -> None:
    (result,) = run_app("predict", series_directory)["results"]
    actual = list(result["slices"][_COMPARED_SLICE_INDEX]["probabilities"].values())
    analysis = Pipeline.from_model(find_model("ct-covid")).analyze_series(load(series_directory)[0])
    expected = analysis.slice_results[_COMPARED_SLICE_INDEX].probabilities
    require_condition(np.allclose(actual, expected, atol=0.01), f"predict returned {actual}, expected {expected}.")


def check_screenshot(run_app: AppRunner, series_directory: Path, work_directory: Path) -> None:
    screenshot_path = work_directory / "window.png"
    run_app("screenshot", series_directory, "--out", screenshot_path)
    viewport_pixels = np.array(Image.open(screenshot_path).convert("L"))[100:400, 300:600]
    require_condition(viewport_pixels.std() > 30, "The screenshot's first viewport shows no image.")
    require_condition(not (work_directory / "errors.log").exists(), "The window wrote errors.log.")


def check_export(run_app: AppRunner, series_directory: Path, output_directory: Path) -> None:
    run_app("export", series_directory, "--what", "pdf,lungs", "--out", output_directory)
    pdf_size = next(output_directory.glob("*.pdf")).stat().st_size
    require_condition(pdf_size > 10_000, f"The exported PDF has only {pdf_size} bytes.")
    nifti_path = next(output_directory.glob("*.nii.gz"))
    require_condition(run_app("info", nifti_path)["series"], f"info found no series in the exported {nifti_path.name}.")


def check_training(run_app: AppRunner, work_directory: Path) -> None:
    dataset_directory = write_synthetic_dataset(work_directory / "spots")
    for recipe, backbone in (("quick", "resnet18-short"), ("transfer", "resnet18")):
        training_options = ("--recipe", recipe, "--set", "size=64", "--set", f"backbones={backbone}")
        output_options = ("--out", work_directory / recipe, "--results", work_directory / f"{recipe}-results")
        auc = run_app("train", dataset_directory, *training_options, *output_options)["test"]["auc"]
        require_condition(auc > 0.9, f"Recipe {recipe!r} reached a test AUC of {auc}, expected more than 0.9.")
    require_condition(
        read_graph(open_model(work_directory / "quick")), "The model of recipe 'quick' has no ONNX graph."
    )


def check_app(run_app: AppRunner, work_directory: Path) -> None:
    """Run the main commands through `run_app`, with their files in `work_directory`."""
    series_directory = write_sample_series(create_chest_phantom(24, 192), work_directory / "scan", uid.JPEGLosslessSV1)
    require_condition(run_app("doctor")["ok"], "doctor reported a failed check.")
    check_prediction(run_app, series_directory)
    check_screenshot(run_app, series_directory, work_directory)
    check_export(run_app, series_directory, work_directory / "out")
    require_condition(run_app("pacs", "add", "A", "127.0.0.1", 104, "A")["servers"], "pacs add stored no server.")
    check_training(run_app, work_directory)


def main() -> None:
    if len(sys.argv) > 1:
        executable = Path(sys.argv[1]).absolute()
    elif sys.platform == "win32":
        executable = WINDOWS_APP_DIRECTORY / "ctviewer.exe"
    else:
        executable = LINUX_APP_DIRECTORY / "ctviewer"
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        check_app(partial(run_isolated_app, executable, work_directory), work_directory)
    print("The frozen build passed all checks.")


if __name__ == "__main__":
    main()
