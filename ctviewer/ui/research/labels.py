"""The label manager: lists, filters, opens, corrects and exports the labels of a project."""

from pathlib import PurePath

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from ctviewer.errors import format_error_message
from ctviewer.export.labels import create_label_row, write_labels
from ctviewer.records.labels import Label
from ctviewer.records.series import StoredSeries
from ctviewer.ui.widgets import (
    MAX_TABLE_ROWS,
    Table,
    ValueComboBox,
    ask_output_path,
    ask_text,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
    show_message_box,
)
from ctviewer.workspace.session import Session

type _Entry = tuple[StoredSeries, Label]


def _format_row(series: StoredSeries, stored_label: Label, is_patient_hidden: bool) -> list[str]:
    patient_cells = [series.patient_name, series.patient_id, PurePath(series.source).name]
    return [
        f"{stored_label.label} (unconfirmed)" if series.format_1_key else stored_label.label,
        *(["(hidden)", "", ""] if is_patient_hidden else patient_cells),
        "" if stored_label.slice is None else str(stored_label.slice + 1),
        stored_label.overrules or "",
        stored_label.time[:16].replace("T", " "),
        stored_label.reader,
    ]


class LabelManager(QDialog):
    """Selecting a project here also selects the project that the viewer's label keys write to."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self.setWindowTitle("Labels and projects")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(900, 540)
        self._session = session
        self._store = session.records.labels
        self._entries: list[_Entry] = []
        self._filtered_entries: list[_Entry] = []
        self.project_combo = ValueComboBox(session.settings.set_active_project, tooltip="Project")
        self._filter_combo = ValueComboBox(lambda _name: self._apply_filter(), tooltip="Label")
        self._search_edit = QLineEdit(placeholderText="Search by name, ID or path", clearButtonEnabled=True)
        self._search_edit.textChanged.connect(self._apply_filter)
        self.table = Table("Label", "Patient", "ID", "Image", "Slice", "Overridden prediction", "Time", "Reader")
        self.table.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        self.table.itemSelectionChanged.connect(self._update_buttons)
        self.table.itemActivated.connect(self._open_selected_series)
        self._status_label = create_label(role="muted")
        self.open_button = create_button("Open", self._open_selected_series)
        self.correction_combo = ValueComboBox(self._correct_selected_labels, tooltip="Change the label")
        self._remove_button = create_button("Remove\u2026", self._ask_to_remove)
        self._export_button = create_button("Export\u2026", self._export_labels)
        new_project_button = create_button("New\u2026", self._ask_project_name)
        header = create_row(
            create_label("Project"), self.project_combo, new_project_button, 16, self._filter_combo, self._search_edit
        )
        footer = create_row(
            self.open_button,
            self.correction_combo,
            self._remove_button,
            10,
            self._status_label,
            None,
            self._export_button,
        )
        self.setLayout(create_column(header, self.table, footer, margin=14, spacing=8))
        connect_signals(self._reload_labels, session.label_controller.changed)
        self._reload_labels()

    @property
    def _selected_entries(self) -> list[_Entry]:
        return [
            self._filtered_entries[index]
            for index in self.table.selected_row_indices
            if index < len(self._filtered_entries)
        ]

    def _reload_labels(self) -> None:
        preferences = self._session.settings.preferences
        projects = sorted(
            {"", preferences.project, *preferences.projects, *self._store.list_projects()}, key=str.casefold
        )
        self.project_combo.set_options({name: name or "General" for name in projects})
        self.project_combo.set_value(preferences.project)
        entries = self._store.list_labels()[::-1]
        used_names = sorted({stored_label.label for _, stored_label in entries}, key=str.casefold)
        filter_name = self._filter_combo.value
        self._filter_combo.set_options({None: "All labels"} | {name: name for name in used_names})
        self._filter_combo.set_value(filter_name if filter_name in used_names else None)
        available_names = (*self._session.label_controller.label_names, *used_names)
        self.correction_combo.set_options({None: "Change to\u2026"} | {name: name for name in available_names})
        if entries != self._entries or not entries:  # Opening a series must not clear the selection.
            self._entries = entries
            self._apply_filter()

    def _apply_filter(self) -> None:
        query = self._search_edit.text().casefold()
        filter_name = self._filter_combo.value
        self._filtered_entries = entries = [
            (series, stored_label)
            for series, stored_label in self._entries
            if filter_name in (None, stored_label.label)
            and query in f"{series.patient_name} {series.patient_id} {series.source}".casefold()
        ]
        is_patient_hidden = self._session.settings.preferences.hide_patient
        rows = (_format_row(*entry, is_patient_hidden) for entry in entries[:MAX_TABLE_ROWS])
        self.table.set_rows(rows, max_column_width=220)
        status = f"{len(entries):,} of {len(self._entries):,} labels"
        if len(entries) > MAX_TABLE_ROWS:
            status += f"; the latest {MAX_TABLE_ROWS:,} are shown"
        self._status_label.setText(status)
        self._update_buttons()

    def _update_buttons(self) -> None:
        selection_count = len(self.table.selected_row_indices)
        self.open_button.setEnabled(selection_count == 1)
        for widget in (self.correction_combo, self._remove_button):
            widget.setEnabled(selection_count > 0)
        self._export_button.setEnabled(bool(self._filtered_entries))

    def _ask_project_name(self) -> None:
        prompt = "Project name. Each project has its own labels and label names."
        ask_text(self, "New project", prompt, "", lambda name: self._session.settings.set_active_project(name.strip()))

    def _open_selected_series(self) -> None:
        if entries := self._selected_entries:
            series, stored_label = entries[0]
            self._session.series_opener.open_stored_series(series, stored_label.slice)

    def _correct_selected_labels(self, name: str | None) -> None:
        # Reset first: the correction is not saved if the user cancels the prompt for initials.
        self.correction_combo.set_value(None)
        if name:
            self._session.label_controller.update_labels(self._selected_entries, name)

    def _ask_to_remove(self) -> None:
        entries = self._selected_entries
        question = f"Permanently remove {'this label' if len(entries) == 1 else f'{len(entries):,} labels'}?"
        show_message_box(
            self, "Remove labels", question, lambda: self._session.label_controller.update_labels(entries, None)
        )

    def _export_labels(self) -> None:
        if output_path := ask_output_path(self, "Export the listed labels", "labels.csv"):
            rows = [
                create_label_row(series.source, stored_label, series.format_1_key is None)
                for series, stored_label in reversed(self._filtered_entries)
            ]
            try:
                write_labels(output_path, rows)
            except OSError as error:
                self._status_label.setText(self._session.settings.redact_message(format_error_message(error)))
