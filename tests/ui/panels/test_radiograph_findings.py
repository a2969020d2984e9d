import csv
import re
import shutil
import subprocess

import highdicom as hd
import pydicom
import pytest
from finding_factories import copy_findings_model
from PySide6.QtWidgets import QLabel

from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.storage import get_user_data_directory
from ctviewer.ui.dialogs.model_performance import ModelPerformanceDialog
from ctviewer.workspace.viewer.reader_work import get_proposed_calipers, get_user_calipers

from factories import run_cli_json, write_radiograph
from qt_events import click_widget, drag_mouse, drop_paths, grab_rgb_image, map_to_widget, press_keys


@pytest.fixture
def model_name():
    """A copy of the default model that reports every finding, with thresholds that force each one's status."""
    present, borderline, absent = (1e-12, 1e-12), (1, 1e-12), (1, 1)
    thresholds = {"effusion": present, "nodule-or-mass": present, "pneumothorax": borderline, "atelectasis": borderline}
    return copy_findings_model(get_user_data_directory() / "models" / "biased", thresholds, absent).name


@pytest.fixture
def radiograph_path(tmp_path):
    sop_class = pydicom.uid.ComputedRadiographyImageStorage
    return write_radiograph(
        tmp_path / "in" / "1.dcm", create_phantom_radiograph(), ViewPosition="AP", SOPClassUID=sop_class
    )


@pytest.fixture
def window(create_window, open_paths, radiograph_path, model_name):
    window = create_window(models={"xray": model_name})
    open_paths(window, radiograph_path, wait_for_analysis=True)
    return window


def list_visible_rows(panel):
    rows = sorted((row for row in panel.rows.values() if row.isVisible()), key=lambda row: row.y())
    return [(row.title.text(), row.status.text()) for row in rows]


def test_panel_lists_flagged_findings_by_urgency_above_the_collapsed_rest(window, qtbot):
    panel = window.model_result_panel.findings
    expected_rows = [
        ("Nodule or mass", "detected"),
        ("Effusion", "detected"),
        ("Pneumothorax", "borderline"),
        ("Atelectasis", "borderline"),
    ]
    qtbot.waitUntil(lambda: list_visible_rows(panel) == expected_rows)
    assert "zone" in panel.rows["effusion"].location.text()
    assert "No lung opacity" not in window.model_result_panel.summary.text()
    click_widget(panel.undetected_toggle)
    expected_rows += [(title, "not detected") for title in ("Oedema", "Consolidation", "Cardiomegaly")]
    qtbot.waitUntil(lambda: list_visible_rows(panel) == expected_rows)


def test_marks_hide_with_the_models_other_output(window):
    def count_mark_pixels():
        image = grab_rgb_image(window.viewport_grid.panes["body"]).astype(int)
        return (abs(image - TERMINOLOGY.findings["nodule-or-mass"].mark_style.color).max(2) < 30).sum()

    assert count_mark_pixels() > 10
    press_keys(window, "A")
    assert count_mark_pixels() == 0


def test_click_on_a_finding_toggles_its_heat_map(window):
    view_model = window.session.viewports.active_view_model
    lines = window.model_result_panel.findings.rows
    before = grab_rgb_image(window.viewport_grid.panes["image"])
    click_widget(lines["atelectasis"])
    assert view_model.layers.heatmap_class == "atelectasis"
    assert lines["atelectasis"].isChecked()
    assert window.viewport_grid.panes["image"].builder._scene.bar.title == "Atelectasis"
    assert (grab_rgb_image(window.viewport_grid.panes["image"]) != before).any()
    click_widget(lines["atelectasis"])
    assert view_model.layers.heatmap_class in view_model.analysis.model.card.classification.classes


def test_performance_dialog_has_the_details_that_the_panel_omits(window):
    assert window.model_result_panel.error_rate.text().count(". ") == 0
    click_widget(window.model_result_panel.performance_link)
    texts = [text_label.text() for text_label in window.findChild(ModelPerformanceDialog).findChildren(QLabel)]
    assert "Effusion" in texts
    assert any("Tuberculosis" in text for text in texts)


