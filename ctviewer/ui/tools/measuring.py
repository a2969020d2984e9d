"""The ruler, the arrow, the ellipse and the angle."""

from dataclasses import replace

from ctviewer.analysis.annotations import Annotation, Tool
from ctviewer.ui.tools import gestures
from ctviewer.ui.tools.tool import Click, MouseTool


def _drag_last_point(click: Click, item: Annotation) -> gestures.DragHandler:
    """Make `item` the pending item, and return the handler that moves its last point."""
    click.view_model.annotations.set_pending_item(item)
    last_index = len(item.points) - 1
    return gestures.create_edit_drag(click.view_model, item, last_index, click.screen_to_image, click.screen_position)


class TwoPointTool(MouseTool):
    """Draws an annotation with one drag."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    def handle_press(self, click: Click) -> gestures.DragHandler:
        return _drag_last_point(click, click.create_annotation(self._tool))

    def handle_release(self, click: Click, was_dragged: bool) -> gestures.DragHandler | None:
        annotations = click.view_model.annotations
        pending_item = annotations.pending_item
        if pending_item is None:  # It was discarded or undone during the drag.
            return None
        if pending_item.points[0] == pending_item.points[1]:
            annotations.discard_pending_item()
            return None
        return self._finish_drawing(click, pending_item)

    def _finish_drawing(self, click: Click, pending_item: Annotation) -> gestures.DragHandler | None:
        click.view_model.annotations.commit()
        return None


class AngleTool(TwoPointTool):
    """After the first arm is drawn, the second follows the pointer until a click."""

    def _finish_drawing(self, click: Click, pending_item: Annotation) -> gestures.DragHandler | None:
        if len(pending_item.points) == 3:
            return super()._finish_drawing(click, pending_item)
        return _drag_last_point(click, replace(pending_item, points=(*pending_item.points, pending_item.points[1])))
