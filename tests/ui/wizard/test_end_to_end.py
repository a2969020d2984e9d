"""One scenario with real worker processes. Its steps share a test because each needs the model that it trains."""

import os

from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog, QMessageBox

from ctviewer.inference.models.repository import list_models
from ctviewer.services import worker_process
from ctviewer.ui.research.evaluation import EvaluationDialog
from ctviewer.ui.research.library import ModelLibraryDialog
from ctviewer.ui.research.runs import RunsDialog

from factories import write_synthetic_dataset
from qt_events import click_widget, drop_paths, grab_rgb_image, press_keys, select_option
from worker_requests import serve_until_first_epoch


def open_wizard(window):
    press_keys(window, "Ctrl+T")
    return window.tool_windows.wizard


def get_model_names():
    return [model.name for model in list_models()[0]]


def configure_training(wizard, dataset_directory, wait_until):
    drop_paths(wizard, dataset_directory / "normal", dataset_directory / "spot")
    page = wizard.method_page
    while wizard.current_page is not page:
        wait_until(wizard.next_button.isEnabled)
        click_widget(wizard.next_button)
    wait_until(lambda: "Training will take" in page.estimate_label.text())
    click_widget(page.advanced_box, QPoint(1, page.advanced_box.height() // 2))
    select_option(page.recipe_combo, "COV2Net")
    for name, text in {"size": "64", "epochs": "25", "batch": "8"}.items():
        edit = page.setting_edits[name]
        edit.selectAll()
        QTest.keyClicks(edit, text)
        QTest.keyClick(edit, Qt.Key.Key_Return)


def cancel_after_first_epoch(wizard, wait_until, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(worker_process, "_serve_requests", serve_until_first_epoch)
        click_widget(wizard.next_button)
        wait_until(lambda: wizard.train_page.history or not wizard.state.runner.is_running)
    assert len(wizard.train_page.history) == 1, wizard.state.error_message
    click_widget(wizard.train_page.cancel_button)
    assert not wizard.state.runner.is_running
    assert not os.path.exists(wizard.state.job.output_directory)


def resume_training(wizard, wait_until):
    click_widget(wizard.train_page.resume_button)
    wait_until(lambda: not wizard.state.runner.is_running)
    assert wizard.current_page is wizard.results_page, wizard.state.error_message


def check_report_tabs(tabs):
    assert tabs.metrics_table.topLevelItem(6).text(1).startswith("1.000")
    for tab_index in range(tabs.count()):
        click_widget(tabs.tabBar(), tabs.tabBar().tabRect(tab_index).center())
        assert tabs.currentIndex() == tab_index
        assert grab_rgb_image(tabs).std() > 5


def apply_threshold(wizard):
    tabs = wizard.results_page.report_tabs
    tabs.setCurrentIndex(1)
    click_widget(tabs.apply_button)
    assert wizard.state.trained_model.card.classification.operating_threshold > 0
    assert wizard.state.report.case_metrics.coverage == 1


def export_stored_run(window, output_directory, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(output_directory))
    window.menus.get_action("Results of earlier runs").trigger()
    dialog = window.findChild(RunsDialog)
    click_widget(dialog.report_view.export_button)
    assert len((output_directory / "results" / "cases.csv").read_text().splitlines()) == 61
    dialog.close()


def check_prediction(window, image_path, wait_until):
    viewports = window.session.viewports
    drop_paths(window, image_path)
    wait_until(lambda: viewports.active_view_model and not window.session.busy)
    assert window.model_result_panel.summary.text() == "Pattern like \u201cspot\u201d"
    assert viewports.active_view_model.layers.get_heatmap(0, "gradcam++").values.max() > 0.5


def recalibrate_model(library, dataset_directory, wait_until):
    table = library.model_table
    click_widget(table.viewport(), table.visualItemRect(table.topLevelItem(len(get_model_names()) - 1)).center())
    assert library.evaluate_button.isEnabled()
    click_widget(library.evaluate_button)
    dialog = library.findChild(EvaluationDialog)
    drop_paths(dialog, dataset_directory)
    wait_until(dialog.run_button.isEnabled)
    click_widget(dialog.run_button)
    wait_until(lambda: not dialog.runner.is_running)
    assert dialog.error_label.text() == ""
    click_widget(dialog.recalibrate_button)
    assert get_model_names()[-2:] == ["my-model", "my-model-refitted"]


def remove_recalibrated_model(library):
    click_widget(library.remove_button)
    click_widget(library.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes))
    assert get_model_names()[-1] == "my-model"


def test_wizard_trains_usable_model_across_restart(create_window, tmp_path, wait_until, monkeypatch):
    dataset_directory = write_synthetic_dataset(tmp_path / "dataset")
    window = create_window()
    wizard = open_wizard(window)
    configure_training(wizard, dataset_directory, wait_until)
    cancel_after_first_epoch(wizard, wait_until, monkeypatch)
    window.close()

    window = create_window()
    wizard = open_wizard(window)
    resume_training(wizard, wait_until)
    check_report_tabs(wizard.results_page.report_tabs)
    apply_threshold(wizard)
    export_stored_run(window, tmp_path, monkeypatch)
    click_widget(wizard.next_button)
    check_prediction(window, next(dataset_directory.glob("spot/*/0.png")), wait_until)

    press_keys(window, "Ctrl+L")
    library = window.findChild(ModelLibraryDialog)
    recalibrate_model(library, write_synthetic_dataset(tmp_path / "new", seed=1), wait_until)
    remove_recalibrated_model(library)
