"""The windows, inversion, cameras and slab with which a series is displayed."""

from dataclasses import dataclass, field, replace
from typing import Any

from psygnal import Signal

from ctviewer.analysis.annotations import Point
from ctviewer.analysis.reformat import Slab
from ctviewer.imaging.body_parts import is_non_chest_body_part
from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.series import Series
from ctviewer.imaging.windows import MEDIASTINUM_WINDOW, Window


@dataclass(frozen=True)
class Camera:
    """The zoom, pan and orientation of one plane."""

    zoom: float = 1
    """At 1 the image fits the viewport."""
    center: Point = (0.5, 0.5)
    """The image point at the center of the viewport, as fractions of the image width and height."""
    orientation: OrientationTransform = field(default_factory=OrientationTransform)


def get_default_window(series: Series) -> Window:
    """Return the file's first window if `series` names a body part other than the chest, else `series.window`."""
    header = series.header
    details = header.metadata
    description = f"{details.body_part} {details.description} {details.study_description}"
    return header.windows[0] if header.windows and is_non_chest_body_part(description) else series.window


class DisplaySettings:
    """Display parameters of one series. They never modify its pixels."""

    changed = Signal()
    """A window, the inversion or a camera changed."""
    slab_changed = Signal()

    def __init__(self, series: Series) -> None:
        self._default_window = get_default_window(series)
        self.window = self._default_window
        self.secondary_window = MEDIASTINUM_WINDOW if series.header.hounsfield else self.window
        """The window of the right viewport in the two-window layout."""
        self.is_inverted = False
        self.cameras = [Camera()] * 3
        """Indexed by axis."""
        self.slab = Slab()

    def set_window(self, window: Window, secondary: bool = False) -> None:
        """Set `window`, or `secondary_window` if `secondary` is True."""
        if secondary:
            self.secondary_window = window
        else:
            self.window = window
        self.changed.emit()

    def toggle_inversion(self) -> None:
        """Invert the grayscale, or restore it."""
        self.is_inverted = not self.is_inverted
        self.changed.emit()

    def update_camera(self, axis: int, **changes: Any) -> None:
        """Replace the `Camera` fields named in `changes` for `axis`."""
        self.cameras[axis] = replace(self.cameras[axis], **changes)
        self.changed.emit()

    def update_slab(self, **changes: Any) -> None:
        """Replace the `Slab` fields named in `changes`."""
        self.slab = replace(self.slab, **changes)
        self.slab_changed.emit()

    def reset(self) -> None:
        """Restore the default window, cameras and slab, without inversion."""
        self.cameras = [Camera()] * 3
        self.window = self._default_window
        self.is_inverted = False
        self.slab = Slab()
        self.slab_changed.emit()
        self.changed.emit()
