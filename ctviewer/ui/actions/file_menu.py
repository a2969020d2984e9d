"""The File menu."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QFileDialog

from ctviewer.readers.files import SkippedFile
from ctviewer.ui.actions.context import ActionContext, with_active_series
from ctviewer.ui.dialogs.lists import ListDialog
from ctviewer.ui.widgets import show_message_box
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

if TYPE_CHECKING:
    from ctviewer.ui.dialogs.pacs import PacsDialog

_TECHNICAL_TAG_PREFIXES = ("(0002,0010", "(0018", "(0020,003", "(0028")
"""The tags that describe the image. Only their values are listed while patient details are hidden."""


def open_directory(context: ActionContext) -> None:
    if directory := QFileDialog.getExistingDirectory(context.window, "Open folder"):
        context.session.series_opener.open_paths([directory])


def open_files(context: ActionContext) -> None:
    if paths := QFileDialog.getOpenFileNames(context.window, "Open files")[0]:
        context.session.series_opener.open_paths(paths)


def open_sample(context: ActionContext) -> None:
    context.session.series_opener.open_sample()


def toggle_worklist(context: ActionContext) -> None:
    context.tool_windows.toggle_worklist()


def show_pacs_dialog(context: ActionContext) -> PacsDialog:
    """Show and return the PACS dialog, which is reused if it exists."""
    from ctviewer.ui.dialogs.pacs import PacsDialog

    dialog = context.window.findChild(PacsDialog) or PacsDialog(context.window, context.session)
    dialog.show()
    return dialog


def fetch_priors(context: ActionContext) -> None:
    show_pacs_dialog(context).search_priors()


def export_results(context: ActionContext) -> None:
    context.exports.export_results()


def copy_report(context: ActionContext) -> None:
    context.exports.copy_report()


def save_screenshot(context: ActionContext) -> None:
    context.exports.save_screenshot()


def copy_screenshot(context: ActionContext) -> None:
    context.exports.copy_screenshot()


def toggle_screenshot_patient_details(context: ActionContext) -> None:
    context.exports.includes_patient_details = not context.exports.includes_patient_details


def show_skipped_files(context: ActionContext) -> None:
    is_patient_hidden = context.session.settings.preferences.hide_patient
    rows = [
        (skipped.reason[0].upper() + skipped.reason[1:], "(hidden)" if is_patient_hidden else skipped.path)
        for skipped in context.session.studies.skipped_files
    ]
    ListDialog(context.window, "Files not opened", ("Reason", "File"), rows).open()


@with_active_series
def show_dicom_tags(context: ActionContext, view_model: SeriesViewModel) -> None:
    source = view_model.source
    if not source:
        return
    file_index = view_model.series.header.get_original_index(view_model.cursor.slice_index)
    try:
        tags = source.read_tags(file_index)
    except Exception as error:
        context.session.notifications.show_message(str(SkippedFile.from_error(source.header.files[file_index], error)))
        return
    if context.session.settings.preferences.hide_patient:
        tags = [
            (tag, name, value if tag.startswith(_TECHNICAL_TAG_PREFIXES) and "Date" not in name else "(hidden)")
            for tag, name, value in tags
        ]
    ListDialog(context.window, "DICOM tags", ("Tag", "Name", "Value"), tags).open()


def show_stored_records(context: ActionContext) -> None:
    from ctviewer.ui.dialogs.records import RecordsDialog

    RecordsDialog(context.window, context.session).open()


@with_active_series
def close_patient(context: ActionContext, view_model: SeriesViewModel) -> None:
    context.session.close_patient(view_model.series.header)


def close_all(context: ActionContext) -> None:
    confirm_discarding_work(context, context.session.close_all)


def confirm_discarding_work(context: ActionContext, on_confirmed: Callable[[], object]) -> None:
    """Call `on_confirmed` immediately if no work is unsaved, else once the user confirms."""
    if not context.session.autosave.has_unsaved_work:
        on_confirmed()
        return
    is_shared_login = context.session.settings.site.shared_login
    reason = "This login is shared, so they are not kept." if is_shared_login else "They could not be saved."
    show_message_box(
        context.window, "Discard your work?", f"Discard your measurements and comments? {reason}", on_confirmed
    )


def close_window(context: ActionContext) -> None:
    context.window.close()
