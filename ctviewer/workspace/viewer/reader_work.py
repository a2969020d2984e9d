"""Operations on annotations and assertions that involve several parts of a view model."""

from dataclasses import replace

import numpy as np

from ctviewer.analysis.annotations import Annotation, Point, Tool
from ctviewer.analysis.reformat import SLICE
from ctviewer.analysis.segmentation_edits import EditTarget, SegmentationEdit
from ctviewer.errors import InputError
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.reporting.assertions import Assertion, Status
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def create_annotation(
    view_model: SeriesViewModel, tool: Tool, axis: int, point: Point, uses_secondary_window: bool = False
) -> Annotation:
    """Return an annotation that starts at `point` on the current plane along `axis`, in its window and slab."""
    display = view_model.display
    window = display.secondary_window if uses_secondary_window else display.window
    annotation = Annotation(tool, axis, view_model.cursor.position[axis], (point, point))
    annotation = replace(annotation, window=(float(window.width), float(window.level)))
    return replace(annotation, slab=display.slab) if display.slab.mode and view_model.cursor.volume else annotation


def move_to_point(view_model: SeriesViewModel, axis: int, position: int, point: Point) -> None:
    """Move all planes to `point` on plane `position` along `axis`, and center a zoomed image on it."""
    cursor = view_model.cursor
    cursor.set_position(axis, position)
    if cursor.volume:
        cursor.move_crosshair(axis, point)
    if view_model.display.cameras[axis].zoom > 1:
        row_count, column_count = cursor.get_reformat(axis).values.shape
        view_model.display.update_camera(axis, center=(point[0] / column_count, point[1] / row_count))


def _get_region_center(region: CroppedMask) -> Point:
    _, y, x = (start + size / 2 for start, size in zip(region.origin, region.mask.shape, strict=True))
    return x, y


def navigate_to_annotation(view_model: SeriesViewModel, annotation_id: str) -> None:
    """Select `annotation_id` and go to it. On its own series, also restore the window and slab that it was drawn in."""
    annotations = view_model.annotations
    display = view_model.display
    annotations.select(annotation_id)
    if region := annotations.projected_lesions.get(annotation_id):
        move_to_point(view_model, SLICE, region.largest_slice_index, _get_region_center(region))
    item = annotations.selected_item
    if item is None:
        return
    if item.window and item.window != (display.window.width, display.window.level):
        display.set_window(replace(display.window, name="", width=item.window[0], level=item.window[1]))
    if item.correction:
        view_model.cursor.set_slice_index(item.position)
        return
    if item.slab.mode:
        display.update_slab(mode=item.slab.mode, thickness_mm=item.slab.thickness_mm)
    elif display.slab.mode:
        display.update_slab(mode=None)
    x, y = np.mean(item.points, 0).tolist()
    move_to_point(view_model, item.axis, item.position, (x, y))
    if item.lesion and item.axis != SLICE:
        view_model.cursor.set_slice_index(item.lesion.measurements.slice_index)


def reject_other_series(view_model: SeriesViewModel, annotation_id: str | None) -> None:
    """Raise InputError if `annotation_id` is measured on another series than that of `view_model`."""
    report = view_model.report.value
    if (entry := report.get_entry(annotation_id)) and not entry.is_local:
        finding = f"Finding {report.get_number(entry.id)}"
        series_title = entry.series.title or "another series"
        raise InputError(f"{finding} is measured on {series_title}. Edit it there, or delete it to measure it here.")


def begin_correction(view_model: SeriesViewModel, target: EditTarget) -> None:
    """Select the edit of the model's `target` segmentation, creating it if needed, so that the brush modifies it."""
    annotations = view_model.annotations
    for item in annotations.items:
        if item.correction and item.correction.target == target:
            annotations.select(item.id)
            return
    annotations.commit(
        Annotation("correction", SLICE, view_model.cursor.slice_index, ((0, 0),), correction=SegmentationEdit(target))
    )


def calibrate_from_ruler(view_model: SeriesViewModel, ruler: Annotation, length_mm: float | None) -> None:
    """Scale a radiograph so that `ruler` measures `length_mm`. None restores the file's pixel spacing."""
    pixel_shape = view_model.series.header.pixel_shape
    length = np.linalg.norm(np.subtract(ruler.points[1], ruler.points[0]) * pixel_shape[::-1])
    view_model.report.set_pixel_scale(float(length_mm / length) if length_mm else None)


def get_user_calipers(view_model: SeriesViewModel) -> Annotation | None:
    """Return the cardiothoracic-ratio calipers if the user has moved them."""
    return next((item for item in view_model.annotations.items if item.tool == "ratio"), None)


def get_proposed_calipers(view_model: SeriesViewModel) -> Annotation | None:
    """Return the model's cardiothoracic-ratio calipers, unless the user's replace them."""
    return None if get_user_calipers(view_model) else view_model.analysis.calipers


def toggle_assertion(view_model: SeriesViewModel, finding_name: str, status: Status) -> None:
    """Assert that the model's finding `finding_name` has `status`, or withdraw that assertion if it exists.

    An assertion of presence takes the location that is displayed with the model's finding.
    """
    report = view_model.report
    result = view_model.layers.corrected_result
    existing = report.value.assertions.get(finding_name)
    if existing and existing.status == status:
        report.remove_assertion(finding_name)
    elif result and (prediction := result.findings.get(finding_name)):
        location = (prediction.laterality, prediction.zone) if status == "present" else (None, None)
        report.put_assertion(Assertion(finding_name, prediction.title, status, *location))
