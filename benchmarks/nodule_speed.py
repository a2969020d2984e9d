"""Benchmarks of nodule detection and tracking. The phantom gets no detections, so they need `--series`."""

from functools import partial

import numpy as np
import torch
from synthetic_inputs import BenchmarkInputs
from timing import format_duration, measure_command_s, measure_duration_s, measure_medians_s, print_row
from window_driver import WindowDriver

from ctviewer import load
from ctviewer.inference.models.repository import get_default_detector
from ctviewer.inference.pipeline import Pipeline

_RETINANET_SPACING_MM = (1.25, 0.703125, 0.703125)
_RETINANET_SAMPLE_SHAPE = (160, 160, 80)


def _create_retinanet() -> torch.nn.Module:
    """Return the network of MONAI's bundle lung_nodule_ct_detection, with random weights."""
    torch.jit.interface = lambda cls: cls  # MONAI 1.6 uses this decorator on import, and PyTorch has removed it.
    from monai.apps.detection.networks.retinanet_network import RetinaNet, resnet_fpn_feature_extractor
    from monai.networks.nets.resnet import resnet50

    backbone = resnet50(spatial_dims=3, n_input_channels=1, conv1_t_stride=[2, 2, 1], conv1_t_size=[7, 7, 7])
    feature_extractor = resnet_fpn_feature_extractor(backbone, 3, False, [1, 2], None)
    return RetinaNet(3, 1, 3, feature_extractor, size_divisible=[16, 16, 8]).eval().requires_grad_(False)


def run_nodule_detection_benchmark(inputs: BenchmarkInputs) -> None:
    """RetinaNet's time is extrapolated by voxel count, and excludes its resampling, window overlap and box decoding."""
    run_retinanet = partial(_create_retinanet(), torch.rand(1, 1, *_RETINANET_SAMPLE_SHAPE))
    pipeline = Pipeline.from_model(get_default_detector())
    for directory in inputs.user_series:
        series = load(directory)[0]
        duration_s, sample_s = measure_medians_s(partial(pipeline.analyze_series, series), run_retinanet, budget_s=30)
        shape = np.multiply(series.pixels.shape, series.spacing_mm) / _RETINANET_SPACING_MM
        baseline_s = sample_s * shape.prod() / np.prod(_RETINANET_SAMPLE_SHAPE)
        task = "Nodule detection and measurement, with the lung mask"
        print_row(task, directory.name, duration_s, baseline_s, "MONAI RetinaNet*")


def run_nodule_commands_benchmark(inputs: BenchmarkInputs) -> None:
    for directory in inputs.user_series:
        print_row("`predict`", directory.name, measure_command_s("predict", directory))
        print_row("`predict --no-nodules`", directory.name, measure_command_s("predict", directory, "--no-nodules"))
        print_row("`track`, with itself as the prior", directory.name, measure_command_s("track", directory, directory))


def run_nodule_window_benchmark(inputs: BenchmarkInputs) -> None:
    for directory in inputs.user_series:
        driver = WindowDriver(inputs.create_directory())
        print_row(
            "Drop to nodule list", directory.name, measure_duration_s(partial(driver.open_and_analyze, directory))
        )
        times_s = driver.measure_frame_times_s()
        note = f"95%: {format_duration(np.percentile(times_s, 95))}"
        print_row("Paging with nodules", directory.name, np.median(times_s), note=note)
        driver.window.close()
