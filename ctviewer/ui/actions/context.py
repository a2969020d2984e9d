"""What an action handler receives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Concatenate

from PySide6.QtWidgets import QMainWindow

from ctviewer.ui.actions.exports import ExportActions
from ctviewer.ui.actions.tool_windows import ToolWindowManager
from ctviewer.ui.dialogs.lists import ShortcutSections
from ctviewer.ui.viewports.canvas import SliceCanvas
from ctviewer.ui.viewports.cine import CinePlayer
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


@dataclass(frozen=True)
class ActionContext:
    """The parts of one main window that actions operate on."""

    window: QMainWindow
    session: Session
    tool_windows: ToolWindowManager
    exports: ExportActions
    cine: CinePlayer
    get_active_canvas: Callable[[], SliceCanvas]
    get_key_sheet: Callable[[], ShortcutSections]


def with_active_series[**P](
    handler: Callable[Concatenate[ActionContext, SeriesViewModel, P], None],
) -> Callable[Concatenate[ActionContext, P], None]:
    """Pass the active view model to `handler` as its second argument, and skip the call if there is none."""

    @wraps(handler)
    def call_handler(context: ActionContext, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if view_model := context.session.viewports.active_view_model:
            handler(context, view_model, *args, **kwargs)

    return call_handler
