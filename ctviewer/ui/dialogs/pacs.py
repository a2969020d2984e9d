"""The dialog that queries a PACS and retrieves studies from it."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from ctviewer.errors import InputError
from ctviewer.imaging.series import DicomMetadata, format_date
from ctviewer.pacs.connection import Connection
from ctviewer.pacs.queries import Query, QueryMatch, QueryResult, find_priors, find_studies
from ctviewer.pacs.retrieval import RetrievalResult, retrieve_study
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.ui.dialogs.server import ServerDialog
from ctviewer.ui.dialogs.task import TaskDialog
from ctviewer.ui.widgets import (
    Table,
    ValueComboBox,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
    show_message_box,
)
from ctviewer.workspace.session import Session

_QUERY_PLACEHOLDERS = {
    "patient_name": "Patient's name",
    "patient_id": "Patient ID",
    "accession": "Accession",
    "since": "From YYYY-MM-DD",
    "until": "To YYYY-MM-DD",
    "modality": "Modality",
}


def _format_row(match: QueryMatch, is_patient_hidden: bool) -> list[object]:
    metadata = match.metadata
    identifying_cells = [
        metadata.study_datetime,
        metadata.patient_name,
        metadata.patient_id,
        format_date(metadata.birth_date),
        metadata.accession,
    ]
    if is_patient_hidden:
        identifying_cells = ["(hidden)" for _ in identifying_cells]
    description = "" if is_patient_hidden else metadata.study_description
    return [*identifying_cells, match.modalities, match.instance_count or "", description]


class PacsDialog(TaskDialog):
    """Queries the selected server, and retrieves and opens the selected studies."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, session, "PACS")
        self.resize(1000, 560)
        self._matches: list[QueryMatch] = []
        self._current_study: DicomMetadata | None = None
        """The open study, if `_matches` are its priors."""
        self._is_retrieving = False
        self._server_combo = ValueComboBox(lambda _name: self._clear_matches(), tooltip="Server")
        self._edit_button = create_button("Edit\u2026", lambda: self._edit_server(self._server_combo.currentText()))
        self.add_server_button = create_button("Add a server\u2026", lambda: self._edit_server(""))
        self.search_button = create_button("Search", self._search_studies)
        self.retrieve_button = create_button("Retrieve and open", self._retrieve_selected_studies, "primary")
        self._delete_button = create_button("Delete retrieved studies\u2026", self._ask_to_delete)
        self._priors_button = create_button("Priors of the open study", self.search_priors)
        self.fields = {name: QLineEdit(placeholderText=text) for name, text in _QUERY_PLACEHOLDERS.items()}
        for field in self.fields.values():
            field.returnPressed.connect(self.search_button.click)
        self.table = Table(
            "Study time", "Patient", "ID", "Birth date", "Accession", "Modality", "Images", "Description"
        )
        self.table.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        self.table.itemSelectionChanged.connect(self.refresh)
        self.table.itemActivated.connect(lambda: self.retrieve_button.click())
        connect_signals(self.refresh, session.viewports.series_changed)
        self.setLayout(
            create_column(
                create_row(
                    create_label("Server", "muted"),
                    self._server_combo,
                    self._edit_button,
                    self.add_server_button,
                    None,
                    self._priors_button,
                ),
                create_row(*self.fields.values(), self.search_button),
                self.table,
                self.status_bar,
                create_row(self._delete_button, None, create_button("Close", self.close), self.retrieve_button),
                margin=16,
                spacing=8,
            )
        )
        self._reload_servers("")

    def _reload_servers(self, selected_name: str) -> None:
        names = list(self.session.settings.servers.get_servers())
        self._server_combo.set_options({name: name for name in names})
        self._server_combo.set_value(selected_name or next(iter(names), None))
        self._clear_matches()
        self.task_runner.set_status("" if names else "No server is configured. Ask IT for its host, port and AE title.")

    def _edit_server(self, name: str) -> None:
        ServerDialog(
            self, self.session, self.session.settings.servers.get_servers().get(name), self._reload_servers
        ).open()

    def refresh(self) -> None:
        super().refresh()
        is_idle = not self.task_runner.running
        can_query = is_idle and self._server_combo.currentText() in self.session.settings.servers.get_servers()
        for widget in (self._server_combo, self._edit_button, self.search_button):
            widget.setEnabled(can_query)
        self._priors_button.setEnabled(can_query and bool(self.session.viewports.active_view_model))
        if is_idle and self._is_retrieving:
            self._is_retrieving = False
            if self.isHidden() and self.task_runner.failed:
                self.session.notifications.show_message(self.task_runner.message)
        self.retrieve_button.setEnabled(is_idle and bool(self.table.selected_row_indices))
        self._delete_button.setEnabled(is_idle and self.session.retrieval_directory.exists())

    def _start_request[Result](
        self,
        status_text: str,
        request: Callable[[Connection, ProgressCallback], Result],
        on_result: Callable[[Result], str],
    ) -> None:
        """Run `request` on the selected server in the background. `on_result` returns the final status text."""
        servers = self.session.settings.servers
        connection = servers.connect(servers.find_server(self._server_combo.currentText()))

        def finish_request(result: Result) -> str:
            return f"{on_result(result)} {connection.encryption_message}"

        self.task_runner.start(status_text, partial(request, connection), finish_request, connection.cancel)

    def _search_studies(self) -> None:
        query = Query(**{name: field.text() for name, field in self.fields.items()})
        self._clear_matches()
        self._start_request("Searching", lambda connection, _: find_studies(connection, query), self._show_matches)

    def search_priors(self) -> None:
        """List the prior chest studies of the active series' patient."""
        if (view_model := self.session.viewports.active_view_model) and self._priors_button.isEnabled():
            current_study = view_model.series.header.metadata
            self._clear_matches()
            self._start_request(
                "Searching",
                lambda connection, _: find_priors(connection, current_study),
                partial(self._show_matches, current_study=current_study),
            )

    def _clear_matches(self) -> None:
        self._show_matches(QueryResult([]))

    def _show_matches(self, result: QueryResult, current_study: DicomMetadata | None = None) -> str:
        """List `result` and return the status text. If it holds the priors of `current_study`, select the latest."""
        self._matches = result.matches
        self._current_study = current_study
        is_patient_hidden = self.session.settings.preferences.hide_patient
        self.table.set_rows(_format_row(match, is_patient_hidden) for match in self._matches)
        if current_study and (latest_item := self.table.topLevelItem(0)):
            self.table.setCurrentItem(latest_item)
        qualifier = "prior chest " if current_study else ""
        subject = "study was" if len(self._matches) == 1 else "studies were"
        return f"{len(self._matches):,} {qualifier}{subject} found. {result.warning}".strip()

    def _retrieve_selected_studies(self) -> None:
        study_uids = [self._matches[index].metadata.study_uid for index in self.table.selected_row_indices]
        root_directory = self.session.retrieval_directory
        patient_key = self._current_study.patient if self._current_study else None
        added_directories: list[Path] = []

        def add_series(directory: Path) -> None:
            """Open `directory` if it is the first series to arrive, and otherwise only list it."""
            if added_directories:
                self.session.series_opener.add_to_browser([directory])
            elif patient_key:
                self.session.series_opener.open_prior([directory], patient_key)
            else:
                self.session.series_opener.open_paths([directory])
            added_directories.append(directory)

        def on_series(directory: Path) -> None:
            self.session.dispatcher(partial(add_series, directory))

        def retrieve_studies(connection: Connection, report_progress: ProgressCallback) -> list[RetrievalResult]:
            return [
                retrieve_study(connection, study_uid, root_directory, report_progress, on_series, patient_key)
                for study_uid in study_uids
            ]

        def finish_retrieval(results: list[RetrievalResult]) -> str:
            for result in results:
                for directory in result.directory.iterdir():
                    if directory not in added_directories:
                        add_series(directory)
            if error_messages := [error_message for result in results for error_message in result.error_messages]:
                raise InputError(f"The retrieval is incomplete; the affected series are marked. {error_messages[0]}")
            return f"Retrieved {sum(result.instance_count for result in results):,} images."

        self._start_request("Retrieving", retrieve_studies, finish_retrieval)
        self._is_retrieving = True

    def closeEvent(self, event: QCloseEvent) -> None:
        super().closeEvent(event)
        event.setAccepted(not self._is_retrieving)

    def reject(self) -> None:
        """During a retrieval, only hide the dialog, so that the user can read the first series."""
        if self._is_retrieving:
            self.hide()
        else:
            super().reject()

    def _ask_to_delete(self) -> None:
        def delete_studies() -> None:
            directory = self.session.retrieval_directory
            self.task_runner.start(
                "Deleting", lambda _: shutil.rmtree(directory), lambda _: "The local copies were deleted."
            )

        question = "Delete the local copies of all retrieved studies? To train on their labels, retrieve them again."
        show_message_box(self, "Delete retrieved studies", question, delete_studies)
