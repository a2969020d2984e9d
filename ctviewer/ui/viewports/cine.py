"""Automatic paging through the active plane."""

from PySide6.QtCore import QObject, QTimer

from ctviewer.workspace.viewer.viewports import Viewports

_SLICES_PER_SECOND = 15


class CinePlayer(QTimer):
    """Loops through the slices, and stops when the series changes."""

    def __init__(self, parent: QObject, viewports: Viewports) -> None:
        super().__init__(parent, interval=1000 // _SLICES_PER_SECOND)
        self._viewports = viewports
        self.timeout.connect(self._advance_slice)
        viewports.series_changed.connect(self._on_series_changed)

    def _on_series_changed(self) -> None:
        self.stop()

    def toggle(self) -> None:
        """Start or stop playback."""
        if self.isActive():
            self.stop()
        else:
            self.start()

    def _advance_slice(self) -> None:
        if view_model := self._viewports.active_view_model:
            cursor = view_model.cursor
            axis = self._viewports.active_axis
            position_count = cursor.get_position_count(axis)
            is_last = cursor.get_display_index(axis, cursor.position[axis]) == position_count - 1
            self._viewports.step_slices(-position_count if is_last else 1)
