"""The View menu, and the slab controls of the toolbar."""

from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.ui.actions.context import ActionContext, with_active_series
from ctviewer.workspace.settings.preferences import Layout
from ctviewer.workspace.viewer.display_settings import Camera
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def set_layout(context: ActionContext, layout: Layout) -> None:
    """Switch to `layout`. Selecting Compare again fills its second viewport, if that is empty."""
    session = context.session
    if layout == session.settings.preferences.layout == "compare" and session.viewports.view_models[1] is None:
        session.series_opener.show_comparison_series()
    session.settings.change(layout=layout)


def toggle_link(context: ActionContext) -> None:
    viewports = context.session.viewports
    viewports.set_linked(not viewports.is_linked)


def toggle_magnifier(context: ActionContext) -> None:
    context.session.viewports.toggle_magnifier()


@with_active_series
def toggle_mip(context: ActionContext, view_model: SeriesViewModel) -> None:
    if view_model.cursor.volume:
        view_model.display.update_slab(mode=None if view_model.display.slab.mode == "MIP" else "MIP")


@with_active_series
def set_slab_mode(context: ActionContext, view_model: SeriesViewModel, mode: str | None) -> None:
    view_model.display.update_slab(mode=mode)


@with_active_series
def set_slab_thickness(context: ActionContext, view_model: SeriesViewModel, thickness_mm: float) -> None:
    view_model.display.update_slab(thickness_mm=thickness_mm)


def toggle_ai(context: ActionContext) -> None:
    context.session.viewports.toggle_ai()


def toggle_outlines(context: ActionContext) -> None:
    settings = context.session.settings
    settings.change(show_contours=not settings.preferences.show_contours)


def toggle_hu_ranges(context: ActionContext) -> None:
    settings = context.session.settings
    settings.change(densities=not settings.preferences.densities)


def toggle_color(context: ActionContext) -> None:
    settings = context.session.settings
    settings.change(use_color=not settings.preferences.use_color)


def toggle_patient_details(context: ActionContext) -> None:
    settings = context.session.settings
    settings.change(hide_patient=not settings.preferences.hide_patient)


@with_active_series
def zoom_to_fit(context: ActionContext, view_model: SeriesViewModel) -> None:
    view_model.display.update_camera(context.session.viewports.active_axis, zoom=Camera.zoom, center=Camera.center)


@with_active_series
def zoom_to_actual_size(context: ActionContext, view_model: SeriesViewModel) -> None:
    canvas = context.get_active_canvas()
    zoom = view_model.display.cameras[canvas.axis].zoom / canvas.get_device_scale(view_model)
    view_model.display.update_camera(canvas.axis, zoom=zoom)


@with_active_series
def reorient_image(context: ActionContext, view_model: SeriesViewModel, transform: OrientationTransform) -> None:
    """Flip or rotate the active plane by `transform`."""
    axis = context.session.viewports.active_axis
    view_model.display.update_camera(
        axis, orientation=view_model.display.cameras[axis].orientation.compose_with(transform)
    )


@with_active_series
def reset_view(context: ActionContext, view_model: SeriesViewModel) -> None:
    view_model.display.reset()


def toggle_full_screen(context: ActionContext) -> None:
    if context.window.isFullScreen():
        context.window.showNormal()
    else:
        context.window.showFullScreen()
