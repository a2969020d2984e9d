"""The base class of the wizard's pages."""

from PySide6.QtWidgets import QWidget

from ctviewer.workspace.wizard.state import WizardState


class Page(QWidget):
    """One step of the wizard."""

    title = ""
    heading = ""

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self.state = state

    def refresh(self) -> None:
        """Update the widgets from `state`."""

    @property
    def is_complete(self) -> bool:
        """Whether the user can continue to the next page."""
        return True
