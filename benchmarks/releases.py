"""Whole-process benchmarks: against the previous release, against torchxrayvision, and of the frozen app."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import psutil
from synthetic_inputs import BenchmarkInputs
from timing import format_ratio, measure_medians_s, print_cells, print_row, run_program, run_python

ROOT = Path(__file__).resolve().parents[1]
BASELINE_VERSION = "0.4.0"
BASELINE_COMMIT = "6ab4896"
_COMPARISON_BUDGET_S = 70
_EPOCH_COUNT = 3
_TRAINING_FRACTION = 0.7


def _extract_baseline(output_directory: Path) -> Path:
    """Extract `BASELINE_COMMIT` from the repository's history into `output_directory`, and byte-compile it."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        archive_path = Path(temporary_directory, "baseline.tar")
        subprocess.run(["git", "archive", "--output", archive_path, BASELINE_COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive_path, output_directory)
    run_python("-m", "compileall", "-q", output_directory / "ctviewer")
    return output_directory


def _get_checkouts(inputs: BenchmarkInputs) -> tuple[Path, Path]:
    """Return the current checkout and that of the baseline release."""
    return ROOT, inputs.get_or_write(BASELINE_COMMIT, _extract_baseline)


@contextlib.contextmanager
def _start_command(checkout: Path, *arguments: object, stderr: int = subprocess.DEVNULL) -> Iterator[psutil.Popen]:
    """Start the `ctviewer` of `checkout` with an empty user data directory, so that no result is cached."""
    with tempfile.TemporaryDirectory() as home_directory:
        # `python -m` imports from the working directory first, ahead of the editable installation.
        command = [sys.executable, "-m", "ctviewer", *map(str, arguments)]
        environment = os.environ | {"CTVIEWER_HOME": home_directory}
        streams = {"stdout": subprocess.DEVNULL, "stderr": stderr}
        with psutil.Popen(command, cwd=checkout, env=environment, text=True, **streams) as process:
            yield process


def _wait_for_success(process: psutil.Popen) -> None:
    if process.wait():
        sys.exit(f"{process.args} exited with status {process.returncode}.")


def _run_command(checkout: Path, *arguments: object) -> None:
    with _start_command(checkout, *arguments) as process:
        _wait_for_success(process)


def _compare_command(inputs: BenchmarkInputs, task: str, input_name: str, *arguments: object) -> None:
    workloads = [partial(_run_command, checkout, *arguments) for checkout in _get_checkouts(inputs)]
    print_row(task, input_name, *measure_medians_s(*workloads, budget_s=_COMPARISON_BUDGET_S), BASELINE_VERSION)


def run_release_benchmark(inputs: BenchmarkInputs) -> None:
    """Time `predict`, and `screenshot`, which opens the window and waits for the result."""
    for input_name, directory in inputs.get_all_series(includes_large=False).items():
        _compare_command(inputs, "`predict`", input_name, "predict", directory)
        _compare_command(inputs, "Launch to result", input_name, *inputs.get_screenshot_arguments(directory))


def run_release_heatmaps_benchmark(inputs: BenchmarkInputs) -> None:
    for input_name, directory in inputs.get_ct_series(includes_large=False).items():
        arguments = ("export", directory, "--what", "heatmap", "--out", inputs.output_directory)
        _compare_command(inputs, "Directory to heatmap volume", input_name, *arguments)


def run_radiograph_batch_benchmark(inputs: BenchmarkInputs) -> None:
    directory = inputs.get_radiographs(150)
    _compare_command(inputs, "`predict`", "150 radiographs", "predict", directory)
    durations_s = measure_medians_s(
        partial(_run_command, ROOT, "predict", directory),
        partial(run_program, "predict_with_torchxrayvision", directory),
    )
    print_row("`predict`, with heatmaps", "150 radiographs", *durations_s, "torchxrayvision and pytorch-grad-cam")


def _measure_training_s_per_image(checkout: Path, dataset_directory: Path, model_directory: Path) -> float:
    """Time the `robust` recipe from the end of its first epoch to the end of its last."""
    options = ("--recipe", "robust", "--split", "image", "--epochs", _EPOCH_COUNT, "--download")
    arguments = ("train", dataset_directory, *options, "--out", model_directory)
    with _start_command(checkout, *arguments, stderr=subprocess.PIPE) as process:
        epoch_ends_s = (time.perf_counter() for line in process.stderr if line.startswith("Training, epoch"))
        first_end_s, *_, last_end_s = islice(epoch_ends_s, _EPOCH_COUNT)
        process.kill()
    image_count = _TRAINING_FRACTION * len(list(dataset_directory.glob("*/*")))
    return (last_end_s - first_end_s) / (_EPOCH_COUNT - 1) / image_count


def run_release_training_benchmark(inputs: BenchmarkInputs) -> None:
    durations_s = [
        _measure_training_s_per_image(checkout, inputs.get_labeled_images(192), inputs.create_directory() / "model")
        for checkout in _get_checkouts(inputs)
    ]
    print_row("Training `robust`, per image", "192 images", *durations_s, BASELINE_VERSION)


def _measure_peak_memory_mb(checkout: Path, *arguments: object, of_workers: bool = False) -> float:
    """Return the peak resident set size of the command, or of its largest child process if `of_workers` is True."""
    peak_bytes = 0
    with _start_command(checkout, *arguments) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for monitored_process in process.children() if of_workers else [process]:
                    peak_bytes = max(peak_bytes, monitored_process.memory_info().rss)
            time.sleep(0.02)
        _wait_for_success(process)
    return peak_bytes / 1e6


def run_release_memory_benchmark(inputs: BenchmarkInputs) -> None:
    """Print rows with peak memory in place of a duration."""
    arguments = inputs.get_screenshot_arguments(inputs.get_phantom_series())
    peak_mb, baseline_mb = (
        _measure_peak_memory_mb(checkout, *arguments, of_workers=True) for checkout in _get_checkouts(inputs)
    )
    baseline_text = f"{BASELINE_VERSION}: {baseline_mb:.0f} MB"
    print_cells(
        "The inference process", "120 slices", f"{peak_mb:.0f} MB", baseline_text, format_ratio(baseline_mb / peak_mb)
    )
    predict_peak_mb = _measure_peak_memory_mb(ROOT, "predict", inputs.get_phantom_series(1200))
    print_cells("`predict`", "1,200 slices, 629 MB of pixels", f"{predict_peak_mb:,.0f} MB", "", "")


def run_frozen_app_benchmark(inputs: BenchmarkInputs) -> None:
    """Print nothing unless `dev.py package` has built the app."""
    executable = ROOT / "dist" / "ctviewer" / "ctviewer"
    if not executable.exists():
        return
    directory = inputs.get_phantom_series()
    for arguments in (("info", directory), ("predict", directory), inputs.get_screenshot_arguments(directory)):
        workload = partial(subprocess.run, [executable, *arguments], check=True, capture_output=True)
        print_row(f"The frozen app's `{arguments[0]}`", "120 slices", *measure_medians_s(workload))
