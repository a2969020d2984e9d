import csv
import json

import psutil
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from ctviewer.inference.results.summary import NoduleSummary, ResultSummary
from ctviewer.records.worklist import WorklistEntry
from ctviewer.ui.dialogs import worklist

from factories import create_constant_image, write_radiograph
from qt_events import LEFT_BUTTON, click_widget, drop_paths


def get_column_texts(table, title):
    titles = [table.headerItem().text(column) for column in range(table.columnCount())]
    return [table.topLevelItem(index).text(titles.index(title)) for index in range(table.topLevelItemCount())]


def sort_by_study_time(table):
    table.sortByColumn(0, Qt.SortOrder.AscendingOrder)


@pytest.fixture(scope="module")
def stored_records():
    """Holds the content of `records.sqlite` after the first analysis of the studies, for the later tests."""
    return {}


@pytest.fixture
def panel(create_window, open_worklist, studies_directory, stored_records, user_data_directory):
    """The worklist panel of a restarted window, after an earlier window has analyzed the studies."""
    if stored_records:
        (user_data_directory / "records.sqlite").write_bytes(stored_records["content"])
    else:
        first_window = create_window()
        table = open_worklist(first_window, studies_directory).table
        sort_by_study_time(table)
        stored_records["results"] = get_column_texts(table, "Result")
        stored_records["patients"] = get_column_texts(table, "Patient")
        first_window.close()
        stored_records["content"] = (user_data_directory / "records.sqlite").read_bytes()
    panel = open_worklist(create_window())
    sort_by_study_time(panel.table)
    return panel


def test_worklist_orders_studies_by_time(panel, stored_records):
    expected = ["Early", "Side", "Scan", "=Late", "1.dcm"]
    assert stored_records["patients"] == expected
    assert get_column_texts(panel.table, "Patient") == expected


def test_worklist_lists_most_urgent_and_largest_nodule_first(window, open_worklist):
    rows = [(0, []), (50, None), (80, [6.2, 4]), (80, [5, 24.6]), (90, None)]
    model = window.session.worklist
    panel = open_worklist(window)
    for index, (urgency, sizes_mm) in enumerate(rows):
        nodules = None if sizes_mm is None else tuple(NoduleSummary((0, 0, 0), 0.9, size) for size in sizes_mm)
        summary = ResultSummary(str(index), "analysed", summary="Result", urgency=urgency, nodules=nodules)
        model.entries[str(index)] = WorklistEntry(str(index), summary, (), ("", "", ""))
    model.changed.emit(list(model.entries))
    assert get_column_texts(panel.table, "Patient") == ["4", "3", "2", "1", "0"]
    assert get_column_texts(panel.table, "Largest nodule") == ["", "25 mm", "6 mm", "", "none"]


def test_worklist_shows_why_study_is_not_analyzed(panel):
    results = get_column_texts(panel.table, "Result")
    assert (results[1], results[4]) == ("Not analysed: declined", "Not analysed: failed")
    assert get_column_texts(panel.table, "Note")[1] == "This is a lateral radiograph."


def test_worklist_has_score_column_for_ct_class(panel):
    assert get_column_texts(panel.table, "COVID-like pattern")[2]


def test_worklist_sorts_highest_score_first(panel):
    header = panel.table.header()
    column = next(index for index in range(header.count()) if panel.table.headerItem().text(index) == "Lung opacity")
    panel.table.horizontalScrollBar().setValue(header.sectionPosition(column))
    click_widget(header.viewport(), QPoint(header.sectionViewportPosition(column) + 30, 8))
    scores = get_column_texts(panel.table, "Lung opacity")
    assert int(scores[0][:-1]) >= int(scores[1][:-1])
    assert scores[2:] == [""] * 3


