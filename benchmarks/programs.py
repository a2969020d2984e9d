"""Programs that are timed as whole processes: `python programs.py FUNCTION ARGUMENTS`.

Each function imports only what it needs, since its imports are part of its time.
"""

import json
import multiprocessing
import os
import sys
import time


def read_with_simpleitk(directory: str) -> tuple:
    """Return the series in `directory` as a SimpleITK image and as an array view of it."""
    import SimpleITK as sitk

    sitk.ProcessObject.GlobalWarningDisplayOff()
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(directory))
    return image, sitk.GetArrayViewFromImage(image)


def _exit_immediately() -> None:
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


def _install_exit_hooks() -> None:
    """Patch the viewer so that the process exits as soon as the first slice is painted."""
    from PySide6.QtCore import QTimer

    from ctviewer.ui.viewports.canvas import SliceCanvas
    from ctviewer.workspace.viewer.series_opener import SeriesOpener

    original_paint = SliceCanvas._paint
    original_show = SeriesOpener._show_partial_series
    has_painted = False

    def paint_and_schedule_exit(*arguments: object) -> None:
        nonlocal has_painted
        original_paint(*arguments)
        has_painted = True
        QTimer.singleShot(0, _exit_immediately)

    def show_and_exit(*arguments: object) -> None:
        original_show(*arguments)
        if has_painted:  # In a window that is already open, this call paints the image synchronously.
            _exit_immediately()

    SliceCanvas._paint = paint_and_schedule_exit  # type: ignore
    SeriesOpener._show_partial_series = show_and_exit  # type: ignore


def launch_ctviewer(directory: str) -> None:
    from ctviewer.cli.main import main

    class ImportHook:
        """Defers patching until the app imports its viewports, which preserves the order of its imports."""

        def find_spec(self, module_name: str, *_: object) -> None:
            if module_name == "ctviewer.ui.shell.viewport_grid":
                _install_exit_hooks()

    sys.meta_path.insert(0, ImportHook())
    main([directory])


def _open_in_napari(directory: str) -> tuple:
    """Show `directory` in napari. Return the image, the viewer and a function that waits for the next frame."""
    import napari
    from qtpy.QtWidgets import QApplication

    image, pixels = read_with_simpleitk(directory)
    viewer = napari.Viewer(show=False)
    viewer.window.resize(1440, 900)
    viewer.add_image(pixels, contrast_limits=(-1350, 150) if len(pixels) > 1 else (0, 4095))
    draw_events = []
    viewer.window._qt_viewer.canvas._scene_canvas.events.draw.connect(lambda _: draw_events.append(0), position="last")

    def wait_for_frame() -> None:
        draw_events.clear()
        while not draw_events:
            QApplication.processEvents()

    viewer.show()
    wait_for_frame()
    return image, viewer, wait_for_frame


def launch_napari(directory: str) -> None:
    _open_in_napari(directory)
    os._exit(0)


def page_in_napari(directory: str) -> None:
    """Print a JSON list of frame times in seconds, for about 100 slices."""
    image, viewer, wait_for_frame = _open_in_napari(directory)
    slice_count = image.GetDepth()
    frame_times_s = []
    for index in range(0, slice_count, max(slice_count // 100, 1)):
        start_s = time.perf_counter()
        viewer.dims.set_current_step(0, index)
        wait_for_frame()
        frame_times_s.append(time.perf_counter() - start_s)
    print(json.dumps(frame_times_s), flush=True)
    os._exit(0)


def export_heatmap_with_resnet(directory: str, output_path: str) -> None:
    """Write a Grad-CAM++ volume with ResNet-18. Random weights take the same time as trained ones."""
    import numpy as np
    import SimpleITK as sitk
    import torch
    from pytorch_grad_cam import GradCAMPlusPlus
    from torch.nn.functional import interpolate
    from torchvision.models import resnet18

    image, pixels = read_with_simpleitk(directory)
    network = resnet18(num_classes=2).eval()
    explainer = GradCAMPlusPlus(network, [network.layer4[-1]])
    heatmap = np.zeros(pixels.shape, np.uint16)
    for index, slice_pixels in enumerate(pixels):
        windowed = torch.from_numpy(np.clip((slice_pixels.astype(np.float32) + 1350) / 1500, 0, 1))
        network_input = interpolate(windowed[None, None], 224, mode="bilinear").expand(1, 3, -1, -1)
        saliency_map = torch.from_numpy(explainer(network_input, None))
        heatmap[index] = 1000 * interpolate(saliency_map[None], slice_pixels.shape, mode="bilinear")[0, 0].numpy()
    heatmap_image = sitk.GetImageFromArray(heatmap)
    heatmap_image.CopyInformation(image)
    sitk.WriteImage(heatmap_image, output_path)


def predict_with_torchxrayvision(directory: str) -> None:
    """Compute one heatmap for each radiograph, with random weights. ctviewer computes one for each output."""
    from pathlib import Path

    import pydicom
    import torch
    import torchxrayvision as xrv
    from pytorch_grad_cam import GradCAMPlusPlus

    network = xrv.models.DenseNet(weights=None).eval()
    resizer = xrv.datasets.XRayResizer(224, "cv2")
    explainer = GradCAMPlusPlus(network, [network.features.denseblock4])
    for path in Path(directory).rglob("*.dcm"):
        image = resizer(xrv.datasets.normalize(pydicom.dcmread(path).pixel_array, 4095)[None])
        explainer(torch.from_numpy(image)[None], None)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
