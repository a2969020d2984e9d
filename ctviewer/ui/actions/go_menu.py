"""The Go menu."""

from ctviewer.ui.actions.context import ActionContext, with_active_series
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def step_slices(context: ActionContext, step_count: int) -> None:
    context.session.viewports.step_slices(step_count)


@with_active_series
def show_first_slice(context: ActionContext, view_model: SeriesViewModel) -> None:
    step_slices(context, -view_model.cursor.get_position_count(context.session.viewports.active_axis))


@with_active_series
def show_last_slice(context: ActionContext, view_model: SeriesViewModel) -> None:
    step_slices(context, view_model.cursor.get_position_count(context.session.viewports.active_axis))


@with_active_series
def show_next_key_slice(context: ActionContext, view_model: SeriesViewModel) -> None:
    result = view_model.analysis.latest_result
    key_slices = result.key_slice_indices if result else ()
    if not (key_slices and context.session.viewports.is_ai_visible):
        return
    slice_index = view_model.cursor.slice_index
    next_index = key_slices.index(slice_index) + 1 if slice_index in key_slices else 0
    view_model.cursor.set_slice_index(key_slices[next_index % len(key_slices)])


def toggle_cine(context: ActionContext) -> None:
    context.cine.toggle()


def step_series(context: ActionContext, step_count: int) -> None:
    context.session.series_opener.step_series(step_count, by_study=False)


def step_studies(context: ActionContext, step_count: int) -> None:
    context.session.series_opener.step_series(step_count, by_study=True)


def advance_worklist(context: ActionContext) -> None:
    """Mark the open study as done, and open the next unread study of the worklist."""
    tool_windows = context.tool_windows
    if tool_windows.worklist is None:
        tool_windows.open_worklist()
    assert tool_windows.worklist
    tool_windows.worklist.finish_and_open_next()