def test_worklist_exports_csv_with_escaped_formula(panel, tmp_path, monkeypatch):
    monkeypatch.setattr(worklist, "ask_output_path", lambda *_: tmp_path / "list.csv")
    click_widget(panel.export_button)
    rows = list(csv.DictReader((tmp_path / "list.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 5
    assert any(row["patient"].startswith("'") for row in rows)


def test_worklist_restores_results_after_restart(panel, stored_records):
    assert get_column_texts(panel.table, "Result") == stored_records["results"]
    assert not panel.window().session.worklist.running


def test_worklist_opens_study_on_double_click(qtbot, panel):
    viewports = panel.window().session.viewports
    position = panel.table.visualItemRect(panel.table.topLevelItem(2)).center()
    click_widget(panel.table.viewport(), position)
    QTest.mouseDClick(panel.table.viewport(), LEFT_BUTTON, pos=position)
    qtbot.waitUntil(lambda: bool(viewports.active_view_model and viewports.active_view_model.is_loaded), timeout=60_000)
    assert viewports.active_view_model.series.header.metadata.patient_name == "Scan"


def test_worklist_skips_analyzed_studies_when_added_again(qtbot, panel, studies_directory, stored_records):
    model = panel.window().session.worklist
    descriptions = []
    model.progressed.connect(lambda description, _fraction: descriptions.append(description))
    drop_paths(panel, studies_directory)
    qtbot.waitUntil(lambda: not model.running, timeout=120_000)
    assert get_column_texts(panel.table, "Result") == stored_records["results"]
    assert "Finding studies" in descriptions
    assert not any("Analysing" in description for description in descriptions)


@pytest.fixture
def cancelled_panel(qtbot, window, open_worklist, studies_directory):
    """The worklist panel, cancelled as soon as it has listed the studies."""
    panel = open_worklist(window)
    drop_paths(panel, studies_directory)
    qtbot.waitUntil(lambda: bool(window.session.worklist.entries), timeout=60_000)
    click_widget(panel.run_button)
    return panel


def test_worklist_cancel_leaves_studies_waiting(window, cancelled_panel):
    assert not window.session.worklist.running
    assert get_column_texts(cancelled_panel.table, "Result").count("Waiting") == 4


def test_worklist_process_crash_fails_only_one_study(qtbot, window, cancelled_panel):
    model = window.session.worklist
    existing_processes = set(psutil.Process().children())
    click_widget(cancelled_panel.run_button)
    qtbot.waitUntil(lambda: bool(set(psutil.Process().children()) - existing_processes), timeout=60_000)
    (worker_process,) = set(psutil.Process().children()) - existing_processes
    worker_process.kill()
    qtbot.waitUntil(lambda: not model.running, timeout=120_000)
    sort_by_study_time(cancelled_panel.table)
    assert "stopped unexpectedly" in get_column_texts(cancelled_panel.table, "Note")[0]
    assert [entry.summary.state for entry in model.entries.values()].count("analysed") == 2


def test_worklist_opens_on_drop_of_many_studies(qtbot, window, tmp_path):
    for index in range(20):
        write_radiograph(
            tmp_path / f"{index}.dcm", create_constant_image(index), StudyInstanceUID=f"1.{index}", ViewPosition="LL"
        )
    drop_paths(window, tmp_path)
    qtbot.waitUntil(
        lambda: window.tool_windows.worklist is not None and bool(window.tool_windows.worklist.rows), timeout=60_000
    )
    assert len(window.tool_windows.worklist.rows) == 20


@pytest.fixture
def migrated_entries(create_window, user_data_directory):
    """The entries after the migration of one worklist file of format 1 and one of an unknown format."""
    outcome = {"source": "/a", "state": "analysed", "patient": "A B", "findings": {"Lung opacity": 0.5}}
    row = {"key": "a", "outcome": outcome, "paths": ["/a"], "series": "s", "basis": "b", "format": 1}
    (user_data_directory / "worklist").mkdir()
    (user_data_directory / "worklist" / "a.json").write_text(json.dumps(row))
    (user_data_directory / "worklist" / "b.json").write_text(json.dumps(row | {"format": 2}))
    return create_window().session.worklist.entries


def test_worklist_opens_entry_of_format_1(migrated_entries):
    assert list(migrated_entries) == ["a"]
    assert migrated_entries["a"].summary.abnormal_probabilities == {"Lung opacity": 0.5}


def test_worklist_preserves_file_of_unknown_format(migrated_entries, user_data_directory):
    assert json.loads((user_data_directory / "worklist-b-unreadable.json").read_text())["format"] == 2
