import os

import numpy as np
import pytest
import SimpleITK as sitk

from ctviewer.analysis.lungs import OPACITY_COLOR
from ctviewer.imaging.cropped_mask import DEFAULT_SEGMENT_COLORS
from ctviewer.ui.shell.pane import Pane

from qt_events import click_widget, grab_rgb_image, press_keys

MAX_STRAY_PIXEL_COUNT = 25 if os.name == "nt" else 5
"""On Windows, the subpixel antialiasing of text yields some pixels of any color."""


def find_contours(window, color):
    """Return whether each visible viewport has a line in `color`."""
    panes = [pane for pane in window.findChildren(Pane) if pane.isVisible()]
    return [bool((np.abs(grab_rgb_image(pane) - color).sum(2) < 90).sum() > MAX_STRAY_PIXEL_COUNT) for pane in panes]


@pytest.fixture
def view_model(window, open_paths, ct_series_directory):
    """The analyzed phantom at the slice with the most opacity, without its heat map."""
    view_model = open_paths(window, ct_series_directory, wait_for_analysis=True)
    click_widget(window.model_result_panel.findings.rows["opacity"])
    window.session.settings.change(opacity=0)
    return view_model


def test_opacity_panel_shows_the_measurements(window, view_model):
    opacity = view_model.layers.lung_measurements.opacities["both"]
    assert [cell.text() for cell in window.opacity_panel.cells["both"][1:]] == list(opacity.formatted_values)
    assert window.opacity_panel.projection.isVisible()


def test_segmentation_key_hides_the_opacity_contour(window, view_model):
    assert find_contours(window, OPACITY_COLOR)[1]
    press_keys(window, "O")
    assert not find_contours(window, OPACITY_COLOR)[1]


def test_hiding_the_model_hides_the_opacity_in_every_plane(window, view_model):
    press_keys(window, "O", "O", "Ctrl+2")
    view_model.cursor.move_crosshair(0, (45, 117))
    assert find_contours(window, OPACITY_COLOR) == [True] * 3
    press_keys(window, "A")
    assert find_contours(window, OPACITY_COLOR) == [False] * 3
    assert not window.opacity_panel.isVisible()


def test_dropped_label_map_is_drawn_until_unchecked(create_window, open_paths, ct_series_directory, phantom, tmp_path):
    labels = np.zeros(phantom.pixels.shape, np.uint8)
    labels[15:25, 80:110, 80:110] = 1
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing(phantom.spacing_mm[::-1])
    image.SetOrigin(phantom.header.geometry.positions_mm[0].tolist())
    sitk.WriteImage(image, tmp_path / "heart.nrrd")
    window = create_window(layout="planes", show_ai=False)
    view_model = open_paths(window, ct_series_directory)
    assert open_paths(window, tmp_path / "heart.nrrd") is view_model
    assert len(window.session.studies.sources) == 1
    (box,) = window.segments_panel.boxes.values()
    view_model.cursor.move_crosshair(0, (90, 90))
    assert box.text() == "heart"
    assert find_contours(window, DEFAULT_SEGMENT_COLORS[0]) == [True] * 3
    box.click()
    assert find_contours(window, DEFAULT_SEGMENT_COLORS[0]) == [False] * 3
