"""Detected nodules in the window, from constructed results."""

import numpy as np
import pytest
from detection_factories import NEGATIVE_HEADLINE, show_detections, store_worklist_row

from ctviewer.ui import theme

from factories import write_dicom
from qt_events import click_widget, get_color_at, grab_rgb_image, map_to_widget, press_keys

ORIGINS = ((4, 10, 10), (20, 30, 34))
SHAPE = (3, 4, 4)


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory):
    """It is labeled HEAD, so no model runs on it."""
    directory = tmp_path_factory.mktemp("scan")
    for index in range(30):
        pixels = np.full((48, 48), -800 + index, np.int16)
        write_dicom(directory / f"{index}.dcm", pixels, index, FrameOfReferenceUID="1.2.9", BodyPartExamined="HEAD")
    return directory


@pytest.fixture
def view_model(window, open_paths, scan_directory):
    open_paths(window, scan_directory)
    return show_detections(window.session, ORIGINS, SHAPE, warnings=("The slices are thick.",))


def find_nodule_pixels(widget):
    """Return the (x, y) of the pixels of `widget` that have the color of an undecided nodule."""
    is_marked = (np.abs(grab_rgb_image(widget) - theme.NODULE.getRgb()[:3]) < 40).all(2)
    return np.argwhere(is_marked)[:, ::-1]


def test_panel_describes_the_nodules(window, view_model):
    panel = window.nodule_panel
    assert panel.list.item(1).text() == "N2  Non-solid, 89%, 5 \u00d7 5 mm, Slice 10"
    assert panel.warnings.isVisible()
    assert panel.warnings.text() == "The slices are thick."


def test_keys_decide_and_advance_until_nodules_no_longer_lead(window, view_model):
    headlines = []
    for key in ("J", "-", "-", "Ctrl+Z", "+"):
        press_keys(window, key)
        headlines.append((window.model_result_panel.summary.text(), view_model.cursor.slice_index))
    assert headlines == [
        ("2 nodules detected", 4),
        ("Nodule detected", 20),
        (NEGATIVE_HEADLINE, 20),
        ("Nodule detected", 20),
        ("Nodule detected", 20),
    ]
    assert [item.status for item in view_model.nodules.items] == ["dismissed", "confirmed"]


def test_headline_is_displayed_once(window, view_model):
    labels = (window.nodule_panel.status, window.model_result_panel.summary)
    press_keys(window, "J")
    assert [label.text() for label in labels if label.isVisible()] == ["2 nodules detected"]
    press_keys(window, "-", "-")
    assert [label.text() for label in labels if label.isVisible()] == ["All dismissed", NEGATIVE_HEADLINE]


def test_button_decides_on_the_clicked_row(window, view_model):
    panel = window.nodule_panel
    press_keys(window)
    click_widget(panel.list.viewport(), panel.list.visualItemRect(panel.list.item(1)).center())
    click_widget(panel.status_buttons["confirmed"])
    assert [item.status for item in view_model.nodules.items] == ["undecided", "confirmed"]


def test_click_inside_a_ring_selects_its_nodule(window, view_model):
    pane = window.viewport_grid.panes["image"]
    view_model.cursor.set_slice_index(21)
    click_widget(pane, map_to_widget(pane, 36, 32))
    assert window.nodule_panel.list.currentRow() == 1


def test_list_of_30_nodules_scrolls_to_the_selected_one(window, view_model):
    show_detections(window.session, [(index, index, 5) for index in range(30)], (1, 2, 2))
    press_keys(window, "Shift+J")
    nodule_list = window.nodule_panel.list
    assert nodule_list.viewport().rect().contains(nodule_list.visualItemRect(nodule_list.item(29)))
    assert window.nodule_panel.height() < window.height() * 0.6


def test_ring_surrounds_the_nodule_in_each_plane_without_covering_it(window, view_model):
    press_keys(window, "Ctrl+2", "J")
    for name in ("image", "rows", "columns"):
        pane = window.viewport_grid.panes[name]
        x, y = view_model.nodules.selected_item.mark.get_center(pane.axis, view_model.cursor.position[pane.axis])
        center = map_to_widget(pane, x, y)
        half_diagonal_px = np.hypot(*np.delete(SHAPE, pane.axis)) / 2 * pane.get_device_scale(view_model)
        offsets_px = find_nodule_pixels(pane) - center.toTuple()
        assert np.linalg.norm(offsets_px, axis=1).min() > half_diagonal_px
        assert len({(dx > 0, dy > 0) for dx, dy in offsets_px}) == 4


def test_ring_appears_on_a_slab_that_contains_the_nodule(window, view_model):
    pane = window.viewport_grid.panes["image"]
    view_model.cursor.set_slice_index(10)
    assert not len(find_nodule_pixels(pane))
    press_keys(window, "Shift+M")
    assert len(find_nodule_pixels(pane))


def test_slider_has_a_tick_for_each_nodule_that_is_not_dismissed(window, view_model):
    strip = window.viewport_grid.slider.strip
    press_keys(window, "J", "-", "Home")
    tick_xs = find_nodule_pixels(strip)[:, 0]
    assert np.abs(tick_xs - strip.get_slice_x(view_model, 20)).max() < 7


def test_heatmap_pane_shows_the_detector_until_a_class_is_selected(window, view_model):
    pane = window.viewport_grid.panes["image"]
    press_keys(window, "J")
    assert np.ptp(get_color_at(pane, 12, 12)) > 30
    view_model.layers.select_heatmap_class("covid")
    assert np.ptp(get_color_at(pane, 12, 12)) == 0


def test_hidden_nodules_change_no_pixel_until_asked_for(window, view_model):
    window.session.settings.change(hide_nodules=True)
    view_model.cursor.set_slice_index(4)
    press_keys(window, "W")
    screenshots = []
    for origins in ((), (), ORIGINS):  # The first row also adds the worklist's columns.
        show_detections(window.session, origins, SHAPE)
        store_worklist_row(window.session, view_model)
        press_keys(window, "+", "-")
        screenshots.append(grab_rgb_image(window))
    np.testing.assert_array_equal(screenshots[1], screenshots[2])
    (row,) = window.tool_windows.worklist.rows.values()
    assert row.contains_text("Nodules hidden")
    press_keys(window, "J")
    assert row.contains_text("2 nodules detected")
    assert window.model_result_panel.summary.text() == "2 nodules detected"
