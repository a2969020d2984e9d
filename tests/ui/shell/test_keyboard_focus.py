"""Events are sent to the native window, so Qt routes them and moves the focus as it does for a user."""

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QPlainTextEdit

from ctviewer.imaging.windows import MEDIASTINUM_WINDOW

from factories import write_noise_series
from qt_events import LEFT_BUTTON, press_keys


def get_center_in_window(widget):
    return widget.mapTo(widget.window(), widget.rect().center())


def send_wheel(widget):
    QTest.wheelEvent(widget.window().windowHandle(), get_center_in_window(widget), QPoint(0, -120))


def send_click(widget):
    QTest.mouseClick(widget.window().windowHandle(), LEFT_BUTTON, pos=get_center_in_window(widget))


def send_drag(widget):
    native_window = widget.window().windowHandle()
    start = get_center_in_window(widget)
    end = start + QPoint(30, 0)
    QTest.mousePress(native_window, LEFT_BUTTON, pos=start)
    QTest.mouseMove(native_window, end)
    QTest.mouseRelease(native_window, LEFT_BUTTON, pos=end)


@pytest.fixture
def impression_editor(window, open_paths, tmp_path):
    """The impression box of `window` in the three-plane layout, with the focus and the text "a"."""
    window.session.settings.change(layout="planes")
    open_paths(window, write_noise_series(tmp_path, 1))
    press_keys(window)
    editor = window.findChild(QPlainTextEdit)
    send_click(editor)
    QTest.keyClick(window.windowHandle(), Qt.Key.Key_A)
    assert editor.toPlainText() == "a"
    return editor


@pytest.mark.parametrize(
    ("send_event", "target_name"),
    [
        (send_wheel, "image"),
        (send_click, "image"),
        (send_wheel, "oblique"),
        (send_wheel, "slider"),
        (send_drag, "slider"),
        (send_click, "score_strip"),
        (send_click, "browser"),
    ],
)
def test_keys_go_to_image_after_mouse_event(window, impression_editor, send_event, target_name):
    targets = {
        "image": window.viewport_grid.panes["image"],
        "oblique": window.viewport_grid.oblique,
        "slider": window.viewport_grid.slider.slider,
        "score_strip": window.viewport_grid.slider.strip,
        "browser": window.browser,
    }
    send_event(targets[target_name])
    QTest.keyClick(window.windowHandle(), Qt.Key.Key_2)
    assert impression_editor.toPlainText() == "a"
    assert window.session.viewports.active_view_model.display.window == MEDIASTINUM_WINDOW


def test_keys_stay_in_impression_when_pointer_only_moves_over_image(window, impression_editor):
    QTest.mouseMove(window.windowHandle(), get_center_in_window(window.viewport_grid.panes["image"]))
    QTest.keyClick(window.windowHandle(), Qt.Key.Key_2)
    assert impression_editor.toPlainText() == "a2"
