"""Paging, windowing, the camera and the overlays, checked on the phantom's off-center nodule."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from ctviewer.analysis.texture import TextureSettings
from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.phantom import FIELD_OF_VIEW_MM, NODULE_CENTER_MM
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.ui.viewports import captions
from ctviewer.ui.viewports.layers import Scene

from factories import save_series
from qt_events import (
    LEFT_BUTTON,
    MIDDLE_BUTTON,
    NO_MODIFIER,
    RIGHT_BUTTON,
    click_widget,
    drag_mouse,
    get_color_at,
    grab_rgb_image,
    map_to_widget,
    press_keys,
    scroll_wheel,
    select_option,
)

NODULE_POINT = tuple((position_mm / FIELD_OF_VIEW_MM + 0.5) * 192 for position_mm in NODULE_CENTER_MM[:2])
NODULE_SLICE_INDEX = 23
MIRRORED_NODULE_POINT = (192 - NODULE_POINT[0], NODULE_POINT[1])
LUNG_POINT = (107, 75)
TABLE_POINT = (96, 167.5)
DRAG_START = QPoint(200, 120)


def get_window_values(view_model):
    return view_model.display.window.width, view_model.display.window.level


def format_display_caption(view_model):
    return captions.format_display(view_model, 0, Scene(), view_model.display.window)


def get_crosshair_hu(view_model, axis):
    cursor = view_model.cursor
    return int(cursor.format_value(axis, cursor.get_crosshair(axis)).split()[0])


def get_brightness(pane, point):
    return get_color_at(pane, *point).sum()


def test_wheel_and_keys_page_from_head_to_feet(window, open_paths, ct_series_directory):
    cursor = open_paths(window, ct_series_directory).cursor
    scroll_wheel(window.viewport_grid.panes["dwt"], 2)
    assert cursor.slice_index == 18
    for _ in range(4):
        scroll_wheel(window.viewport_grid.panes["glcm"], -0.25)
    press_keys(window, "Up", "PgUp")
    assert cursor.slice_index == 30
    press_keys(window, "Home")
    assert cursor.slice_index == 39
    assert window.viewport_grid.slider.slider.value() == 0


def test_score_strip_click_selects_slice(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory)
    strip = window.viewport_grid.slider.strip
    click_widget(strip, QPoint(round(strip.get_slice_x(view_model, 7)), 10))
    assert captions.format_position(view_model, 0).startswith("Axial 33/40\nIm 8")


@pytest.mark.parametrize("storage_orientation", [OrientationTransform(), OrientationTransform(True, True, False)])
def test_all_layers_align_with_image_in_any_storage_orientation(
    window, open_paths, tmp_path, phantom, storage_orientation
):
    def to_stored_point(point):
        return tuple(storage_orientation.matrix @ np.subtract(point, 96) + 96)

    cosines = np.ravel(phantom.header.directions.apply_transform(storage_orientation)).tolist()
    series = Series(phantom.header, np.ascontiguousarray(storage_orientation.apply(phantom.pixels)))
    view_model = open_paths(window, save_series(tmp_path, series, ImageOrientationPatient=cosines))
    panes = window.viewport_grid.panes
    window.session.settings.change(full_image_texture=True, texture=TextureSettings())
    window.session.analyses.schedule([])
    view_model.reset_analysis(view_model.analysis.model)
    slice_index = int(np.flatnonzero(view_model.series.header.geometry.positions_mm[:, 2] == 26.25)[0])
    view_model.cursor.set_slice_index(slice_index)
    nodule_point = to_stored_point(NODULE_POINT)
    lung_point = to_stored_point(MIRRORED_NODULE_POINT)

    assert map_to_widget(panes["image"], *nodule_point).x() < panes["image"].width() / 2 - 20
    assert map_to_widget(panes["image"], *nodule_point).y() < panes["image"].height() / 2
    for pane_name in ("image", "body", "dwt"):
        assert get_brightness(panes[pane_name], nodule_point) > get_brightness(panes[pane_name], lung_point) + 150
    edge_point = to_stored_point((NODULE_POINT[0] + 5, NODULE_POINT[1]))
    assert get_brightness(panes["glcm"], edge_point) > get_brightness(panes["glcm"], to_stored_point(LUNG_POINT)) + 100
    assert get_brightness(panes["image"], to_stored_point(TABLE_POINT)) > 300
    assert get_brightness(panes["body"], to_stored_point(TABLE_POINT)) < 10

    nodule_box = BoundingBox(NODULE_POINT[1] - 8, NODULE_POINT[0] - 8, NODULE_POINT[1] + 8, NODULE_POINT[0] + 8)
    saliency_maps = {"gradcam++": SpatialMap(np.ones((2, 4, 4), np.float32), nodule_box)}
    slice_result = SliceResult(nodule_box, probabilities=np.array([1.0, 0]), saliency_maps=saliency_maps)
    view_model.analysis.add_slice_results([slice_index], [slice_result])
    assert np.ptp(get_color_at(panes["image"], *nodule_point)) > 40
    assert np.ptp(get_color_at(panes["image"], *lung_point)) < 3

    for point in (lung_point, nodule_point):
        QTest.mouseMove(panes["glcm"], map_to_widget(panes["glcm"], *point))
    assert 20 < int(format_display_caption(view_model).split()[0]) < 100


def test_left_drag_changes_window(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory)
    drag_mouse(window.viewport_grid.panes["body"], DRAG_START, DRAG_START + QPoint(200, 40))
    assert get_window_values(view_model) == (3000, -450)


def test_digit_keys_apply_window_presets(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory)
    for key, expected in (("2", (400, 40)), ("3", (2000, 350)), ("4", (350, 30)), ("1", (1500, -600))):
        press_keys(window, key)
        assert get_window_values(view_model) == expected


def test_pan_drag_moves_all_panes(window, open_paths, ct_series_directory):
    open_paths(window, ct_series_directory)
    panes = window.viewport_grid.panes
    offset = QPoint(15, 10)
    for button, modifier in ((MIDDLE_BUTTON, NO_MODIFIER), (LEFT_BUTTON, Qt.KeyboardModifier.ShiftModifier)):
        initial_position = map_to_widget(panes["dwt"], *NODULE_POINT)
        drag_mouse(panes["image"], DRAG_START, DRAG_START + offset, button, modifier)
        assert (map_to_widget(panes["dwt"], *NODULE_POINT) - initial_position - offset).manhattanLength() <= 2


def test_right_drag_zooms_about_start_point(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory)
    pane = window.viewport_grid.panes["image"]
    start = map_to_widget(pane, *NODULE_POINT)
    drag_mouse(pane, start, start - QPoint(0, 150), RIGHT_BUTTON)
    assert view_model.display.cameras[0].zoom == 2
    assert (map_to_widget(pane, *NODULE_POINT) - start).manhattanLength() <= 3


def test_camera_keys_change_display_but_not_pixels(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory)
    pane = window.viewport_grid.panes["image"]
    original_pixels = view_model.series.pixels.copy()
    press_keys(window, "Shift+F")
    assert pane.get_device_scale(view_model) == pytest.approx(1)
    press_keys(window, "F", "H")
    assert map_to_widget(pane, *NODULE_POINT).x() > pane.width() / 2
    assert "Mirrored" in format_display_caption(view_model)
    press_keys(window, "0", "R")
    assert map_to_widget(pane, *NODULE_POINT).y() < pane.height() / 2 - 20
    press_keys(window, "A", "I")
    assert get_brightness(pane, LUNG_POINT) < 100
    assert np.array_equal(view_model.series.pixels, original_pixels)


def test_texture_controls_change_maps(window, open_paths, ct_series_directory):
    open_paths(window, ct_series_directory, wait_for_analysis=True)
    panes = window.viewport_grid.panes
    colored_fraction_in_lungs = (np.ptp(grab_rgb_image(panes["glcm"])[:, :-40], axis=2) > 40).mean()
    window.viewport_grid.controls["glcm"].full_image_check_box.click()
    colored_fraction = (np.ptp(grab_rgb_image(panes["glcm"]), axis=2) > 40).mean()
    assert 0.03 < colored_fraction_in_lungs < colored_fraction / 3
    for pane_name, field_name, title in (
        ("glcm", "feature", "Entropy"),
        ("glcm", "levels", "16"),
        ("dwt", "band", "Approximation"),
        ("dwt", "wavelet", "dmey"),
    ):
        previous_image = grab_rgb_image(panes[pane_name])
        select_option(window.viewport_grid.controls[pane_name].combo_boxes[field_name], title)
        assert (grab_rgb_image(panes[pane_name]) != previous_image).mean() > 0.05, title


@pytest.fixture
def planes_window(create_window, open_paths, ct_series_directory):
    """A window in the three-plane layout, whose crosshair has been clicked onto the nodule."""
    window = create_window(layout="planes", show_ai=False)
    volume = open_paths(window, ct_series_directory).cursor.volume
    panes = window.viewport_grid.panes
    click_widget(panes["image"], map_to_widget(panes["image"], *NODULE_POINT))
    click_widget(panes["rows"], map_to_widget(panes["rows"], NODULE_POINT[0], volume.get_slice_row(NODULE_SLICE_INDEX)))
    return window


def test_three_planes_share_crosshair(planes_window):
    view_model = planes_window.session.viewports.active_view_model
    coronal_pane = planes_window.viewport_grid.panes["rows"]
    coronal_point = (NODULE_POINT[0], view_model.cursor.volume.get_slice_row(NODULE_SLICE_INDEX))
    assert view_model.cursor.position == pytest.approx([NODULE_SLICE_INDEX, NODULE_POINT[1], NODULE_POINT[0]], abs=1)
    assert map_to_widget(coronal_pane, *coronal_point).y() < coronal_pane.height() / 2
    assert all(get_crosshair_hu(view_model, axis) > 0 for axis in range(3))


def test_mip_slab_shows_nodule_outside_current_plane(planes_window):
    view_model = planes_window.session.viewports.active_view_model
    scroll_wheel(planes_window.viewport_grid.panes["columns"], 12)
    assert get_crosshair_hu(view_model, 2) < -300
    select_option(planes_window.menus.slab, "MIP")
    select_option(planes_window.menus.thickness, "100")
    assert get_crosshair_hu(view_model, 2) > 0
