"""Each lung's volume, mean HU and volume fractions by HU range, with a histogram."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPolygonF
from PySide6.QtWidgets import QGridLayout, QWidget

from ctviewer.analysis.hu_ranges import EDGES_HU, MIN_HU, RANGE_NAMES, ROW_TITLES
from ctviewer.ui import theme
from ctviewer.ui.widgets import connect_signals, create_column, create_label, wrap_layout
from ctviewer.workspace.session import Session

_HISTOGRAM_RANGE_HU = (-1050, 150)
_BIN_WIDTH_HU = 10


class Histogram(QWidget):
    """Draws the lungs' volume by HU."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.volumes_ml = np.zeros(0)
        self.setFixedHeight(58)

    def paintEvent(self, event: QPaintEvent) -> None:
        min_hu, max_hu = _HISTOGRAM_RANGE_HU
        bins = self.volumes_ml[min_hu - MIN_HU : max_hu - MIN_HU].reshape(-1, _BIN_WIDTH_HU).sum(1)
        baseline = self.height() - self.fontMetrics().height()
        points = zip(
            np.linspace(0, self.width(), len(bins)), baseline * (1 - bins / bins.max(initial=1e-9)), strict=True
        )
        curve = QPolygonF([QPointF(0, baseline), *(QPointF(x, y) for x, y in points), QPointF(self.width(), baseline)])

        def map_hu_to_x(hu: float) -> float:
            return (hu - min_hu) / (max_hu - min_hu) * self.width()

        edges = [map_hu_to_x(hu) for hu in (min_hu, *EDGES_HU, max_hu)]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(theme.MUTED)
            for hu in (*EDGES_HU, 0):
                text_rect = QRectF(map_hu_to_x(hu) - 20, baseline, 40, self.height() - baseline)
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignCenter, str(hu))
            painter.setPen(Qt.PenStyle.NoPen)
            for left, right, color in zip(edges, edges[1:], theme.HU_RANGE_COLORS, strict=False):
                painter.setClipRect(QRectF(left, 0, right - left, baseline))
                painter.setBrush(QColor(color) if self._session.settings.preferences.use_color else theme.MUTED)
                painter.drawPolygon(curve)


class LungPanel(QWidget):
    """Shows each lung's volume and density."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.cells = {laterality: [create_label() for _ in ROW_TITLES] for laterality in ("right", "left")}
        grid = QGridLayout()
        grid.setVerticalSpacing(1)
        for row_index, title in enumerate(ROW_TITLES, 1):
            grid.addWidget(create_label(title, "muted"), row_index, 0)
        self._swatches = [create_label("\u25a0") for _ in RANGE_NAMES]
        for row_index, (swatch, color) in enumerate(zip(self._swatches, theme.HU_RANGE_COLORS, strict=True), 3):
            swatch.setStyleSheet(f"color: {color}")
            grid.addWidget(swatch, row_index, 1)
        for column_index, (laterality, cells) in enumerate(self.cells.items(), 2):
            grid.setColumnStretch(column_index, 1)
            for row_index, cell in enumerate([create_label(laterality.capitalize(), "muted"), *cells]):
                grid.addWidget(cell, row_index, column_index, Qt.AlignmentFlag.AlignRight)
        self.histogram = Histogram(session)
        self.note = create_label(role="muted", wrap=True)
        self._table = wrap_layout(create_column(grid, self.histogram))
        self.setLayout(create_column(create_label("LUNGS", "heading"), self._table, self.note))
        connect_signals(
            self._refresh, session.viewports.series_changed, session.analyses.progressed, session.settings.changed
        )
        connect_signals(self._refresh, session.viewports.layers_changed)

    def _refresh(self) -> None:
        view_model = self._session.viewports.active_view_model
        measurements = view_model.layers.lung_measurements if view_model else None
        self.setVisible(bool(view_model and view_model.series.header.hounsfield))
        self._table.setVisible(bool(measurements and measurements.densities))
        if not (view_model and measurements and measurements.densities):
            self.note.setText(f"Not measured. {measurements.reason}".strip() if measurements else "Measuring\u2026")
            return
        for laterality, cells in self.cells.items():
            lung = measurements.densities.get(laterality)
            texts = lung.formatted_values if lung else ["none"] * len(cells)
            for cell, text in zip(cells, texts, strict=True):
                cell.setText(text)
        self.histogram.volumes_ml = np.sum([lung.histogram_ml for lung in measurements.densities.values()], 0)
        self.histogram.update()
        for swatch in self._swatches:
            swatch.setVisible(self._session.settings.preferences.use_color)
        self.note.setText(view_model.series.header.acquisition)
