import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from ctviewer.ui.dialogs.pacs import PacsDialog
from ctviewer.ui.dialogs.server import ServerDialog

from factories import run_cli_json
from pacs_servers import run_orthanc
from qt_events import click_widget, press_keys


@pytest.fixture
def server_dialog(window):
    press_keys(window, "Ctrl+F")
    pacs_dialog = window.findChild(PacsDialog)
    click_widget(pacs_dialog.add_server_button)
    return pacs_dialog.findChild(ServerDialog)


def type_server_address(server_dialog, server):
    for field_name in ("name", "host", "port", "ae_title"):
        QTest.keyClicks(server_dialog.fields[field_name], str(getattr(server, field_name)))


def test_server_dialog_reports_services_and_missing_encryption(server_dialog, wait_for_status, tmp_path):
    with run_orthanc(tmp_path) as server:
        type_server_address(server_dialog, server)
        click_widget(server_dialog.test_button)
        assert wait_for_status(server_dialog).splitlines()[:2] == [
            "Archive answered. The server offers no encryption. To use it, allow that above.",
            "Search (C-FIND): offered.",
        ]


def test_server_dialog_does_not_allow_sending_by_default(server_dialog):
    QTest.keyClick(server_dialog.check_boxes["allow_unencrypted"], Qt.Key.Key_Space)
    assert not server_dialog.check_boxes["may_send"].isChecked()


def test_server_dialog_saves_server(window, server_dialog):
    for field_name, text in {"name": "Main", "host": "127.0.0.1", "port": "104", "ae_title": "A"}.items():
        QTest.keyClicks(server_dialog.fields[field_name], text)
    QTest.keyClick(server_dialog.check_boxes["allow_unencrypted"], Qt.Key.Key_Space)
    QTest.keyClick(server_dialog.check_boxes["may_send"], Qt.Key.Key_Space)
    click_widget(server_dialog.save_button)
    server = window.session.settings.servers.find_server("Main")
    assert (server.host, server.port, server.ae_title) == ("127.0.0.1", 104, "A")
    assert server.allow_unencrypted
    assert server.may_send
    assert window.findChild(PacsDialog).search_button.isEnabled()


def test_server_added_by_command_is_retained_when_window_closes(window, capsys):
    run_cli_json(capsys, "pacs", "add", "Main", "127.0.0.1", 104, "A")
    window.close()
    assert [server["name"] for server in run_cli_json(capsys, "pacs", "list")["servers"]] == ["Main"]
