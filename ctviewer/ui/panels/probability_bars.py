"""A bar chart of class probabilities."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from ctviewer.ui import theme

_MAX_CLASS_COUNT = 8
_ROW_PADDING_PX = 12


class ProbabilityBars(QWidget):
    """One bar for each of the most probable classes."""

    def __init__(self) -> None:
        super().__init__()
        self.probabilities: dict[str, float] = {}

    def set_probabilities(self, probabilities: dict[str, float]) -> None:
        """Show `probabilities`, by class name and in their given order."""
        top_names = sorted(probabilities, key=probabilities.__getitem__)[-_MAX_CLASS_COUNT:]
        self.probabilities = {name: probability for name, probability in probabilities.items() if name in top_names}
        self.setFixedHeight(len(self.probabilities) * (self.fontMetrics().height() + _ROW_PADDING_PX))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        text_height = self.fontMetrics().height()
        with QPainter(self) as painter:
            for index, (name, probability) in enumerate(self.probabilities.items()):
                text_rect = QRectF(0, index * (text_height + _ROW_PADDING_PX), self.width(), text_height)
                painter.drawText(text_rect.adjusted(0, 0, -40, 0), Qt.AlignmentFlag.AlignLeft, name)
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignRight, f"{probability:.0%}")
                painter.fillRect(QRectF(0, text_rect.bottom() + 2, self.width(), 4), theme.LINE)
                painter.fillRect(QRectF(0, text_rect.bottom() + 2, self.width() * probability, 4), theme.MUTED)
