"""Measures the memory of the window, with a 2,500-slice series and with 50 series, and of training on 300 studies.

    python benchmarks/memory.py [window|training]

The inference process holds no series; its size is printed separately.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk
from synthetic_inputs import CLASS_NAMES, write_ct_series

from ctviewer.imaging.phantom import create_chest_phantom


def get_rss_mb(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def measure_window_memory(work_directory: Path) -> None:
    # Imported here because the app's worker processes import this file, and Qt would inflate their size.
    from window_driver import WindowDriver

    process = psutil.Process()
    large_series = write_ct_series(work_directory / "large", 2500)
    small_series = [write_ct_series(work_directory / f"small-{index}", 60) for index in range(10)]
    driver = WindowDriver(work_directory / "home")
    session = driver.session
    viewports = session.viewports
    empty_window_mb = get_rss_mb(process)
    samples_mb = []

    def sample_and_check_idle() -> bool:
        samples_mb.append(get_rss_mb(process))
        return not session.busy

    driver.start_opening(large_series)
    driver.wait_until(sample_and_check_idle)
    frame_times_ms = np.multiply(driver.measure_frame_times_s(), 1000)
    pixels_mb = viewports.active_view_model.series.pixels.nbytes / 1e6
    peak_mb = max(*samples_mb, get_rss_mb(process)) - empty_window_mb
    print(f"2,500 slices: {pixels_mb:.0f} MB of pixels")
    print(f"  peak: {peak_mb:.0f} MB above the empty window ({peak_mb / pixels_mb:.2f}x)")
    median_ms, percentile_95_ms = np.percentile(frame_times_ms, [50, 95])
    print(f"  paging: median {median_ms:.1f} ms, 95th percentile {percentile_95_ms:.1f} ms")
    print(f"  inference process: {max(map(get_rss_mb, process.children())):.0f} MB")

    samples_mb.clear()
    for directory in small_series * 5:
        driver.start_opening(directory)
        driver.wait_until(
            lambda: not session.series_opener.loader.busy and viewports.active_view_model.layers.lung_measurements
        )
        samples_mb.append(get_rss_mb(process))
    print("50 consecutive series, mean MB of each ten:", *np.reshape(samples_mb, (5, 10)).mean(1).round().astype(int))
    driver.window.close()


def measure_training_memory(work_directory: Path) -> None:
    """Train cov2net, whose preprocessed slices are the largest. Memory does not depend on the source's size."""
    phantom = create_chest_phantom(130, 128)
    dataset_directory = work_directory / "data"
    for index in range(300):
        # Distinct offsets keep the studies from being detected as duplicates.
        image = sitk.GetImageFromArray(phantom.pixels + index % 20 + (phantom.pixels > 0) * np.int16(index // 20))
        image.SetSpacing((*phantom.header.pixel_mm, phantom.spacing_mm[0]))
        class_directory = dataset_directory / CLASS_NAMES[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(image, class_directory / f"{index}.nii")
    arguments = ["train", dataset_directory, "--recipe", "cov2net", "--epochs", "1", "--out", work_directory / "model"]
    process = psutil.Popen([sys.executable, "-m", "ctviewer", *arguments], stdout=subprocess.DEVNULL)
    peak_mb = 0.0
    while process.poll() is None:
        peak_mb = max(peak_mb, get_rss_mb(process))
        time.sleep(0.1)
    assert process.returncode == 0, f"train exited with status {process.returncode}."
    print(f"Training on 300 studies of 130 slices: peak {peak_mb:.0f} MB")


def main() -> None:
    measurements = {"window": measure_window_memory, "training": measure_training_memory}
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measurements[name](Path(temporary_directory))


if __name__ == "__main__":
    main()
