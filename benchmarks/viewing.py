"""Benchmarks of reading, launching and paging."""

import json
import time
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
from programs import read_with_simpleitk
from skimage.feature import graycomatrix, graycoprops
from synthetic_inputs import BenchmarkInputs
from timing import Workload, format_duration, measure_medians_s, print_row, run_program
from window_driver import WindowDriver

from ctviewer import load
from ctviewer.analysis import glcm

_GRAY_LEVEL_COUNT = 8


def run_reading_benchmark(inputs: BenchmarkInputs) -> None:
    series_by_task = {
        "Read all slices": inputs.get_all_series(),
        "Read all slices, JPEG lossless": inputs.get_synthetic_ct_series(compressed=True),
    }
    for task, series_directories in series_by_task.items():
        for input_name, directory in series_directories.items():
            durations_s = measure_medians_s(partial(load, directory), partial(read_with_simpleitk, directory))
            print_row(task, input_name, *durations_s, "SimpleITK")


def run_launch_benchmark(inputs: BenchmarkInputs) -> None:
    for input_name, directory in inputs.get_all_series().items():
        workloads = [partial(run_program, name, directory) for name in ("launch_ctviewer", "launch_napari")]
        print_row("Launch to first slice", input_name, *measure_medians_s(*workloads, budget_s=6), "napari")


def run_drop_benchmark(inputs: BenchmarkInputs) -> None:
    """Time a drop until the image is painted. The other three viewports follow one frame later."""
    driver = WindowDriver(inputs.home_directory)
    viewport = driver.window.viewport_grid.active_pane
    paint_times_s = []

    def record_paint_time() -> None:
        assert viewport.builder._scene.layers[0], "The viewport has no image layer after the first slice was loaded."
        paint_times_s.append(time.perf_counter())

    def drop_directory(directory: Path) -> None:
        driver.start_opening(directory)
        driver.wait_until(lambda: paint_times_s)

    def measure_when_idle_s(workload: Workload) -> float:
        driver.wait_until(lambda: not driver.session.series_opener.loader.busy)
        driver.session.close_all()
        driver.wait_until(lambda: not driver.session.busy and psutil.cpu_percent(0.1) < 25)
        driver.application.processEvents()
        paint_times_s.clear()
        start_s = time.perf_counter()
        workload()
        end_s = paint_times_s[0] if paint_times_s else time.perf_counter()
        return end_s - start_s

    driver.session.viewports.first_slice_loaded.connect(record_paint_time)
    for input_name, directory in inputs.get_all_series().items():
        workload = partial(drop_directory, directory)
        note = f"the first time: {format_duration(measure_when_idle_s(workload))}"
        durations_s = measure_medians_s(workload, partial(read_with_simpleitk, directory), measure=measure_when_idle_s)
        print_row("Drop to first slice", input_name, *durations_s, "SimpleITK", note)
    driver.window.close()


def run_paging_benchmark(inputs: BenchmarkInputs) -> None:
    for input_name, directory in inputs.get_ct_series().items():
        _measure_paging(WindowDriver(inputs.home_directory), input_name, directory)


def _measure_paging(driver: WindowDriver, input_name: str, directory: Path) -> None:
    settings = driver.session.settings
    viewports = driver.session.viewports

    def print_frame_times(task: str, baseline_s: float = 0, baseline_name: str = "") -> None:
        times_s = driver.measure_frame_times_s()
        note = f"95%: {format_duration(np.percentile(times_s, 95))}; slowest: {format_duration(max(times_s))}"
        print_row(task, input_name, np.median(times_s), baseline_s, baseline_name, note)

    napari_s = np.median(json.loads(run_program("page_in_napari", directory))) if find_spec("napari") else 0
    driver.start_opening(directory)
    driver.wait_until(lambda: viewports.active_view_model and viewports.active_view_model.analysis.results)
    print_frame_times("Paging during analysis")
    driver.wait_until_idle()
    print_frame_times("Paging, four viewports", napari_s, "napari, one viewport")
    settings.change(texture=replace(settings.preferences.texture, feature="entropy", wavelet="dmey"))
    print_frame_times("Paging with entropy and dmey")
    settings.change(layout="planes")
    viewports.set_active_viewport(0, 1)
    print_frame_times("Paging a coronal reformat")
    driver.window.close()


def run_texture_benchmark(inputs: BenchmarkInputs) -> None:
    """Time the slowest GLCM map. scikit-image's time is extrapolated from every twelfth row and column."""
    image = load(inputs.get_phantom_series())[0].get_windowed_slice(60)
    angles_rad = np.deg2rad([0, 45, 90, 135])
    all_windows = np.lib.stride_tricks.sliding_window_view(glcm.quantize_image(image, _GRAY_LEVEL_COUNT), (7, 7))
    sampled_windows = all_windows[::12, ::12].reshape(-1, 7, 7)

    def compute_map(feature: str) -> None:
        glcm.compute_feature_map(image, feature, _GRAY_LEVEL_COUNT)

    def compute_sample_with_skimage(feature: str) -> None:
        for window in sampled_windows:
            graycoprops(graycomatrix(window, [1], angles_rad, _GRAY_LEVEL_COUNT, symmetric=True), feature)

    feature = max(glcm.FEATURES, key=lambda name: measure_medians_s(partial(compute_map, name)))
    duration_s, sample_s = measure_medians_s(
        partial(compute_map, feature), partial(compute_sample_with_skimage, feature)
    )
    baseline_s = sample_s * image.size / len(sampled_windows)
    print_row(f"GLCM {feature}, the slowest map", "one slice", duration_s, baseline_s, "scikit-image*")
