import os
import subprocess
import sys

import numpy as np
import pytest
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel, QMessageBox

from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.ui.dialogs.export import ExportDialog
from ctviewer.ui.dialogs.lists import ListDialog
from ctviewer.ui.dialogs.records import RecordsDialog
from ctviewer.ui.viewports import captions

from factories import write_noise_series, write_radiograph
from qt_events import click_widget, drag_mouse, grab_rgb_image, map_to_widget, press_keys

FILE_DIALOG_SCRIPT = """
import sys
from PySide6.QtWidgets import QFileDialog
from ctviewer.ui.app import get_application
app = get_application()
dialog = QFileDialog(directory=sys.argv[1], options=QFileDialog.Option.DontUseNativeDialog)
dialog.show()
dialog.close()
del dialog
app.processEvents()
"""


def click_message_box_button(parent, button_name):
    message_box = next(box for box in parent.findChildren(QMessageBox) if box.isVisible())
    click_widget(message_box.button(QMessageBox.StandardButton[button_name]))


def get_cell_texts(tree):
    items = map(tree.topLevelItem, range(tree.topLevelItemCount()))
    return [item.text(column_index) for item in items for column_index in range(tree.columnCount())]


def test_hidden_model_result_stays_hidden_until_requested(create_window, open_paths, tmp_path):
    window = create_window(layout="reading")
    open_paths(window, write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph()), wait_for_analysis=True)
    for key in ("Ctrl+1", "Ctrl+2", "Ctrl+4", "Ctrl+3", "Ctrl+1"):
        press_keys(window, key)
        assert not window.model_result_panel.summary.isVisible()
        assert np.ptp(grab_rgb_image(window.viewport_grid.panes["image"])[40:-40, 20:-20], axis=2).max() < 25
    press_keys(window, "Ctrl+E")
    dialog = window.findChild(ExportDialog)
    assert window.model_result_panel.summary.text() not in [label.text() for label in dialog.findChildren(QLabel)]
    dialog.close()
    press_keys(window, "A")
    assert window.model_result_panel.summary.isVisible()


def test_patient_details_are_visible_by_default(window, open_paths, ct_series_directory):
    details = open_paths(window, ct_series_directory).series.header.metadata
    assert captions.format_patient(details, False) == "Test One\nID P1\nBorn 1960-01-02"
    assert captions.format_study(details, False) == "2024-03-01\nAcc. A77"
    press_keys(window, "T")
    tag_dialog = window.findChild(ListDialog)
    QTest.keyClicks(tag_dialog.search_edit, "accession")
    assert tag_dialog.table.topLevelItemCount() == 1
    assert tag_dialog.table.topLevelItem(0).text(2) == "A77"


def test_hide_patient_key_removes_details_everywhere(window, open_paths, ct_series_directory):
    open_paths(window, ct_series_directory)
    pane = window.viewport_grid.panes["image"]
    assert grab_rgb_image(pane)[20:50, :90].max() > 150
    press_keys(window, "P", "T")
    visible_text = " ".join(get_cell_texts(window.browser) + get_cell_texts(window.findChild(ListDialog).table))
    assert "Rows" in visible_text
    for identifier in ("Test", "P1", "1960", "2024", "A77"):
        assert identifier not in visible_text
    assert grab_rgb_image(pane)[24:50, :90].max() < 150


def test_hide_patient_key_removes_paths_from_banner(window, open_paths, tmp_path):
    (tmp_path / "Smith John.dcm").touch()
    open_paths(window, tmp_path)
    assert "Smith John" in window.notification_label.text()
    press_keys(window, "P")
    assert window.notification_label.text() == "Cannot open (path hidden): it is empty."


@pytest.mark.skipif(sys.platform != "linux", reason="checks the Linux configuration directory")
def test_file_dialog_stores_no_history(tmp_path):
    patient_directory = tmp_path / "Smith John"
    patient_directory.mkdir()
    environment = os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    subprocess.run([sys.executable, "-c", FILE_DIALOG_SCRIPT, patient_directory], env=environment, check=True)
    assert not list(tmp_path.rglob("QtProject*"))


@pytest.mark.parametrize("key", ["Ctrl+W", "Ctrl+Q"])
def test_shared_login_confirms_before_discarding_work(create_window, open_paths, tmp_path, user_data_directory, key):
    (user_data_directory / "machine").mkdir()
    (user_data_directory / "machine" / "settings.toml").write_text("shared_login = true")
    window = create_window()
    view_model = open_paths(window, write_noise_series(tmp_path, 1))
    pane = window.viewport_grid.panes["image"]
    press_keys(window, "M")
    drag_mouse(pane, map_to_widget(pane, 1, 1), map_to_widget(pane, 5, 5))
    press_keys(window, key)
    click_message_box_button(window, "Cancel")
    assert window.isVisible()
    assert window.session.viewports.active_view_model is view_model
    press_keys(window, key)
    click_message_box_button(window, "Yes")
    assert window.isVisible() == (key == "Ctrl+W")
    assert open_paths(window if window.isVisible() else create_window(), tmp_path).annotations.items == ()


@pytest.fixture
def records_dialog(window, open_paths, tmp_path):
    """The Stored records dialog, after a series of each of the patients Anna and Bert has been labeled."""
    for seed, patient_name in enumerate(("Anna", "Bert")):
        open_paths(window, write_noise_series(tmp_path / patient_name, seed, PatientName=patient_name))
        press_keys(window, "F1")
    window.menus.get_action("Stored records").trigger()
    return window.findChild(RecordsDialog)


def test_records_dialog_deletes_selected_patient(window, records_dialog, tmp_path):
    table = records_dialog.table
    assert [table.topLevelItem(1).text(column_index) for column_index in (0, 1, 4)] == ["Bert", "P1", "1"]
    click_widget(table.viewport(), table.visualItemRect(table.topLevelItem(1)).center())
    click_widget(records_dialog.delete_button)
    click_message_box_button(records_dialog, "Yes")
    assert table.topLevelItemCount() == 1
    assert len(window.session.records.labels) == 1
    assert len(window.browser.items) == 1
    assert window.session.settings.preferences.recent == ((str(tmp_path / "Anna"),),)


def test_records_dialog_deletes_all_patients(records_dialog):
    click_widget(records_dialog.delete_all_button)
    click_message_box_button(records_dialog, "Yes")
    assert records_dialog.status_label.text() == "Nothing is stored."
