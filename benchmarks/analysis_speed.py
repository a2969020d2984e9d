"""Benchmarks of prediction, heatmaps, segmentation and exports."""

import logging
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import torch
from synthetic_inputs import BenchmarkInputs
from timing import measure_command_s, measure_duration_s, measure_medians_s, print_row, run_ctviewer, run_program
from window_driver import WindowDriver

from ctviewer import load
from ctviewer.analysis.features import compute_radiomic_features
from ctviewer.analysis.lung_fields import RIGHT
from ctviewer.analysis.lungs import LUNGS
from ctviewer.export.maps import list_map_names
from ctviewer.export.results import DICOM_FORMATS
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.inference.backends.weights import load_network
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import Pipeline
from ctviewer.inference.predictor import Predictor
from ctviewer.inference.preprocessing import preprocess_slice
from ctviewer.networks.device import select_device

_LUNGMASK_SAMPLE_SIZE = 8
_PYRADIOMICS_SCRIPT = """
import sys, time
import SimpleITK as sitk
from radiomics import firstorder, glcm

image, mask = map(sitk.ReadImage, sys.argv[1:])
features = {}
start_s = time.perf_counter()
for extractor_class, names in (
    (firstorder.RadiomicsFirstOrder, "Mean Variance Skewness Kurtosis 10Percentile Median 90Percentile Entropy"),
    (glcm.RadiomicsGLCM, "Contrast JointEntropy JointEnergy Idm Correlation"),
):
    extractor = extractor_class(image, mask, binWidth=25)
    for name in names.split():
        extractor.enableFeatureByName(name)
    features.update(extractor.execute())
print(time.perf_counter() - start_s, features["Contrast"], features["JointEntropy"])
"""


def run_ct_prediction_benchmark(inputs: BenchmarkInputs) -> None:
    """The baseline runs the same network on the same preprocessed slices, one at a time."""
    from pytorch_grad_cam import GradCAMPlusPlus
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    model = find_model("ct-covid")
    (series,) = load(inputs.get_phantom_series())
    predictor = Predictor(model)
    network = load_network(model).requires_grad_().to(select_device())
    explainer = GradCAMPlusPlus(network, [network.signs])

    def run_baseline(images: list[np.ndarray]) -> None:
        for image in images:
            input_channels = preprocess_slice(image, model.card.preprocessing, "ct").channels
            explainer(torch.from_numpy(input_channels[None]) / 255, [ClassifierOutputTarget(0)])

    for slice_count in (1, 48):
        images = [series.get_windowed_slice(index) for index in range(40, 40 + slice_count)]
        durations_s = measure_medians_s(
            partial(predictor.predict_slices, images, ["gradcam++"]), partial(run_baseline, images), budget_s=5
        )
        input_name = f"batches of {slice_count}, on the {predictor.backend.device_name}"
        per_slice_s = np.divide(durations_s, slice_count)
        print_row("Prediction with Grad-CAM++, per slice", input_name, *per_slice_s, "pytorch-grad-cam")


def run_radiograph_prediction_benchmark(inputs: BenchmarkInputs) -> None:
    """Compute a heatmap for each class and finding. The baseline has the same network and preprocessing."""
    from pytorch_grad_cam import GradCAMPlusPlus
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    model = find_model("xray")
    image = load(inputs.get_radiograph())[0].get_windowed_slice(0)
    predictor = Predictor(model)
    network = load_network(model).requires_grad_().to(select_device())
    target_layers = [network.signs] * len(model.card.classification.classes) + [network.finding_signs] * len(
        model.card.findings
    )
    explainers = {layer: GradCAMPlusPlus(network, [layer]) for layer in set(target_layers)}

    def run_baseline() -> None:
        network_input = torch.from_numpy(preprocess_slice(image, model.card.preprocessing, "xray").channels[None]) / 255
        for output_index, layer in enumerate(target_layers):
            explainers[layer](network_input, [ClassifierOutputTarget(output_index)])

    durations_s = measure_medians_s(partial(predictor.predict_slices, [image], ["gradcam++"]), run_baseline)
    input_name = f"one radiograph, on the {predictor.backend.device_name}"
    print_row("A radiograph's findings, each with Grad-CAM++", input_name, *durations_s, "pytorch-grad-cam")


