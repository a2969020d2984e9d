import pytest
from PySide6.QtWidgets import QInputDialog

from ctviewer.ui.research.labels import LabelManager

from factories import run_cli_json, write_synthetic_dataset
from qt_events import click_widget, drop_paths, press_keys, select_option


@pytest.fixture
def label_image(tmp_path, wait_until):
    def label_image_as_spot(window):
        session = window.session
        session.settings.change(label_names=("normal", "spot"))
        drop_paths(window, next(write_synthetic_dataset(tmp_path, 1, 1).rglob("*.png")))
        wait_until(lambda: session.viewports.active_view_model and not session.busy)
        press_keys(window, "F2")

    return label_image_as_spot


def open_label_manager(window):
    window.menus.get_action("Labels and projects").trigger()
    return window.findChild(LabelManager)


def select_first_row(table):
    click_widget(table.viewport(), table.visualItemRect(table.topLevelItem(0)).center())


def test_browser_shows_label(window, label_image):
    label_image(window)
    assert next(iter(window.browser.items.values())).text(0).endswith("Label: spot")


def test_label_manager_separates_projects(window, label_image, capsys):
    label_image(window)
    manager = open_label_manager(window)
    window.session.settings.set_active_project("Effusions")
    assert window.session.label_controller.get_label(False) is None
    assert manager.table.topLevelItemCount() == 0
    assert run_cli_json(capsys, "labels")["labels"] == []
    assert run_cli_json(capsys, "labels", "--project", "")["labels"] != []
    select_option(manager.project_combo, "General")
    assert manager.table.topLevelItemCount() == 1


def test_label_manager_opens_corrected_label(window, label_image, wait_until, capsys):
    session = window.session
    label_image(window)
    manager = open_label_manager(window)
    select_first_row(manager.table)
    select_option(manager.correction_combo, "normal")
    assert session.label_controller.get_label(False) == "normal"
    assert run_cli_json(capsys, "labels")["labels"][0]["label"] == "normal"
    session.close_all()
    manager.table.setCurrentItem(manager.table.topLevelItem(0))
    click_widget(manager.open_button)
    wait_until(lambda: session.label_controller.get_label(False) == "normal")


def test_label_manager_resets_combo_after_canceled_correction(create_window, label_image, user_data_directory):
    (user_data_directory / "machine").mkdir()
    (user_data_directory / "machine" / "settings.toml").write_text("shared_login = true")
    window = create_window()
    label_image(window)
    initials_dialog = window.findChild(QInputDialog)
    initials_dialog.setTextValue("AB")
    initials_dialog.accept()
    manager = open_label_manager(window)
    select_first_row(manager.table)
    select_option(manager.correction_combo, "normal")
    (initials_dialog,) = (dialog for dialog in window.findChildren(QInputDialog) if dialog.isVisible())
    initials_dialog.reject()
    assert manager.correction_combo.currentText() == "Change to\u2026"
    assert window.session.label_controller.get_label(False) == "spot"
