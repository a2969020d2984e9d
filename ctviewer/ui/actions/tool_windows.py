"""The training wizard and the docked worklist. Each is imported and created on first use."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDockWidget, QMainWindow

from ctviewer.workspace.session import Session

if TYPE_CHECKING:
    from ctviewer.ui.dialogs.worklist import WorklistPanel
    from ctviewer.ui.wizard.wizard import TrainingWizard

_MIN_DOCK_HEIGHT_PX = 215


class ToolWindowManager:
    """Owns the wizard and the worklist of `main_window`."""

    def __init__(self, main_window: QMainWindow, session: Session) -> None:
        self._main_window = main_window
        self._session = session
        self.wizard: TrainingWizard | None = None
        self.worklist: WorklistPanel | None = None

    def open_wizard(self) -> None:
        """Show the training wizard."""
        from ctviewer.ui.wizard.wizard import TrainingWizard

        self.wizard = self.wizard or TrainingWizard(self._session)
        self.wizard.show()
        self.wizard.raise_()

    def open_worklist(self, paths: tuple[str, ...] = ()) -> None:
        """Show the worklist, and add the studies at `paths` to it."""
        from ctviewer.ui.dialogs.worklist import WorklistPanel

        if self.worklist is None:
            self.worklist = WorklistPanel(self._main_window, self._session)
            self._dock = QDockWidget("Worklist")
            self._dock.setWidget(self.worklist)
            self._main_window.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, self._dock)
            dock_height_px = max(self._main_window.height() // 4, _MIN_DOCK_HEIGHT_PX)
            self._main_window.resizeDocks([self._dock], [dock_height_px], Qt.Orientation.Vertical)
        self._dock.show()
        if paths:
            self._session.worklist.add_paths(paths)

    def toggle_worklist(self) -> None:
        """Show or hide the worklist."""
        if self.worklist and self._dock.isVisible():
            self._dock.hide()
        else:
            self.open_worklist()

    def close(self) -> None:
        """Stop the wizard's background work."""
        if self.wizard:
            self.wizard.shutdown()
