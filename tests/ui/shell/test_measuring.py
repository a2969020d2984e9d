import gc
import weakref

import pytest
from PySide6.QtTest import QTest

from factories import write_ct_series
from qt_events import click_widget, drag_mouse, map_to_widget, press_keys


def drag_between_points(window, start_point, end_point):
    pane = window.viewport_grid.panes["image"]
    drag_mouse(pane, map_to_widget(pane, *start_point), map_to_widget(pane, *end_point))


@pytest.fixture
def ruler_window(create_window, open_paths, ct_series_directory):
    """A window with one ruler from (50, 50) to (100, 50), and the pointer tool active."""
    window = create_window(layout="reading")
    open_paths(window, ct_series_directory)
    press_keys(window, "M")
    drag_between_points(window, (50, 50), (100, 50))
    press_keys(window, "Esc")
    return window


def test_undo_reverts_handle_drag(ruler_window):
    annotations = ruler_window.session.viewports.active_view_model.annotations
    drag_between_points(ruler_window, (100, 50), (120, 50))
    assert annotations.items[0].points[1] == pytest.approx((120, 50), abs=0.6)
    press_keys(ruler_window, "Ctrl+Z")
    assert annotations.items[0].points[1] == pytest.approx((100, 50), abs=0.6)


def test_each_tool_draws_its_annotation(ruler_window):
    pane = ruler_window.viewport_grid.panes["image"]
    press_keys(ruler_window, "G")
    drag_between_points(ruler_window, (50, 100), (90, 100))
    QTest.mouseMove(pane, map_to_widget(pane, 90, 140))
    click_widget(pane, map_to_widget(pane, 90, 140))
    press_keys(ruler_window, "E")
    drag_between_points(ruler_window, (130, 100), (150, 120))
    shapes = [(item.tool, len(item.points)) for item in pane.view_model.annotations.items]
    assert shapes == [("ruler", 2), ("angle", 3), ("ellipse", 2)]


def test_redo_reapplies_deletion(ruler_window):
    annotations = ruler_window.session.viewports.active_view_model.annotations
    press_keys(ruler_window, "E")
    drag_between_points(ruler_window, (130, 100), (150, 120))
    press_keys(ruler_window, "Del", "Ctrl+Z")
    assert len(annotations.items) == 2
    press_keys(ruler_window, "Ctrl+Shift+Z")
    assert len(annotations.items) == 1


def test_annotations_stay_with_their_series(ruler_window, open_paths, ct_series_directory, tmp_path):
    assert open_paths(ruler_window, write_ct_series(tmp_path, [0, 1], SeriesInstanceUID="1.9")).annotations.items == ()
    assert len(open_paths(ruler_window, ct_series_directory).annotations.items) == 1


def test_replaced_series_releases_its_pixels(ruler_window, open_paths, tmp_path):
    pixels_reference = weakref.ref(ruler_window.session.viewports.active_view_model.series.pixels)
    open_paths(ruler_window, write_ct_series(tmp_path, [0, 1], SeriesInstanceUID="1.9"), wait_for_analysis=True)
    gc.collect()
    assert pixels_reference() is None
