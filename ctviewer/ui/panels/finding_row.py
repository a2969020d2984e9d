"""The row of one of the model's findings."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QPushButton, QWidget

from ctviewer.inference.models.findings import PRESENT_SCORE, SCORE_NOTE, UNSURE_SCORE
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.reporting.assertions import Assertion, Status
from ctviewer.ui import theme
from ctviewer.ui.widgets import create_button, create_column, create_label, create_row, set_role

_STYLE_ROLES = {"present": "present", "unsure": "", "absent": "muted"}
_BAR_COLORS = {"present": theme.WARNING, "unsure": theme.TEXT, "absent": theme.MUTED}
_READER_STATUSES: tuple[Status, ...] = ("present", "absent")


class _ScoreBar(QWidget):
    """A finding's score, with ticks at the two thresholds."""

    def __init__(self) -> None:
        super().__init__()
        self._score = 0.0
        self._color = theme.MUTED
        self.setFixedHeight(6)

    def show_finding(self, finding: FindingPrediction) -> None:
        """Show the score of `finding`, or hide the bar if it has none."""
        self._score = finding.score or 0.0
        self._color = _BAR_COLORS[finding.status]
        self.setVisible(finding.score is not None)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(QRectF(0, 2, self.width(), 2), theme.LINE)
            painter.fillRect(QRectF(0, 2, self.width() * self._score, 2), self._color)
            for threshold in (UNSURE_SCORE, PRESENT_SCORE):
                painter.fillRect(QRectF(round(self.width() * threshold), 0, 1, self.height()), theme.MUTED)


def _format_tooltip(finding: FindingPrediction, sensitivity: float | None) -> str:
    lines = []
    if finding.score is not None:
        lines += [SCORE_NOTE, f"Probability {finding.probability:.1%}, as calibrated on the validation images."]
    if finding.status == "absent":
        lines.append("Not detected does not mean excluded.")
    if sensitivity is not None:
        lines.append(f"In the model's test, {sensitivity:.0%} of the cases with it were detected or borderline.")
    return "\n".join([*lines, "Click to show where the model looked."])


class FindingRow(QPushButton):
    """A finding's predicted status, score and location, and the reader's two buttons."""

    def __init__(self, assert_status: Callable[[Status], object]) -> None:
        super().__init__()
        self.setCheckable(True)
        self.setProperty("role", "line")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.title = create_label()
        self.status = create_label()
        self.location = create_label(role="muted")
        self.score = create_label()
        self._score_bar = _ScoreBar()
        self.status_buttons = {
            status: create_button(status.capitalize(), partial(assert_status, status), "decision")
            for status in _READER_STATUSES
        }
        for status_button in self.status_buttons.values():
            status_button.setCheckable(True)
        self._layout = create_column(
            create_row(self.title, None, self.status, self.score, spacing=4),
            self._score_bar,
            create_row(self.location, None, *self.status_buttons.values(), spacing=3),
            spacing=1,
        )
        self._layout.setContentsMargins(6, 3, 6, 3)
        self.setLayout(self._layout)

    def show_finding(
        self, finding: FindingPrediction, sensitivity: float | None, is_selected: bool, assertion: Assertion | None
    ) -> None:
        """Show `finding` with the reader's `assertion`. `is_selected` means that its heat map is displayed."""
        texts = {self.title: finding.title, self.status: finding.status_text, self.score: finding.score_text}
        for text_label, text in texts.items():
            text_label.setText(text)
            set_role(text_label, _STYLE_ROLES[finding.status])
        self.score.setVisible(bool(finding.score_text))
        self._score_bar.show_finding(finding)
        self.location.setText(finding.location)
        self.location.setVisible(bool(finding.location))
        self.setChecked(is_selected)
        for status, status_button in self.status_buttons.items():
            status_button.setChecked(assertion is not None and assertion.status == status)
            status_button.setToolTip(f"Report it as {status}. Click again to withdraw that.")
            status_button.setAccessibleName(f"{finding.title}: report as {status}")
        self.setAccessibleName(f"{finding.description}: {finding.status_text}")
        self.setToolTip(_format_tooltip(finding, sensitivity))
        self.setFixedHeight(self._layout.sizeHint().height())