def test_moved_calipers_replace_those_of_the_model_until_deleted(create_window, open_paths, radiograph_path):
    window = create_window()
    view_model = open_paths(window, radiograph_path, wait_for_analysis=True)
    pane = window.viewport_grid.panes["image"]
    panel = window.model_result_panel.findings
    proposed = get_proposed_calipers(view_model)
    assert (
        panel.ratio.text() == f"Cardiothoracic ratio {proposed.ratio:.2f}"
        and "AP radiograph" in panel.ratio_note.text()
    )
    (_, (x, y)), ((left, _), (right, _)) = proposed.polylines
    click_widget(pane, map_to_widget(pane, x, y))
    assert view_model.annotations.items == ()
    drag_mouse(pane, map_to_widget(pane, x, y), map_to_widget(pane, x + 0.1 * (right - left), y + 20))
    assert (
        get_user_calipers(view_model).ratio == pytest.approx(proposed.ratio + 0.1, abs=0.01)
        and "(yours)" in panel.ratio.text()
    )
    moved = get_user_calipers(view_model)
    window.close()

    window = create_window()
    view_model = open_paths(window, radiograph_path, wait_for_analysis=True)
    pane = window.viewport_grid.panes["image"]
    assert get_user_calipers(view_model) == moved and get_proposed_calipers(view_model) is None
    click_widget(pane, map_to_widget(pane, *moved.points[0]))
    press_keys(window, "Del")
    assert (
        get_proposed_calipers(view_model).points == proposed.points
        and "(yours)" not in window.model_result_panel.findings.ratio.text()
    )


def test_worklist_shows_the_findings(create_window, qtbot, radiograph_path, model_name):
    window = create_window(models={"xray": model_name})
    press_keys(window, "W")
    drop_paths(window.tool_windows.worklist, radiograph_path.parent)
    qtbot.waitUntil(lambda: not window.session.worklist.running, timeout=120_000)
    table = window.tool_windows.worklist.table
    columns = {table.headerItem().text(index): index for index in range(table.columnCount())}
    row = table.topLevelItem(0)
    assert row.font(columns["Effusion"]).bold() and not row.font(columns["Cardiomegaly"]).bold()
    listed_pattern = r"Nodule or mass \d+, Effusion \d+, Pneumothorax 4\d\?, Atelectasis 4\d\?"
    assert re.fullmatch(listed_pattern, row.text(columns["Findings and scores"]))
    assert int(row.text(columns["Effusion"])) >= 50
    assert 0.25 < float(row.text(columns["CTR"])) < 0.85


@pytest.fixture
def prediction(radiograph_path, model_name, tmp_path, capsys):
    (result,) = run_cli_json(capsys, "predict", radiograph_path, "--model", model_name, "--csv", tmp_path / "a.csv")[
        "results"
    ]
    return result


def export_file(capsys, path, model_name, export_format):
    arguments = ("--model", model_name, "--what", export_format, "--out", path.parent.parent)
    return run_cli_json(capsys, "export", path, *arguments)["written"][0]["path"]


def test_json_and_csv_have_the_same_findings(prediction, tmp_path):
    effusion = prediction["findings"]["effusion"]
    assert prediction["verdict"] != "normal"
    assert effusion["call"] == "present"
    assert effusion["side"]
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (row["effusion_call"], row["cardiomegaly_call"]) == ("present", "absent")
    assert float(row["effusion"]) == effusion["probability"]
    assert float(row["effusion_score"]) == effusion["score"]
    assert float(row["cardiothoracic_ratio"]) == prediction["measures"]["cardiothoracic_ratio"]


def test_structured_report_has_the_findings(prediction, radiograph_path, model_name, capsys):
    document = hd.sr.srread(export_file(capsys, radiograph_path, model_name, "sr"))
    groups = {group.tracking_identifier: group for group in document.content.get_image_measurement_groups()}
    for title, status in {"Effusion": "Present", "Cardiomegaly": "Absent"}.items():
        evaluations = groups[f"Model finding: {title}"].get_qualitative_evaluations()
        assert {evaluation.name.meaning: evaluation.value.meaning for evaluation in evaluations} == {title: status}
    expected_ratio = prediction["measures"]["cardiothoracic_ratio"]
    assert groups["Cardiothoracic ratio"].get_measurements()[0].value == pytest.approx(expected_ratio, abs=0.01)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_pdf_has_the_findings(prediction, radiograph_path, model_name, capsys, qapp):
    pdf_path = export_file(capsys, radiograph_path, model_name, "pdf")
    text = " ".join(subprocess.check_output(["pdftotext", "-layout", pdf_path, "-"], text=True).split())
    assert f"Effusion DETECTED score {int(100 * prediction['findings']['effusion']['score'])}" in text
    assert "Not detected oedema, consolidation, cardiomegaly" in text
    assert f"Cardiothoracic ratio {prediction['measures']['cardiothoracic_ratio']:.2f}" in text
    assert "AP radiograph" in text
    assert "never excluded: nodule or mass, pneumothorax" in text
