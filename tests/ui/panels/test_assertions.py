"""The reader's Present and Absent buttons."""

import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QLabel, QPushButton

from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.reporting.assertions import Assertion
from ctviewer.ui.widgets import ValueComboBox

from factories import write_radiograph
from qt_events import click_widget, scroll_wheel, select_option
from study_factories import list_findings


def show_effusion(window, status):
    """Replace the active series' result with one in which an effusion has `status`, in the right lower zone."""
    location = () if status == "absent" else ("right", "lower")
    findings = {
        "effusion": FindingPrediction("Effusion", 0.5, status, *location),
        "consolidation": FindingPrediction("Consolidation", 0.01, "absent"),
    }
    window.session.viewports.active_view_model.analysis.set_result(SeriesResult(findings=findings))
    window.session.analyses.progressed.emit()
    panel = window.model_result_panel.findings
    if panel.rows["consolidation"].isHidden():
        click_widget(panel.undetected_toggle)
    return panel.rows


@pytest.fixture
def view_model(window, open_paths, tmp_path):
    """A radiograph that the model declines from its header, so that no network runs."""
    return open_paths(
        window,
        write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), BodyPartExamined="HAND"),
        wait_for_analysis=True,
    )


@pytest.mark.parametrize("predicted_status", ["present", "unsure", "absent"])
def test_absent_button_reports_absence_whatever_the_model_predicts(window, view_model, predicted_status):
    click_widget(show_effusion(window, predicted_status)["effusion"].status_buttons["absent"])
    assert list_findings(view_model) == ["No effusion."]


@pytest.mark.parametrize(
    ("predicted_status", "expected_text"),
    [("present", "Effusion (right lower zone)."), ("unsure", "Effusion (right lower zone)."), ("absent", "Effusion.")],
)
def test_present_button_takes_only_a_displayed_location(window, view_model, predicted_status, expected_text):
    click_widget(show_effusion(window, predicted_status)["effusion"].status_buttons["present"])
    assert list_findings(view_model) == [expected_text]


def test_assertion_does_not_follow_a_later_prediction(window, view_model):
    click_widget(show_effusion(window, "present")["effusion"].status_buttons["absent"])
    assert show_effusion(window, "absent")["effusion"].status_buttons["absent"].isChecked()
    assert list_findings(view_model) == ["No effusion."]


def test_second_click_withdraws_the_assertion(window, view_model):
    status_button = show_effusion(window, "present")["effusion"].status_buttons["present"]
    click_widget(status_button)
    click_widget(status_button)
    assert (list_findings(view_model), window.assertions_panel.isVisible()) == ([], False)


def test_buttons_stay_in_position_when_an_assertion_is_added(window, view_model, qtbot):
    status_button = show_effusion(window, "present")["consolidation"].status_buttons["present"]
    qtbot.wait(30)
    position = status_button.mapTo(window, QPoint())
    click_widget(status_button)
    qtbot.wait(30)
    assert window.assertions_panel.isVisible()
    assert status_button.mapTo(window, QPoint()) == position


def test_location_of_an_assertion_can_be_edited(window, view_model):
    click_widget(show_effusion(window, "present")["effusion"].status_buttons["present"])
    select_option(window.assertions_panel.rows.content.findChildren(ValueComboBox)[0], "Left")
    select_option(window.assertions_panel.rows.content.findChildren(ValueComboBox)[1], "No zone")
    assert list_findings(view_model) == ["Effusion (left lung)."]


def test_scrolling_over_a_location_does_not_change_it(window, view_model):
    click_widget(show_effusion(window, "present")["effusion"].status_buttons["present"])
    scroll_wheel(window.assertions_panel.rows.content.findChildren(ValueComboBox)[0], 1)
    assert list_findings(view_model) == ["Effusion (right lower zone)."]


def test_unconfirmed_assertion_is_reported_only_once_confirmed(window, view_model):
    view_model.report.put_assertion(Assertion("oedema", "Oedema", "unconfirmed", note="You rejected it."))
    content = window.assertions_panel.rows.content
    assert "Oedema: present or absent?" in [text_label.text() for text_label in content.findChildren(QLabel)]
    assert list_findings(view_model) == []
    click_widget(next(button for button in content.findChildren(QPushButton) if button.text() == "Absent"))
    assert list_findings(view_model) == ["No oedema."]
