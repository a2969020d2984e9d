import cv2
import pytest

from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.training.active_learning import ReviewSuggestion
from ctviewer.training.evaluation.report import CaseReference
from ctviewer.ui.research.review import ReviewDialog

from qt_events import click_widget, drop_paths, press_keys, select_option


@pytest.fixture
def dialog(window):
    window.menus.get_action("Review next").trigger()
    dialog = window.findChild(ReviewDialog)
    yield dialog
    dialog.close()


def test_review_opens_case_with_selected_model(window, dialog, tmp_path, wait_until):
    session = window.session
    cv2.imwrite(str(tmp_path / "radiograph.png"), create_phantom_radiograph())
    session.settings.change(label_names=("custom",))
    drop_paths(dialog, tmp_path)
    wait_until(dialog.run_button.isEnabled)
    select_option(dialog.model_combo, "Model: idconvnet-xray")
    click_widget(dialog.run_button)
    wait_until(lambda: not dialog.runner.is_running)
    assert dialog.error_label.text() == ""
    click_widget(dialog.open_next_button)
    wait_until(lambda: session.viewports.active_view_model and not session.busy)
    assert session.viewports.active_view_model.analysis.model.name == "idconvnet-xray"
    assert session.label_controller.label_names == ("covid", "normal", "pneumonia")
    assert not dialog.isVisible()
    assert dialog.back_button.isVisible()
    assert not dialog.next_case_button.isEnabled()
    press_keys(window, "F2")
    assert session.label_controller.get_label(False) == "normal"
    click_widget(dialog.back_button)
    assert dialog.isVisible()
    assert not dialog.back_button.isVisible()


def test_review_ignores_selection_beyond_listed_cases(window, dialog):
    dialog.runner.finished.emit([ReviewSuggestion(CaseReference("image.png"), "", "normal", 0.5)])
    dialog.table.set_rows([["first"], ["second"]])
    item = dialog.table.topLevelItem(1)
    dialog.table.setCurrentItem(item)
    dialog.table.itemActivated.emit(item, 0)
    window.session.viewports.series_changed.emit()
    assert dialog.isVisible()
    assert dialog.case_label.text() == ""
