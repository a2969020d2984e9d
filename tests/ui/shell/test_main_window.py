import subprocess
import sys

import cv2
import numpy as np
import psutil
from PySide6.QtWidgets import QPushButton

from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.ui.dialogs.lists import ListDialog

from factories import write_noise_series, write_radiograph
from qt_events import click_widget, grab_rgb_image, press_keys, select_option


def test_sample_is_analyzed_without_classification(window, qtbot):
    session = window.session
    click_widget(window.welcome.sample_button)
    qtbot.waitUntil(lambda: session.viewports.active_view_model is not None and not session.busy, timeout=120_000)
    view_model = session.viewports.active_view_model
    assert window.model_result_panel.summary.text() == "No prediction"
    assert window.model_result_panel.reason.text() == "A synthetic sample gets no prediction."
    assert next(iter(view_model.analysis.results)) == view_model.cursor.slice_index
    assert window.device_label.text() == "Networks run on the CPU"
    assert window.lung_panel.cells["right"][0].text().startswith("2,")
    assert np.ptp(grab_rgb_image(window.viewport_grid.panes["image"])[60:-60, 80:-80], axis=2).max() > 40


def test_color_key_makes_all_panes_grayscale(window, open_paths, ct_series_directory):
    open_paths(window, ct_series_directory, wait_for_analysis=True)
    panes = window.viewport_grid.panes
    assert np.ptp(grab_rgb_image(panes["image"])[60:-60, 80:-80], axis=2).max() > 40
    press_keys(window, "C")
    for pane_name in ("image", "body", "glcm", "dwt"):
        assert np.ptp(grab_rgb_image(panes[pane_name]), axis=2).max() < 25, pane_name


def test_unreadable_drop_is_reported_without_closing_series(window, open_paths, ct_series_directory, tmp_path):
    view_model = open_paths(window, ct_series_directory)
    filename = "&lt;x.dcm" if sys.platform == "win32" else "<b>x.dcm"
    (tmp_path / filename).touch()
    assert open_paths(window, tmp_path) is view_model
    assert window.notification_label.isVisible()
    assert window.notification_label.text().endswith(f"{filename}: it is empty.")
    click_widget(window.skipped_files_button)
    assert window.findChild(ListDialog).table.topLevelItem(0).text(0) == "It is empty"


def test_labels_survive_restart(create_window, open_paths, ct_series_directory):
    window = create_window()
    open_paths(window, ct_series_directory)
    press_keys(window, "F2", "Shift+F1")
    window.close()
    window = create_window()
    open_paths(window, ct_series_directory)
    assert window.label_panel.buttons[1].isChecked()
    assert window.label_panel.slice_label.text() == "This slice: covid"
    cases = DatasetConfig(use_user_labels=True).load_dataset().cases
    assert [(case.label, case.slice_index) for case in cases] == [("non-covid", None), ("covid", 20)]


def test_preferences_survive_restart(create_window, open_paths, tmp_path):
    window = create_window()
    open_paths(window, write_noise_series(tmp_path, 1))
    press_keys(window, "Ctrl+2")
    window.close()
    preferences = create_window().session.settings.preferences
    assert preferences.layout == "planes"
    assert preferences.recent == ((str(tmp_path),),)


def test_recent_menu_disables_history(create_window, open_paths, tmp_path):
    window = create_window()
    open_paths(window, write_noise_series(tmp_path, 1))
    window.menus.recent.aboutToShow.emit()
    window.menus.recent.actions()[-1].trigger()
    open_paths(window, tmp_path)
    assert create_window().session.settings.preferences.recent == ()


def test_format_1_migration_imports_settings_despite_unreadable_labels(create_window, user_data_directory):
    (user_data_directory / "settings.json").write_text(
        '{"format": 1, "layout": "reading", "presets": [{"name": "Liver", "width": 150, "level": 60}]}'
    )
    (user_data_directory / "labels.json").write_text('{"format": 99}')
    window = create_window()
    assert window.session.settings.preferences.layout == "reading"
    assert window.session.settings.preferences.presets[0].width == 150
    assert (user_data_directory / "labels-unreadable.json").read_text() == '{"format": 99}'
    assert window.notification_label.isVisible()


def test_image_type_override_is_retried_after_inference_process_crash(window, open_paths, tmp_path, phantom, qtbot):
    view_model = open_paths(
        window, write_radiograph(tmp_path / "a", phantom.get_windowed_slice(20)), wait_for_analysis=True
    )
    assert view_model.analysis.model.name == "xray"
    assert "No pair of lungs" in window.model_result_panel.reason.text()
    (process,) = (child for child in psutil.Process().children() if "spawn_main" in " ".join(child.cmdline()))
    process.suspend()
    select_option(window.model_result_panel.image_type, "CT")
    qtbot.wait(300)
    process.kill()
    qtbot.waitUntil(lambda: not window.session.busy, timeout=120_000)
    assert "stopped unexpectedly" in window.model_result_panel.reason.text()

    select_option(window.model_result_panel.image_type, "CT")
    qtbot.waitUntil(lambda: not window.session.busy, timeout=120_000)
    assert "stopped unexpectedly" not in window.model_result_panel.reason.text()
    assert view_model.analysis.model.name == "ct-covid"
    assert view_model.analysis.results[0].probabilities is not None


def test_screenshot_command_renders_window_without_importing_torch(ct_series_directory, tmp_path):
    script = "import sys; from ctviewer.cli.main import main; main(); print(*sys.modules)"
    output_path = tmp_path / "screenshot.png"
    arguments = [sys.executable, "-c", script, "screenshot", ct_series_directory, "--out", output_path]
    module_names = set(subprocess.check_output(arguments, text=True).split())
    assert "PySide6" in module_names
    assert not module_names & {"torch", "sklearn"}
    assert cv2.imread(str(output_path)).shape == (900, 1440, 3)


def test_dismiss_button_removes_persistent_warning(window):
    window.session.notifications.add_warning("The records were recovered.")
    assert window.notification_label.isVisible()
    click_widget(window.notification_label.parentWidget().findChild(QPushButton))
    assert not window.notification_label.isVisible()
