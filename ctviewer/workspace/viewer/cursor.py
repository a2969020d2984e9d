"""The current voxel of a series, and the three reformats that pass through it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from psygnal import Signal

from ctviewer.analysis.annotations import Point
from ctviewer.analysis.reformat import (
    COLUMN,
    ROW,
    SLICE,
    MultiplanarReformatter,
    PlanarReformat,
    Slab,
    can_reformat,
    compute_plane,
)
from ctviewer.imaging.coordinates import to_patient_coordinates, to_voxel_coordinates
from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.series import DicomMetadata, Series
from ctviewer.workspace.viewer.annotations import AnnotationModel
from ctviewer.workspace.viewer.display_settings import DisplaySettings


@dataclass(frozen=True, eq=False)
class PatientPosition:
    """A point in patient coordinates, with the metadata of the series in which it was set."""

    point_mm: np.ndarray
    details: DicomMetadata


class Cursor:
    """A position in one series. A `point` is (x, y) in the pixels of the reformat along `axis`."""

    moved = Signal()
    pointer_moved = Signal()

    def __init__(self, series: Series, display: DisplaySettings, annotations: AnnotationModel) -> None:
        """Reformats use the slab of `display` and the calibration of `annotations`."""
        self.series = series
        self._display = display
        self._annotations = annotations
        self._is_series_loaded = False
        self.position = [size // 2 for size in series.pixels.shape]
        """The slice index, and the row and column on the grid of `volume`."""
        self.pointer: tuple[int, Point] | None = None
        """The axis and the point under the mouse pointer."""
        self.inherited_position: PatientPosition | None = None
        """The position in the previously displayed series, until this cursor is moved.

        It is passed on unrounded, so stepping through series of different thickness or extent does not drift.
        """
        self._reformat_cache: dict[int, tuple[object, PlanarReformat]] = {}

    def set_loaded_series(self, series: Series) -> None:
        """Stay on the same slice of the fully loaded `series`, or the next one if that slice was unreadable."""
        if series is not self.series:
            self.position[SLICE] = min(
                int(np.searchsorted(series.header.retained_indices, self.slice_index)), len(series) - 1
            )
        self.series = series
        self._is_series_loaded = True
        self.__dict__.pop("volume", None)
        self._reformat_cache.clear()

    @cached_property
    def volume(self) -> MultiplanarReformatter | None:
        """None while the series is loading, or if it cannot be reformatted."""
        return MultiplanarReformatter(self.series) if self._is_series_loaded and can_reformat(self.series) else None

    @property
    def slice_index(self) -> int:
        return self.position[SLICE]

    @property
    def is_slice_loaded(self) -> bool:
        return bool(self.series.loaded[self.slice_index])

    def get_position_count(self, axis: int) -> int:
        """Return the number of positions along `axis`."""
        return (self.volume.shape if self.volume else self.series.pixels.shape)[axis]

    def get_display_index(self, axis: int, position: int) -> int:
        """Convert `position` along `axis` from storage order to display order. The mapping is its own inverse."""
        return self.series.header.get_display_index(axis, position, self.get_position_count(axis))

    def set_position(self, axis: int, position: int) -> None:
        """Move to `position` along `axis`, clamped to the series."""
        self.position[axis] = min(max(position, 0), self.get_position_count(axis) - 1)
        self.inherited_position = None
        self.moved.emit()

    def set_slice_index(self, slice_index: int) -> None:
        """Move to `slice_index`, clamped to the series."""
        self.set_position(SLICE, slice_index)

    def set_pointer(self, pointer: tuple[int, Point] | None) -> None:
        """Set `pointer`. None means that the mouse pointer has left the viewports."""
        self.pointer = pointer
        self.pointer_moved.emit()

    def get_crosshair(self, axis: int) -> Point:
        """Return the point at which the other two planes intersect the reformat along `axis`."""
        assert self.volume
        if axis == SLICE:
            top, left = self.volume.slice_shifts_px[self.slice_index]
            return self.position[COLUMN] - left + 0.5, self.position[ROW] - top + 0.5
        return self.position[3 - axis] + 0.5, self.volume.get_slice_row(self.slice_index)

    def move_crosshair(self, axis: int, point: Point) -> None:
        """Move the other two planes so that they intersect the reformat along `axis` at `point`."""
        assert self.volume
        x, y = point
        if axis == SLICE:
            top, left = self.volume.slice_shifts_px[self.slice_index].tolist()
            self.set_position(COLUMN, int(x) + left)
            self.set_position(ROW, int(y) + top)
        else:
            self.set_position(3 - axis, int(x))
            self.set_slice_index(self.volume.find_nearest_slice(y))

    def get_patient_position(self) -> PatientPosition | None:
        """Return the position for the next displayed series to inherit, or None if there is none."""
        if self.inherited_position or not self.volume:
            return self.inherited_position
        x, y = self.get_crosshair(SLICE)
        header = self.series.header
        return PatientPosition(
            to_patient_coordinates(header, np.array([self.slice_index, y - 0.5, x - 0.5])), header.metadata
        )

    def move_to_patient_position(self, position: PatientPosition) -> None:
        """Move to the voxel nearest to `position`, if the series has the same study and frame of reference."""
        header = self.series.header
        details = header.metadata
        other_details = position.details
        is_same_study = details.study_uid == other_details.study_uid != "" and details.patient == other_details.patient
        is_same_frame = details.frame_of_reference == other_details.frame_of_reference
        if is_same_study and is_same_frame and self.volume:
            slice_index, row, column = to_voxel_coordinates(header, position.point_mm[None])[0].tolist()
            self.set_slice_index(round(slice_index))
            self.move_crosshair(SLICE, (column + 0.5, row + 0.5))
        # A series without a volume, such as a scout, passes the position on to the next one.
        self.inherited_position = position if is_same_study and (is_same_frame or not self.volume) else None

    def get_reformat(self, axis: int) -> PlanarReformat:
        """Return the cached reformat along `axis` at the current position, with the current slab."""
        position = self.position[axis]
        slab = self._display.slab
        cache_key = (position, slab, self.is_slice_loaded, self._annotations.pixel_scale_mm)
        if axis not in self._reformat_cache or self._reformat_cache[axis][0] != cache_key:
            self._reformat_cache[axis] = cache_key, self.compute_reformat(axis, position, slab)
        return self._reformat_cache[axis][1]

    def compute_reformat(self, axis: int, position: int, slab: Slab) -> PlanarReformat:
        """Return the reformat at `position` along `axis`, projected through `slab`."""
        if self.volume and (axis != SLICE or slab.mode):
            return self.volume.compute_reformat(axis, position, slab)
        return compute_plane(self.series, SLICE, position, Slab(), self._annotations.pixel_scale_mm)

    def get_screen_orientation(self, axis: int) -> OrientationTransform:
        """Return the transform that orients the reformat along `axis` on the screen.

        An image without geometry starts in its stored orientation, because a radiograph's markers are burned in.
        """
        initial_orientation = (
            self.get_reformat(axis).canonical_transform if self.series.header.geometry else OrientationTransform()
        )
        return initial_orientation.compose_with(self._display.cameras[axis].orientation)

    def format_value(self, axis: int, point: Point) -> str:
        """Return the pixel value at `point` as text, or "" outside the image."""
        values = self.get_reformat(axis).values
        x, y = point
        if not (self.is_slice_loaded and 0 <= y < values.shape[0] and 0 <= x < values.shape[1]):
            return ""
        value = values[int(y), int(x)]
        if self.series.is_padding(value):
            return "Outside the scan"
        return f"{value:.0f} HU" if self.series.header.hounsfield else f"Value {value:.5g}"
