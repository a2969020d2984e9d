"""The base class of dialogs that run background tasks."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from ctviewer.ui.widgets import create_button, create_label, create_progress_bar, create_row, set_role, wrap_layout
from ctviewer.workspace.background_task import BackgroundTaskRunner
from ctviewer.workspace.session import Session


class TaskDialog(QDialog):
    """A dialog with a task runner, and a status bar that subclasses add to their layout."""

    def __init__(self, parent: QWidget, session: Session, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.session = session
        self.task_runner = BackgroundTaskRunner(session.dispatcher)
        self.status_label = create_label(wrap=True)
        self._progress_bar = create_progress_bar()
        self._progress_bar.setFixedWidth(140)
        self._stop_button = create_button("Stop", self.task_runner.cancel)
        status_layout = create_row(self.status_label, self._progress_bar, self._stop_button)
        status_layout.setStretch(0, 1)
        self.status_bar = wrap_layout(status_layout)
        self.status_bar.setMinimumHeight(34)
        self.task_runner.changed.connect(self.refresh)
        self.finished.connect(lambda: self.task_runner.close())

    def refresh(self) -> None:
        """Show the progress or the outcome of the current task."""
        tasks = self.task_runner
        self.status_label.setText(self.session.settings.redact_message(tasks.message))
        set_role(self.status_label, "warning" if tasks.failed else "")
        self._progress_bar.setVisible(tasks.running)
        self._progress_bar.setRange(0, 1000 if tasks.progress_fraction else 0)
        self._progress_bar.setValue(round(tasks.progress_fraction * 1000))
        self._stop_button.setVisible(tasks.running)
