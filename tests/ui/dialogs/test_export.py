from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog, QMessageBox

from ctviewer.pacs.queries import find_series
from ctviewer.ui.dialogs.export import ExportDialog

from pacs_servers import create_connection, run_orthanc, store_files
from qt_events import click_widget, press_keys


def open_export_dialog(window):
    """Return the export dialog, with the structured report selected."""
    press_keys(window, "Ctrl+E")
    dialog = window.findChild(ExportDialog)
    QTest.keyClick(dialog.boxes["sr"], Qt.Key.Key_Space)
    return dialog


def test_export_dialog_saves_report_with_impression(
    window, open_paths, studies_directory, wait_for_status, tmp_path, monkeypatch
):
    open_paths(window, studies_directory / "b", wait_for_analysis=True)
    dialog = open_export_dialog(window)
    QTest.keyClicks(dialog.impression, "Seen")
    output_directory = tmp_path / "output"
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(output_directory))
    click_widget(dialog.save)
    assert wait_for_status(dialog).startswith("Saved")
    assert b"Seen" in next(output_directory.glob("*-sr.dcm")).read_bytes()
    assert any(output_directory.glob("*.pdf"))


def test_export_dialog_sends_report_to_source_study(window, open_paths, studies_directory, wait_for_status, tmp_path):
    with run_orthanc(tmp_path) as server:
        store_files(server, [studies_directory / "b" / "1.dcm"])
        window.session.settings.servers.set_server(replace(server, may_send=True))
        open_paths(window, studies_directory / "b", wait_for_analysis=True)
        dialog = open_export_dialog(window)
        click_widget(dialog.send)
        click_widget(dialog.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes))
        assert wait_for_status(dialog).startswith("Sent 1 object to Archive")
        assert {match.modalities for match in find_series(create_connection(server), "1.2").matches} == {"DX", "SR"}
