from ctviewer.imaging.phantom import create_phantom_radiograph

from factories import write_radiograph
from qt_events import drop_paths, press_keys


def get_result_cells(table, patient_name):
    """Return the non-empty texts and tooltips from the Agreement column onward, in the row of `patient_name`."""
    titles = [table.headerItem().text(index) for index in range(table.columnCount())]
    rows = [table.topLevelItem(index) for index in range(table.topLevelItemCount())]
    (row,) = (row for row in rows if row.text(titles.index("Patient")) == patient_name)
    column_indices = range(titles.index("Agreement"), len(titles))
    return [text for index in column_indices for text in (row.text(index), row.toolTip(index)) if text]


def test_worklist_hides_result_of_open_study_while_model_is_hidden(create_window, open_paths, qtbot, tmp_path):
    open_path = write_radiograph(
        tmp_path / "open.dcm", create_phantom_radiograph(), StudyInstanceUID="1.1", PatientName="Open"
    )
    write_radiograph(
        tmp_path / "other.dcm", create_phantom_radiograph() // 2, StudyInstanceUID="1.2", PatientName="Other"
    )
    window = create_window(layout="reading")
    press_keys(window, "W")
    drop_paths(window.tool_windows.worklist, tmp_path)
    qtbot.waitUntil(lambda: not window.session.worklist.running, timeout=300_000)
    table = window.tool_windows.worklist.table
    open_cells = get_result_cells(table, "Open")
    other_cells = get_result_cells(table, "Other")
    assert any("%" in text for text in open_cells)

    open_paths(window, open_path)
    assert get_result_cells(table, "Open") == ["(hidden)"]
    assert get_result_cells(table, "Other") == other_cells
    press_keys(window, "A")
    assert get_result_cells(table, "Open") == open_cells
    press_keys(window, "A")
    assert get_result_cells(table, "Open") == ["(hidden)"]
    press_keys(window, "Ctrl+W")
    assert get_result_cells(table, "Open") == open_cells
