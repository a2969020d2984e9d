import threading

import pydicom
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from ctviewer.pacs.dimse import DimseConnection
from ctviewer.ui.dialogs.pacs import PacsDialog

from factories import write_noise_series
from pacs_servers import run_orthanc, store_files
from qt_events import click_widget, press_keys


def test_pacs_dialog_disables_search_without_server(window):
    press_keys(window, "Ctrl+F")
    assert not window.findChild(PacsDialog).search_button.isEnabled()


def test_pacs_dialog_retrieves_search_result(qtbot, window, studies_directory, wait_for_status, tmp_path):
    with run_orthanc(tmp_path) as server:
        store_files(server, [studies_directory / "b" / "1.dcm"])
        window.session.settings.servers.set_server(server)
        press_keys(window, "Ctrl+F")
        dialog = window.findChild(PacsDialog)
        QTest.keyClicks(dialog.fields["patient_name"], "ear")
        QTest.keyClick(dialog.fields["patient_name"], Qt.Key.Key_Return)
        assert wait_for_status(dialog).startswith("1 study was found")
        click_widget(dialog.table.viewport(), dialog.table.visualItemRect(dialog.table.topLevelItem(0)).center())
        click_widget(dialog.retrieve_button)
        assert wait_for_status(dialog).startswith("Retrieved 1 image")
        dialog.close()
        viewports = window.session.viewports
        qtbot.waitUntil(lambda: bool(viewports.active_view_model) and not window.session.busy, timeout=60_000)
        assert viewports.active_view_model.series.header.metadata.patient_name == "Early"


def write_prior_study(directory):
    """Write the series 1.8, of 20 slices, and 1.9, of 21, and return their paths."""
    for seed, series_uid in enumerate(("1.8", "1.9")):
        attributes = {"StudyInstanceUID": "1.7", "SeriesInstanceUID": series_uid, "StudyDate": "20200101"}
        write_noise_series(directory / series_uid, seed, 20 + seed, **attributes)
    paths = list(directory.rglob("*.dcm"))
    for index, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        dataset.SOPInstanceUID = f"1.6.{index}"
        dataset.save_as(path, enforce_file_format=True)
    return paths


def test_pacs_dialog_shows_prior_before_retrieval_ends(qtbot, window, open_paths, tmp_path, monkeypatch):
    prior_paths = write_prior_study(tmp_path / "prior")
    current_view_model = open_paths(window, write_noise_series(tmp_path / "current", 5, StudyDate="20240101"))
    resume_event = threading.Event()
    original_fetch = DimseConnection.retrieve_series

    def fetch_second_series_after_event(self, study_uid, series_uid, *arguments):
        assert series_uid == "1.8" or resume_event.wait(60)
        return original_fetch(self, study_uid, series_uid, *arguments)

    monkeypatch.setattr(DimseConnection, "retrieve_series", fetch_second_series_after_event)
    with run_orthanc(tmp_path) as server:
        store_files(server, prior_paths)
        window.session.settings.servers.set_server(server)
        press_keys(window, "Ctrl+P")
        dialog = window.findChild(PacsDialog)
        viewports = window.session.viewports
        qtbot.waitUntil(dialog.retrieve_button.isEnabled, timeout=60_000)
        click_widget(dialog.retrieve_button)
        dialog.close()
        qtbot.waitUntil(lambda: bool(viewports.view_models[1] and viewports.view_models[1].is_loaded), timeout=60_000)
        assert viewports.view_models[0] is current_view_model
        assert len(viewports.view_models[1].series) == 20
        assert dialog.task_runner.running
        resume_event.set()
        qtbot.waitUntil(
            lambda: len(window.session.studies.sources) == 3 and not dialog.task_runner.running, timeout=60_000
        )
