"""The opacity volume in each lung region, with a coronal projection of its distribution."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import QGridLayout, QWidget

from ctviewer.analysis.opacities import DENSITY_THRESHOLD_NOTE, OPACITY_TITLES
from ctviewer.ui.widgets import connect_signals, create_column, create_label, create_row
from ctviewer.workspace.session import Session

_PROJECTION_HEIGHT_PX = 104


class OpacityPanel(QWidget):
    """It is part of the model's result, and is hidden with it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._displayed_state: object = None
        self.cells = {
            region: [create_label(title, "muted"), create_label(), create_label()]
            for region, title in OPACITY_TITLES.items()
        }
        grid = QGridLayout()
        grid.setVerticalSpacing(1)
        for row_index, (title, *value_cells) in enumerate(self.cells.values()):
            grid.addWidget(title, row_index, 0)
            for column_index, cell in enumerate(value_cells, 1):
                grid.addWidget(cell, row_index, column_index, Qt.AlignmentFlag.AlignRight)
        for region in ("ground_glass", "consolidation"):
            self.cells[region][0].setToolTip(DENSITY_THRESHOLD_NOTE)
        self.projection = create_label()
        self.projection.setToolTip("Coronal projection of the lungs. A stronger colour means more opacity.")
        self.note = create_label(role="muted", wrap=True)
        self._orientation_labels = [create_label(letter, "muted") for letter in "RL"]
        projection_row = create_row(
            None, self._orientation_labels[0], self.projection, self._orientation_labels[1], None
        )
        self.setLayout(create_column(create_label("OPACITY", "heading"), grid, projection_row, self.note))
        connect_signals(self._refresh, session.viewports.series_changed, session.viewports.layers_changed)
        connect_signals(self._refresh, session.analyses.progressed, session.settings.changed)
        self.hide()

    def _refresh(self) -> None:
        view_model = self._session.viewports.active_view_model
        uses_color = self._session.settings.preferences.use_color
        measurements = (
            view_model.layers.lung_measurements if view_model and self._session.viewports.is_ai_visible else None
        )
        if self._displayed_state == (measurements, uses_color):
            return
        self._displayed_state = measurements, uses_color
        self.setVisible(bool(measurements and measurements.opacities))
        result = view_model.layers.corrected_result if view_model else None
        if not (view_model and result and measurements):
            return
        projection = result.render_coronal_projection(view_model.series)
        for region, cells in self.cells.items():
            volume = measurements.opacities.get(region)
            for cell, text in zip(
                cells, (OPACITY_TITLES[region], *(volume.formatted_values if volume else ("", ""))), strict=True
            ):
                cell.setText(text)
                cell.setVisible(bool(volume))
        self.note.setText(measurements.reason)
        self.note.setVisible(bool(measurements.reason))
        for widget in (self.projection, *self._orientation_labels):
            widget.setVisible(projection is not None)
        if projection is not None:
            rgba = projection if uses_color else projection.take([0, 0, 0, 3], 2)
            image = QImage(rgba.data, rgba.shape[1], len(rgba), rgba.strides[0], QImage.Format.Format_RGBA8888)
            pixmap = QPixmap.fromImage(image)
            pixmap.setDevicePixelRatio(len(rgba) / _PROJECTION_HEIGHT_PX)
            self.projection.setPixmap(pixmap)
