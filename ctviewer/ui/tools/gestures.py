"""Drag handlers. Each is created when the button is pressed, and then called with each pointer position."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QTransform

from ctviewer.analysis.annotations import Annotation, Point
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

DragHandler = Callable[[QPointF], None]
ZOOM_RANGE = (0.2, 200.0)


def map_to_image(screen_to_image: QTransform, screen_position: QPointF) -> Point:
    """Return `screen_position` in the pixels of the displayed plane."""
    mapped = screen_to_image.map(screen_position)
    return mapped.x(), mapped.y()


def create_window_drag(view_model: SeriesViewModel, start: QPointF, is_secondary: bool) -> DragHandler:
    """Return the handler that changes the window. Its steps are proportional to the window's width."""
    window = view_model.display.secondary_window if is_secondary else view_model.display.window

    def handle_drag(position: QPointF) -> None:
        offset = position - start
        width = max(window.width * 2 ** (offset.x() / 200), 1e-3)
        level = window.level + offset.y() * window.width / 400
        view_model.display.set_window(replace(window, name="", width=width, level=level), is_secondary)

    return handle_drag


def _map_to_fraction(
    view_model: SeriesViewModel, axis: int, screen_to_image: QTransform, position: QPointF
) -> np.ndarray:
    """Return `position` as fractions of the plane's width and height."""
    return np.divide(map_to_image(screen_to_image, position), view_model.cursor.get_reformat(axis).values.shape[::-1])


def create_pan_drag(view_model: SeriesViewModel, axis: int, screen_to_image: QTransform, start: QPointF) -> DragHandler:
    """Return the handler that moves the image with the pointer."""
    anchor = view_model.display.cameras[axis].center + _map_to_fraction(view_model, axis, screen_to_image, start)

    def handle_drag(position: QPointF) -> None:
        x, y = np.clip(anchor - _map_to_fraction(view_model, axis, screen_to_image, position), 0, 1).tolist()
        view_model.display.update_camera(axis, center=(x, y))

    return handle_drag


def create_zoom_drag(
    view_model: SeriesViewModel, axis: int, screen_to_image: QTransform, start: QPointF
) -> DragHandler:
    """Return the handler that zooms about `start`. Dragging upward zooms in."""
    camera = view_model.display.cameras[axis]
    anchor = _map_to_fraction(view_model, axis, screen_to_image, start)

    def handle_drag(position: QPointF) -> None:
        zoom = float(np.clip(camera.zoom * 2 ** ((start.y() - position.y()) / 150), *ZOOM_RANGE))
        x, y = np.clip(anchor + (camera.center - anchor) * camera.zoom / zoom, 0, 1).tolist()
        view_model.display.update_camera(axis, zoom=zoom, center=(x, y))

    return handle_drag


def create_crosshair_drag(view_model: SeriesViewModel, axis: int, screen_to_image: QTransform) -> DragHandler:
    """Return the handler that moves the crosshair."""
    return lambda position: view_model.cursor.move_crosshair(axis, map_to_image(screen_to_image, position))


def create_edit_drag(
    view_model: SeriesViewModel, item: Annotation, handle_index: int | None, screen_to_image: QTransform, start: QPointF
) -> DragHandler:
    """Select `item`. Return the handler that moves its point `handle_index`, or all of it if that is None."""
    annotations = view_model.annotations
    annotations.select(item.id)

    def handle_drag(position: QPointF) -> None:
        # An undo or a deletion during the drag clears the selection.
        if annotations.selected_id == item.id and not item.lesion:
            x, y = np.subtract(map_to_image(screen_to_image, position), map_to_image(screen_to_image, start)).tolist()
            annotations.set_pending_item(item.translate_points(handle_index, (x, y)))

    return handle_drag
