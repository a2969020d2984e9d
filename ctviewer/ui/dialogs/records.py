"""The dialog that lists and deletes the stored records of each patient."""

from pathlib import PurePath

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from ctviewer.errors import InputError, format_error_message
from ctviewer.imaging.series import format_date
from ctviewer.records.patients import Key, PatientHash, PatientRecords
from ctviewer.storage import get_user_data_directory
from ctviewer.ui.widgets import (
    MAX_TABLE_ROWS,
    Table,
    create_button,
    create_column,
    create_label,
    create_row,
    show_message_box,
)
from ctviewer.workspace.session import Session

_RECORD_TYPES = ("series", "labels", "measurements", "comments", "worklist", "run cases")


def _format_patient(key: Key, records: PatientRecords) -> list[str]:
    """Return the name, ID and birth date for `key`."""
    if isinstance(key, PatientHash):
        return ["(name not stored)", "", ""]
    if isinstance(key, str):
        return [PurePath(key).name, "", ""]
    patient_id, _, birth_date = key
    return [records.name, patient_id, format_date(birth_date)]


def _format_row(key: Key, records: PatientRecords) -> list[str]:
    """Return the three cells that identify the patient, one count for each record type, and a path."""
    counts = {name: f"{records.counts[name]:,}" if records.counts[name] else "" for name in _RECORD_TYPES}
    if unconfirmed_count := records.counts["unconfirmed"]:
        counts["labels"] += f" ({unconfirmed_count:,} unconfirmed)"
    return [*_format_patient(key, records), *counts.values(), min(records.paths)]


def _format_status(patient_count: int, match_count: int) -> str:
    if not patient_count:
        return "Nothing is stored."
    status = f"Records of {patient_count:,} {'patient' if patient_count == 1 else 'patients'}."
    if match_count > MAX_TABLE_ROWS:
        status += f" The first {MAX_TABLE_ROWS:,} are shown; search to find the others."
    return status


class RecordsDialog(QDialog):
    """One row for each patient, and for each image without patient details."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self.setWindowTitle("Stored records")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(1100, 540)
        self._session = session
        self._rows: dict[Key, list[str]] = {}
        self._listed_keys: list[Key] = []
        self._search_edit = QLineEdit(placeholderText="Search by name, ID or path", clearButtonEnabled=True)
        self._search_edit.textChanged.connect(self._apply_filter)
        self.table = Table("Patient", "ID", "Birth date", *map(str.capitalize, _RECORD_TYPES), "Last known path")
        self.table.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        self.table.itemSelectionChanged.connect(self._update_delete_button)
        self.status_label = create_label(wrap=True)
        self.delete_button = create_button("Delete selected\u2026", lambda: self._ask_to_delete(self._selected_keys))
        self.delete_all_button = create_button("Delete all\u2026", lambda: self._ask_to_delete(None))
        hint = create_label(
            f"These records are stored in {get_user_data_directory()}, with the view state and last analysis of each "
            "series. Deleting them affects no image and no model. Copies from a PACS are deleted in the "
            "PACS window.",
            "muted",
            wrap=True,
        )
        footer = create_row(self.delete_button, self.delete_all_button, None, create_button("Close", self.close))
        self.setLayout(
            create_column(self._search_edit, self.table, self.status_label, hint, footer, margin=14, spacing=8)
        )
        self._reload_records()

    @property
    def _selected_keys(self) -> list[Key]:
        return [self._listed_keys[index] for index in self.table.selected_row_indices]

    def _reload_records(self) -> None:
        rows = {key: _format_row(key, records) for key, records in self._session.records.summarize_patients().items()}
        sorted_keys = sorted(rows, key=lambda key: (isinstance(key, PatientHash), rows[key][0].casefold()))
        self._rows = {key: rows[key] for key in sorted_keys}
        self._apply_filter()

    def _apply_filter(self) -> None:
        query = self._search_edit.text().casefold()
        keys = [key for key, cells in self._rows.items() if query in " ".join([*cells[:3], cells[-1]]).casefold()]
        self._listed_keys = keys[:MAX_TABLE_ROWS]
        rows = [self._rows[key] for key in self._listed_keys]
        if self._session.settings.preferences.hide_patient:
            rows = [["(hidden)", "", "", *cells[3:-1], ""] for cells in rows]
        self.table.set_rows(rows, max_column_width=340)
        self.status_label.setText(_format_status(len(self._rows), len(keys)))
        self._update_delete_button()

    def _update_delete_button(self) -> None:
        self.delete_button.setEnabled(bool(self.table.selected_row_indices))

    def _ask_to_delete(self, keys: list[Key] | None) -> None:
        """Confirm the deletion of the records of `keys`, or of every patient if it is None."""
        subject = "every patient"
        if keys is not None:
            subject = "this patient" if len(keys) == 1 else f"{len(keys):,} patients"
        question = f"Delete every stored record of {subject}? This cannot be undone."
        show_message_box(self, "Delete records", question, lambda: self._delete_records(keys))

    def _delete_records(self, keys: list[Key] | None) -> None:
        try:
            self._session.delete_records(keys)
            self._reload_records()
        except (InputError, OSError) as error:
            self.status_label.setText(format_error_message(error))
