"""The segments that were loaded with the series, with their volumes."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPixmap
from PySide6.QtWidgets import QCheckBox, QGridLayout, QWidget

from ctviewer.analysis.opacities import format_volume
from ctviewer.imaging.segmentation import Segment
from ctviewer.ui.widgets import (
    Placeholder,
    connect_signals,
    create_button,
    create_column,
    create_label,
    escape_mnemonics,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


class ImportedSegmentsPanel(QWidget):
    """A check box shows or hides one, and a click on its volume goes to its widest slice."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._rows = Placeholder()
        self.boxes: dict[Segment, QCheckBox] = {}
        self.setLayout(create_column(create_label("IMPORTED SEGMENTATIONS", "heading"), self._rows))
        connect_signals(self._refresh, session.viewports.series_changed, session.viewports.layers_changed)
        self.hide()

    def _refresh(self) -> None:
        view_model = self._session.viewports.active_view_model
        segments = view_model.layers.imported_segments if view_model else {}
        self.setVisible(bool(segments))
        if view_model and list(segments) != list(self.boxes):
            self._rows.set_parts([self._create_grid(view_model)])

    def _create_grid(self, view_model: SeriesViewModel) -> QGridLayout:
        self.boxes = {}
        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(1)
        grid.setColumnStretch(0, 1)
        for row_index, (segment, is_visible) in enumerate(view_model.layers.imported_segments.items()):
            title = self.fontMetrics().elidedText(segment.title, Qt.TextElideMode.ElideRight, 125)
            swatch = QPixmap(9, 9)
            swatch.fill(QColor(*segment.color))
            box = self.boxes[segment] = QCheckBox(escape_mnemonics(title))
            box.setIcon(QIcon(swatch))
            box.setChecked(is_visible)
            box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            box.toggled.connect(partial(view_model.layers.set_segment_visible, segment))
            region = segment.compute_mask()
            volume = format_volume(region.compute_volume_ml(view_model.series.header))
            link = create_button(
                volume or "Go to", partial(view_model.cursor.set_slice_index, region.largest_slice_index), "link"
            )
            link.setToolTip("Go to its widest slice")
            grid.addWidget(box, row_index, 0)
            grid.addWidget(link, row_index, 1, Qt.AlignmentFlag.AlignRight)
        return grid
