"""Segments the lesion that the reader clicks, on a worker thread."""

from functools import partial

import numpy as np

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.plane_coordinates import map_plane_to_patient
from ctviewer.analysis.reformat import SLICE
from ctviewer.errors import InputError
from ctviewer.imaging.coordinates import to_voxel_coordinates, validate_point
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.inference.lesion_segmentation import segment_lesion
from ctviewer.services.worker_thread import CancellationToken, Dispatcher, WorkerThread
from ctviewer.workspace.notifications import NotificationModel
from ctviewer.workspace.viewer.reader_work import reject_other_series
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel
from ctviewer.workspace.viewer.viewports import Viewports


def _find_containing_id(regions: dict[str, CroppedMask], voxel: np.ndarray) -> str | None:
    """Return the key of the first of `regions` that contains `voxel`, if any does."""
    return next((key for key, region in regions.items() if region.contains_voxel(voxel)), None)


def _find_certain_lesion(view_model: SeriesViewModel, voxel: np.ndarray) -> str | None:
    items = view_model.annotations.committed_items
    regions = {item.id: item.lesion.region for item in items if item.lesion and not item.lesion.is_uncertain}
    return _find_containing_id(regions, voxel)


class LesionSegmenter:
    """A result is added to the report of its own series, unless that is no longer displayed."""

    def __init__(self, dispatcher: Dispatcher, viewports: Viewports, notifications: NotificationModel) -> None:
        self._viewports = viewports
        self._notifications = notifications
        self._worker = WorkerThread("segment-lesion", dispatcher)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def request_lesion(self, view_model: SeriesViewModel, line: Annotation) -> None:
        """Segment the lesion at the midpoint of `line`, whose length, unless it is 0, is the lesion's diameter.

        Raises InputError if that point is outside the series, or in a lesion that is measured on another one.
        """
        series = view_model.series
        start_mm, end_mm = map_plane_to_patient(series, line.axis, line.position, line.points)
        center_mm = (start_mm + end_mm) / 2
        validate_point(series.header, center_mm)
        voxel = to_voxel_coordinates(series.header, center_mm).round().astype(int)
        reject_other_series(view_model, _find_containing_id(view_model.annotations.projected_lesions, voxel))
        diameter_mm = float(np.linalg.norm(end_mm - start_mm)) or None

        def run_job(token: CancellationToken) -> None:
            try:
                lesion = segment_lesion(series, center_mm, diameter_mm)
            except InputError as error:
                token.dispatch(partial(self._notifications.show_error, error))
            else:
                token.dispatch(partial(self._add_lesion, view_model, line, lesion, None if diameter_mm else voxel))

        self._worker.submit(run_job, queue=True)

    def _add_lesion(
        self, view_model: SeriesViewModel, line: Annotation, lesion: Lesion, clicked_voxel: np.ndarray | None
    ) -> None:
        """`lesion` replaces an uncertain one that it overlaps. A click inside a certain one only selects that."""
        if view_model not in self._viewports.view_models:
            return
        annotations = view_model.annotations
        if clicked_voxel is not None and (existing_id := _find_certain_lesion(view_model, clicked_voxel)):
            if annotations.pending_item is None:
                annotations.select(existing_id)
            return
        uncertain_items = (
            item
            for item in annotations.committed_items
            if item.lesion and item.lesion.is_uncertain and item.lesion.region.has_box_overlap(lesion.region)
        )
        annotations.put_item(next(uncertain_items, line).replace_lesion(lesion))
        is_view_unchanged = annotations.pending_item is None and view_model.cursor.slice_index == line.position
        if line.axis == SLICE and is_view_unchanged:
            view_model.cursor.set_slice_index(lesion.measurements.slice_index)

    def close(self) -> None:
        """Stop the worker thread."""
        self._worker.close()
