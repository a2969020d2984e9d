"""The Help menu."""

from ctviewer import __version__
from ctviewer.ui.actions.context import ActionContext
from ctviewer.ui.dialogs.lists import ShortcutsDialog
from ctviewer.ui.widgets import show_message_box


def show_manual(context: ActionContext) -> None:
    from ctviewer.ui.dialogs.manual import ManualDialog

    ManualDialog(context.window).show()


def show_key_sheet(context: ActionContext) -> None:
    ShortcutsDialog(context.window, context.get_key_sheet()).open()


def show_about_dialog(context: ActionContext) -> None:
    description = "A viewer for chest CT and X-rays.\n\nIt is a research tool, not a certified medical device."
    show_message_box(context.window, "About ctviewer", f"ctviewer {__version__}\n\n{description}")
