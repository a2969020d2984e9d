import pytest
from PySide6.QtTest import QTest

from ctviewer.imaging.phantom import create_phantom_radiograph

from factories import write_ct_series, write_noise_series, write_radiograph
from qt_events import LEFT_BUTTON, click_widget, grab_rgb_image, press_keys


def test_double_click_maximizes_pane(window, open_paths, tmp_path):
    open_paths(window, write_noise_series(tmp_path, 1))
    QTest.mouseDClick(window.viewport_grid.panes["glcm"], LEFT_BUTTON)
    assert [pane_name for pane_name, pane in window.viewport_grid.panes.items() if pane.isVisible()] == ["glcm"]


def test_double_click_does_not_maximize_empty_pane(window, open_paths, tmp_path):
    view_model = open_paths(
        window, write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), ViewPosition="LL")
    )
    press_keys(window, "Ctrl+2")
    QTest.mouseDClick(window.viewport_grid.panes["rows"], LEFT_BUTTON)
    press_keys(window, "Shift+F")
    assert window.viewport_grid.panes["image"].get_device_scale(view_model) == pytest.approx(1)
    assert window.viewport_grid.panes["image"].isVisible()


def test_reading_layout_shows_model_result_only_on_request(create_window, open_paths, ct_series_directory):
    window = create_window(layout="reading")
    open_paths(window, ct_series_directory)
    assert not window.model_result_panel.summary.isVisible()
    press_keys(window, "A")
    assert window.model_result_panel.summary.isVisible()


@pytest.fixture
def compare_window(window, open_paths, tmp_path, qtbot):
    """A window that compares a 2 mm series with a 4 mm prior, with another patient's study in the browser."""
    write_ct_series(tmp_path / "current", range(0, 40, 2), StudyDate="20240101")
    write_ct_series(tmp_path / "prior", range(500, 540, 4), StudyDate="20200101", StudyInstanceUID="1.7")
    write_ct_series(tmp_path / "other", range(4), PatientID="P2", PatientName="Two")
    open_paths(window, tmp_path)
    press_keys(window, "Ctrl+4")
    session = window.session
    qtbot.waitUntil(lambda: not (session.series_opener.loader.busy or session.follow_up.busy), timeout=120_000)
    return window


def test_compare_layout_pages_unregistered_prior_by_distance_while_linked(compare_window):
    viewports = compare_window.session.viewports

    def get_slice_indices():
        return [view_model.cursor.slice_index for view_model in viewports.view_models]

    assert "Not aligned" in compare_window.viewport_grid.registration_status_label.text()
    assert not viewports.is_linked
    press_keys(compare_window, "L", "Down", "Down", "Down", "Down")
    assert get_slice_indices() == [6, 3]
    press_keys(compare_window, "L", "Down")
    assert get_slice_indices() == [5, 3]


def test_compare_layout_marks_only_prior_with_badge(compare_window):
    def get_badge_color(pane_name):
        pane = compare_window.viewport_grid.panes[pane_name]
        return grab_rgb_image(pane)[30, pane.width() // 2 - 30].tolist()

    assert get_badge_color("other") == [240, 181, 77]
    assert get_badge_color("image") != [240, 181, 77]


def test_compare_layout_warns_about_different_patients(compare_window, qtbot):
    assert not compare_window.viewport_grid.patient_mismatch_label.isVisible()
    click_widget(compare_window.viewport_grid.panes["other"])
    press_keys(compare_window, "N")
    qtbot.waitUntil(compare_window.viewport_grid.patient_mismatch_label.isVisible, timeout=120_000)
