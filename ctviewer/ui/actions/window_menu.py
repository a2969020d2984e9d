"""The Window menu: window width and level."""

from ctviewer.imaging.windows import Window
from ctviewer.ui.actions.context import ActionContext, with_active_series
from ctviewer.ui.widgets import ask_text
from ctviewer.workspace.settings.preferences import Preset
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_STATUS_MESSAGE_TIMEOUT_MS = 4000


@with_active_series
def apply_window(context: ActionContext, view_model: SeriesViewModel, window: Window) -> None:
    view_model.display.set_window(window)


@with_active_series
def apply_hu_preset(context: ActionContext, view_model: SeriesViewModel, window: Window) -> None:
    """Apply `window` if the series is in Hounsfield units."""
    if view_model.series.header.hounsfield:
        view_model.display.set_window(window)
    else:
        status_bar = context.window.statusBar()
        status_bar.showMessage("That preset is in HU, and this image has none.", _STATUS_MESSAGE_TIMEOUT_MS)


@with_active_series
def apply_next_stored_window(context: ActionContext, view_model: SeriesViewModel) -> None:
    """Cycle through the windows in the series' header."""
    windows = view_model.series.header.windows or (view_model.series.window,)
    current_window = view_model.display.window
    next_index = windows.index(current_window) + 1 if current_window in windows else 0
    view_model.display.set_window(windows[next_index % len(windows)])


@with_active_series
def toggle_inversion(context: ActionContext, view_model: SeriesViewModel) -> None:
    view_model.display.toggle_inversion()


@with_active_series
def save_preset(context: ActionContext, view_model: SeriesViewModel) -> None:
    window = view_model.display.window

    def store_preset(name: str) -> None:
        if name := name.strip():
            context.session.settings.set_preset(name, Preset(name, window.width, window.level))

    prompt = f"A name for W {window.width:.0f}, L {window.level:.0f}:"
    ask_text(context.window, "Save as a preset", prompt, "", store_preset)
