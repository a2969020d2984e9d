"""The grid of panes, above the slice slider."""

from functools import partial

from PySide6.QtCore import QCoreApplication, QEvent, QRect, Qt
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QGridLayout, QWidget

from ctviewer.analysis.reformat import COLUMN, ROW
from ctviewer.ui.shell.pane import Pane
from ctviewer.ui.shell.slider import SliceSlider
from ctviewer.ui.viewports.controls import create_controls
from ctviewer.ui.viewports.oblique import ObliquePane
from ctviewer.ui.widgets import connect_signals, create_column, create_label, wrap_layout
from ctviewer.workspace.session import Session

type _GridCells = dict[str, tuple[int, int]]
"""The row and column of each visible pane, by pane name."""

_LAYOUTS: dict[str, _GridCells] = {
    "analysis": {"image": (0, 0), "body": (0, 1), "glcm": (1, 0), "dwt": (1, 1)},
    "windows": {"image": (0, 0), "second": (0, 1)},
    "planes": {"image": (0, 0), "rows": (0, 1), "columns": (1, 1)},
    "reading": {"image": (0, 0)},
    "compare": {"image": (0, 0), "other": (0, 1)},
}


class ViewportGrid(QWidget):
    """Arranges the panes for the current layout, and repaints them in the same frame."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        # Qt gives it the keyboard focus on a click or wheel event in any child, so keys leave the text boxes.
        self.setFocusPolicy(Qt.FocusPolicy.WheelFocus)
        self.panes = {
            "image": Pane(session),
            "second": Pane(session, "second"),
            "body": Pane(session, "body"),
            "glcm": Pane(session, "glcm"),
            "dwt": Pane(session, "dwt"),
            "rows": Pane(session, axis=ROW),
            "columns": Pane(session, axis=COLUMN),
            "other": Pane(session, viewport_index=1),
        }
        self.controls = create_controls(session)
        self._maximized_pane_name: str | None = None
        self._layout_name = ""
        self._view_models = list(session.viewports.view_models)
        self._cells: _GridCells = {}
        self._grid = QGridLayout()
        self._grid.setSpacing(2)
        self.oblique = ObliquePane(session.viewports)
        self._grid.addWidget(self.oblique, 1, 0)
        self.patient_mismatch_label = create_label("TWO DIFFERENT PATIENTS", "alarm")
        self.patient_mismatch_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.slider = SliceSlider(session)
        self.registration_status_label = create_label(role="warning", wrap=True)
        self.registration_status_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.registration_status_label.setMargin(4)
        layout = create_column(
            self.patient_mismatch_label, self.registration_status_label, self._grid, self.slider, spacing=0
        )
        layout.setStretch(2, 1)
        self.setLayout(layout)
        self._frames = {pane_name: self._create_frame(pane_name) for pane_name in self.panes}
        viewports = session.viewports
        connect_signals(self._refresh, viewports.series_changed, viewports.layers_changed, viewports.tools_changed)
        connect_signals(self._refresh, session.settings.changed, session.follow_up.changed)
        connect_signals(self._on_analysis_progress, session.analyses.progressed)
        connect_signals(self._schedule_repaint, viewports.view_changed)
        connect_signals(self._on_loading_progress, session.series_opener.loader.progressed)
        connect_signals(self._paint_first_slice, viewports.first_slice_loaded)
        self._refresh()

    def _create_frame(self, pane_name: str) -> QWidget:
        """Return a hidden child widget that contains the pane `pane_name` below its controls, if it has any."""
        pane = self.panes[pane_name]
        pane.double_clicked.connect(partial(self._toggle_maximized, pane_name))
        widgets = [self.controls[pane_name], pane] if pane_name in self.controls else [pane]
        frame = wrap_layout(create_column(*widgets, spacing=0))
        frame.setParent(self)
        frame.hide()
        return frame

    @property
    def active_pane(self) -> Pane:
        """The visible pane of the active viewport and axis, or else the first visible pane."""
        visible_panes = [self.panes[pane_name] for pane_name in self._cells]
        return next((pane for pane in visible_panes if pane.is_active), visible_panes[0])

    def grab_screenshot(self, hide_patient: bool) -> QPixmap:
        """Return a screenshot of the panes, without the patient's details if `hide_patient` is True."""
        for pane in self.panes.values():
            pane.hide_patient_override = hide_patient
        try:
            return self.grab(QRect(0, 0, self.width(), self.slider.y() if self.slider.isVisible() else self.height()))
        finally:
            for pane in self.panes.values():
                pane.hide_patient_override = None

    def _toggle_maximized(self, pane_name: str) -> None:
        """An empty pane is not maximized, because the keys would then act on a hidden series."""
        can_maximize = self._maximized_pane_name is None and self.panes[pane_name].view_model is not None
        self._maximized_pane_name = pane_name if can_maximize else None
        self._refresh()

    def _on_loading_progress(self) -> None:
        if any(not view_model.is_loaded for view_model in self._session.viewports.visible_view_models):
            self._schedule_repaint()  # The current slice may have been loaded.

    def _refresh(self) -> None:
        session = self._session
        viewports = session.viewports
        layout_name = session.settings.preferences.layout
        maximized_pane = self.panes[self._maximized_pane_name] if self._maximized_pane_name else None
        # A new series may lack the reformat that the maximized pane shows.
        if layout_name != self._layout_name or (maximized_pane and not maximized_pane.view_model):
            self._layout_name = layout_name
            self._maximized_pane_name = None
        self._arrange_panes({self._maximized_pane_name: (0, 0)} if self._maximized_pane_name else _LAYOUTS[layout_name])
        self.controls["image"].setVisible(layout_name == "analysis")
        for controls in self.controls.values():
            controls.refresh()
        has_series_changed = self._view_models != viewports.view_models
        self._view_models = list(viewports.view_models)
        for pane_name, pane in self.panes.items():
            if has_series_changed or pane_name not in self._cells:
                pane.builder.clear()  # Its cache would keep a closed series in memory.
            pane.setCursor(Qt.CursorShape.CrossCursor if viewports.tool else Qt.CursorShape.ArrowCursor)
        self.registration_status_label.setText(session.follow_up.status_message)
        self.registration_status_label.setVisible(bool(session.follow_up.status_message))
        patients = {view_model.series.header.metadata.patient for view_model in viewports.visible_view_models}
        self.patient_mismatch_label.setVisible(len(patients) > 1)
        self._schedule_repaint()

    def _arrange_panes(self, cells: _GridCells) -> None:
        if cells == self._cells:
            return
        for pane_name in self._cells:
            self._grid.removeWidget(self._frames[pane_name])
            self._frames[pane_name].hide()
        self._cells = cells
        self.oblique.setVisible(cells is _LAYOUTS["planes"])
        for pane_name, cell in cells.items():
            self._grid.addWidget(self._frames[pane_name], *cell)
            self._frames[pane_name].show()
            self.panes[pane_name].shows_patient_caption = cell == (0, 0) or pane_name == "other"
        row_indices, column_indices = zip(*cells.values(), strict=True)
        self._grid.setRowStretch(0, 1)
        self._grid.setColumnStretch(0, 1)
        self._grid.setRowStretch(1, max(row_indices))
        self._grid.setColumnStretch(1, max(column_indices))

    def _paint_first_slice(self) -> None:
        """Paint the image immediately, and defer the derived panes to the next frame."""
        derived_panes = [pane for pane in self.panes.values() if pane.content != "image"]
        for pane in derived_panes:
            pane.is_painting_deferred = True
        QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        self.active_pane.repaint()
        for pane in derived_panes:
            pane.is_painting_deferred = False
            pane.update()

    def _on_analysis_progress(self) -> None:
        for pane_name in ("image", "body"):
            self.controls[pane_name].refresh()
        self._schedule_repaint()

    def _schedule_repaint(self) -> None:
        for pane_name in self._cells:
            self.panes[pane_name].update()
        self.oblique.update()
        self.slider.refresh()
