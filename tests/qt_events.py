"""Synthesized mouse, key and drop events for the GUI tests."""

import numpy as np
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage, QKeySequence, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

LEFT_BUTTON, RIGHT_BUTTON, MIDDLE_BUTTON = (
    Qt.MouseButton.LeftButton,
    Qt.MouseButton.RightButton,
    Qt.MouseButton.MiddleButton,
)
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


def drop_paths(widget, *paths, position=QPoint(300, 300)):  # noqa: B008
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    actions = Qt.DropAction.CopyAction | Qt.DropAction.MoveAction
    for event in (
        QDragEnterEvent(QPointF(position), actions, mime_data, LEFT_BUTTON, Qt.KeyboardModifier.ShiftModifier),
        QDropEvent(position, actions, mime_data, LEFT_BUTTON, NO_MODIFIER),
    ):
        QApplication.sendEvent(widget, event)
        assert event.isAccepted() and event.dropAction() == Qt.DropAction.CopyAction


def press_keys(window, *keys):
    window.activateWindow()
    assert QTest.qWaitForWindowActive(window)
    for key in keys:
        QTest.keySequence(window, QKeySequence(key))
    QApplication.processEvents()


def click_widget(widget, position=None):
    QTest.mouseClick(widget, LEFT_BUTTON, pos=position or widget.rect().center())
    QApplication.processEvents()


def drag_mouse(widget, start, end, button=LEFT_BUTTON, modifier=NO_MODIFIER):
    QTest.mousePress(widget, button, modifier, start)
    QTest.mouseMove(widget, end)
    QTest.mouseRelease(widget, button, modifier, end)


def scroll_wheel(widget, notch_count):
    center = QPointF(widget.rect().center())
    angle_delta = QPoint(0, round(-120 * notch_count))
    QApplication.sendEvent(
        widget,
        QWheelEvent(
            center,
            center,
            QPoint(),
            angle_delta,
            Qt.MouseButton.NoButton,
            NO_MODIFIER,
            Qt.ScrollPhase.NoScrollPhase,
            False,
        ),
    )


def select_option(combo_box, title):
    click_widget(combo_box)
    view = combo_box.view()
    index = view.model().index(combo_box.findText(title, Qt.MatchFlag.MatchStartsWith), 0)
    view.setCurrentIndex(index)
    QTest.keyClick(view, Qt.Key.Key_Return)
    QApplication.processEvents()


def map_to_widget(pane, x, y):
    return pane.get_screen_transform(pane.view_model).map(QPointF(x, y)).toPoint()


def grab_rgb_image(widget):
    """Return the rendered `widget` as an RGB array."""
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBX8888)
    return np.array(image.constBits()).reshape(image.height(), -1, 4)[..., :3].astype(int)


def get_color_at(pane, x, y):
    point = map_to_widget(pane, x, y)
    return grab_rgb_image(pane)[point.y(), point.x()]