def run_heatmaps_benchmark(inputs: BenchmarkInputs) -> None:
    for input_name, directory in inputs.get_ct_series().items():
        durations_s = measure_medians_s(
            partial(run_ctviewer, "export", directory, "--what", "heatmap", "--out", inputs.output_directory),
            partial(run_program, "export_heatmap_with_resnet", directory, inputs.output_directory / "baseline.nii.gz"),
        )
        print_row("Directory to heatmap volume, whole process", input_name, *durations_s, "SimpleITK and ResNet-18")


def run_segmentation_benchmark(inputs: BenchmarkInputs) -> None:
    """lungmask's time is extrapolated from `_LUNGMASK_SAMPLE_SIZE` slices, and excludes its postprocessing."""
    from lungmask import LMInferer
    from lungmask.resunet import UNet

    logging.getLogger("lungmask").disabled = True
    weights_path = inputs.directory / "unet.pth"
    torch.save(UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True).state_dict(), weights_path)
    inferer = LMInferer(modelpath=str(weights_path), force_cpu=True, volume_postprocessing=False, tqdm_disable=True)
    pipeline = Pipeline.from_model(find_model("ct-covid"))
    for input_name, directory in inputs.get_ct_series().items():
        series = load(directory)[0]
        sample = series.pixels[len(series) // 2 :][:_LUNGMASK_SAMPLE_SIZE]
        duration_s, sample_s = measure_medians_s(
            partial(pipeline.analyze_series, series), partial(inferer.apply, sample)
        )
        baseline_s = sample_s * len(series) / len(sample)
        print_row("Lung and opacity segmentation, with measurements", input_name, duration_s, baseline_s, "lungmask*")


def run_export_benchmark(inputs: BenchmarkInputs) -> None:
    directory = inputs.get_phantom_series()
    for export_type in (*list_map_names(), "pdf", *DICOM_FORMATS):
        if export_type != "heatmap":
            duration_s = measure_command_s("export", directory, "--what", export_type, "--out", inputs.output_directory)
            print_row(f"`export --what {export_type}`, whole process", "120 slices", duration_s)


def _process_worklist(driver: WindowDriver, directory: Path) -> None:
    driver.window.tool_windows.open_worklist((directory,))
    driver.wait_until(lambda: not driver.session.worklist.running)


def run_worklist_benchmark(inputs: BenchmarkInputs) -> None:
    for study_count in inputs.select_sizes(50, 500):
        directory = inputs.get_radiographs(study_count)
        input_name = f"{study_count} radiographs"
        driver = WindowDriver(inputs.create_directory())
        print_row(
            "Worklist, drop to last row", input_name, measure_duration_s(partial(_process_worklist, driver, directory))
        )
        states = [entry.summary.state for entry in driver.session.worklist.entries.values()]
        assert states == ["analysed"] * study_count, f"Unexpected worklist states: {set(states)}."
        driver.window.close()
        os.environ["CTVIEWER_HOME"] = str(inputs.create_directory())
        print_row("`predict --studies`", input_name, measure_command_s("predict", directory, "--studies"))


def run_features_benchmark(inputs: BenchmarkInputs) -> None:
    """pyradiomics requires NumPy 1, so it runs in the interpreter at RADIOMICS_PYTHON, on the cropped region."""
    import SimpleITK as sitk

    interpreter = os.environ.get("RADIOMICS_PYTHON")
    if not interpreter:
        return
    image_path = inputs.directory / "image.nii"
    mask_path = inputs.directory / "mask.nii"
    for input_name, directory in inputs.get_ct_series().items():
        series = load(directory)[0]
        lungs = Pipeline.from_model(find_model("ct-covid")).analyze_series(series).segmentations[LUNGS]
        region = CroppedMask.from_mask(lungs.labels & RIGHT > 0)
        sitk.WriteImage(sitk.GetImageFromArray(series.pixels[region.box]), image_path)
        sitk.WriteImage(sitk.GetImageFromArray(region.mask.view(np.uint8)), mask_path)
        output = subprocess.check_output([interpreter, "-c", _PYRADIOMICS_SCRIPT, image_path, mask_path], text=True)
        baseline_s, *expected_values = map(float, output.split())
        features = compute_radiomic_features(series, region)
        assert np.allclose(expected_values, [features["glcm_contrast"], features["glcm_joint_entropy"]])
        (duration_s,) = measure_medians_s(partial(compute_radiomic_features, series, region))
        print_row("Texture features of a lung", input_name, duration_s, baseline_s, "pyradiomics")
