"""The dialog that shows a model's performance metrics."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QGridLayout, QTabWidget, QWidget

from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.formatting import build_metric_tables
from ctviewer.inference.models.metrics import FindingMetrics
from ctviewer.ui.widgets import create_button, create_column, create_label, create_row, wrap_layout


def _create_metrics_grid(rows: Sequence[Sequence[str]]) -> QGridLayout:
    """Return a table of labels that never scrolls. `rows[0]` holds the headings."""
    grid = QGridLayout()
    grid.setHorizontalSpacing(22)
    grid.setVerticalSpacing(3)
    for row_index, cells in enumerate(rows):
        for column_index, text in enumerate(cells):
            alignment = Qt.AlignmentFlag.AlignRight if column_index else Qt.AlignmentFlag.AlignLeft
            grid.addWidget(create_label(text, "" if row_index else "muted"), row_index, column_index, alignment)
    grid.setColumnStretch(0, 1)
    return grid


def _create_model_page(model: ModelBundle, image_notes: Sequence[str]) -> QWidget:
    card = model.card
    grids = [_create_metrics_grid(rows) for rows in build_metric_tables(card)]
    notes = [*image_notes, *card.training.notes, f"Not tested on {card.untested_populations}."]
    if card.reported_findings:
        notes.insert(0, FindingMetrics.SENSITIVITY_NOTE)
    notes_label = create_label(" ".join(notes), "muted", wrap=True)
    return wrap_layout(create_column(*grids, notes_label, None, margin=10, spacing=16))


class ModelPerformanceDialog(QDialog):
    """Shows the metrics and limitations of each of `models`, and with the first `image_notes` on the current image."""

    def __init__(self, parent: QWidget, models: Sequence[ModelBundle], image_notes: Sequence[str]) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Model performance: {', '.join(model.name for model in models)}")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        tabs = QTabWidget()
        tabs.setTabBarAutoHide(True)
        for index, model in enumerate(models):
            tabs.addTab(_create_model_page(model, () if index else image_notes), model.name)
        self.setLayout(create_column(tabs, create_row(None, create_button("Close", self.close)), margin=12, spacing=12))
        self.resize(self.sizeHint())  # Qt's default is at most two thirds of the screen, which clips the rows.
