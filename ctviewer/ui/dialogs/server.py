"""The dialog that configures and tests one PACS server."""

from collections.abc import Callable
from dataclasses import asdict

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget

from ctviewer.errors import InputError
from ctviewer.pacs.connection import Service
from ctviewer.pacs.key_store import store_secret
from ctviewer.pacs.servers import Server, parse_server
from ctviewer.ui.dialogs.task import TaskDialog
from ctviewer.ui.widgets import create_button, create_column, create_row
from ctviewer.workspace.session import Session

_TEXT_FIELDS = {
    "name": ("Name", "The name to list it under"),
    "host": ("Host or URL", "pacs.example.org, or https://\u2026 for DICOMweb"),
    "port": ("Port", "Often 104 or 11112; 2762 for TLS"),
    "ae_title": ("Called AE title", "The server's"),
    "own_ae_title": ("Calling AE title", ""),
    "move_port": ("C-MOVE port", "Only if the server has no C-GET; open only during a retrieval"),
    "user": ("User name", "Empty for a token, or for no login"),
    "secret": ("Password or token", "Stored in the system's key store"),
    "timeout_s": ("Timeout, seconds", ""),
    "authority": ("CA certificate", "A PEM file; empty for the system's"),
    "certificate": ("Client certificate", "A PEM file with its key, if the server requires one"),
}
"""The title and placeholder text of each field."""
_DIMSE_FIELD_NAMES = ("port", "ae_title", "own_ae_title", "move_port")
_DICOMWEB_FIELD_NAMES = ("user", "secret")
_CHECK_BOX_TITLES = {
    "require_tls": "Never connect without TLS",
    "allow_unencrypted": "Allow unencrypted patient data if the server offers no TLS",
    "may_send": "Allow sending results to this server",
}


class ServerDialog(TaskDialog):
    """Edits `server`, or a new one if it is None. For a server in the site configuration, only the secret is editable.

    `on_saved` receives the server's name, or "" if it was removed.
    """

    def __init__(
        self, parent: QWidget, session: Session, server: Server | None, on_saved: Callable[[str], None]
    ) -> None:
        super().__init__(parent, session, "PACS server")
        self.setMinimumWidth(580)
        self._original_name = server.name if server else ""
        self._on_saved = on_saved
        self._had_token = bool(server and server.login == "token")
        self._is_site_server = session.settings.servers.is_site_server(self._original_name)
        values = asdict(server) if server else {"own_ae_title": Server.own_ae_title, "timeout_s": Server.timeout_s}
        self._form = QFormLayout()
        self.fields: dict[str, QLineEdit] = {}
        for name, (title, placeholder) in _TEXT_FIELDS.items():
            self.fields[name] = QLineEdit(str(values.get(name) or ""), placeholderText=placeholder)
            self._form.addRow(title, self.fields[name])
        self.check_boxes = {name: QCheckBox(title) for name, title in _CHECK_BOX_TITLES.items()}
        for name, check_box in self.check_boxes.items():
            check_box.setChecked(bool(values.get(name)))
            self._form.addRow("", check_box)
        self.test_button = create_button("Test connection", lambda: self._submit_form(self._test_connection))
        self.save_button = create_button("Save", lambda: self._submit_form(self._store_server), "primary")
        remove_button = create_button("Remove", self._remove_server)
        footer = create_row(
            self.test_button, remove_button, None, create_button("Cancel", self.close), self.save_button
        )
        self.setLayout(create_column(self._form, self.status_bar, footer, margin=16))
        remove_button.setVisible(server is not None)
        self.fields["secret"].setEchoMode(QLineEdit.EchoMode.Password)
        self.fields["host"].textChanged.connect(self._update_row_visibility)
        self._update_row_visibility()
        for widget in (*self.fields.values(), *self.check_boxes.values(), remove_button):
            widget.setEnabled(not self._is_site_server or widget is self.fields["secret"])
        self.refresh()

    def _update_row_visibility(self) -> None:
        is_dicomweb = "://" in self.fields["host"].text()
        for name in _DIMSE_FIELD_NAMES:
            self._form.setRowVisible(self.fields[name], not is_dicomweb)
        for name in _DICOMWEB_FIELD_NAMES:
            self._form.setRowVisible(self.fields[name], is_dicomweb)

    @property
    def _secret(self) -> str:
        return self.fields["secret"].text()

    def _submit_form(self, action: Callable[[Server], None]) -> None:
        """Call `action` with the server that the visible fields describe, and show any InputError."""
        values: dict[str, object] = {name: field.text() for name, field in self.fields.items() if not field.isHidden()}
        if "secret" in values and (values.pop("secret") or values["user"] or self._had_token):
            values["login"] = "password" if values["user"] else "token"
        try:
            action(parse_server(values | {name: check_box.isChecked() for name, check_box in self.check_boxes.items()}))
        except InputError as error:
            self.task_runner.set_status(str(error), failed=True)

    def _test_connection(self, server: Server) -> None:
        connection = self.session.settings.servers.connect(server, self._secret)

        def finish_test(services: list[Service]) -> str:
            summary = f"{server.name} answered. {connection.encryption_message}"
            if connection.encrypted:
                self.check_boxes["require_tls"].setChecked(True)
            elif not self.check_boxes["allow_unencrypted"].isChecked():
                summary += " To use it, allow that above."
            return "\n".join([summary, *(service.description for service in services)])

        self.task_runner.start(
            f"Connecting to {server.name}", lambda _: connection.probe_services(), finish_test, connection.cancel
        )

    def _remove_server(self) -> None:
        try:
            self._store_server(None)
        except InputError as error:
            self.task_runner.set_status(str(error), failed=True)

    def _store_server(self, server: Server | None) -> None:
        """Replace the original server with `server`, or remove it if `server` is None, and close the dialog."""
        if not self._is_site_server:
            secret = self._secret if server and server.login else ""
            self.session.settings.servers.set_server(server, self._original_name, secret)
        elif server and self._secret:
            store_secret(server, self._secret)
        self._on_saved(server.name if server else "")
        self.close()
