import numpy as np
import pytest

from factories import write_dicom
from qt_events import click_widget, map_to_widget, press_keys

THIN_LEVELS_MM = range(41)
THICK_LEVELS_MM = range(40, -1, -5)


def write_series(directory, series_number, levels_mm, spacing_mm=1, origin_mm=0, **attributes):
    """Write a 32 x 32 axial series with one slice at each of `levels_mm`. No model runs on it."""
    generator = np.random.default_rng(series_number)
    defaults = {
        "SeriesInstanceUID": f"1.2.3.{series_number}",
        "SeriesNumber": series_number,
        "FrameOfReferenceUID": "1.2.9",
        "BodyPartExamined": "HEAD",
        "PixelSpacing": [spacing_mm, spacing_mm],
    }
    for index, level_mm in enumerate(levels_mm):
        pixels = generator.integers(-1000, 1000, (32, 32), np.int16)
        slice_attributes = {"InstanceNumber": index + 1, "ImagePositionPatient": [origin_mm, origin_mm, level_mm]}
        write_dicom(
            directory / str(series_number) / f"{index}.dcm", pixels, **(defaults | slice_attributes | attributes)
        )


def get_level_mm(view_model):
    return view_model.series.header.geometry.positions_mm[view_model.cursor.slice_index, 2]


@pytest.fixture
def select_series(window, qtbot):
    """A function that clicks the thumbnail of `series_number`, and returns the loaded view model."""

    def click_thumbnail(series_number):
        browser = window.browser
        items = {source.header.metadata.series_number: item for source, item in browser.items.items()}
        click_widget(browser.viewport(), browser.visualItemRect(items[str(series_number)]).center())
        qtbot.waitUntil(lambda: not window.session.series_opener.loader.busy, timeout=120_000)
        view_model = window.session.viewports.active_view_model
        assert view_model.series.header.metadata.series_number == str(series_number)
        return view_model

    return click_thumbnail


def test_switching_series_overrides_stored_slice_but_not_stored_window(window, open_paths, select_series, tmp_path):
    write_series(tmp_path, 1, THIN_LEVELS_MM)
    write_series(tmp_path, 2, THICK_LEVELS_MM)
    open_paths(window, tmp_path)
    select_series(2)
    press_keys(window, "End", "3")
    select_series(1).cursor.set_slice_index(29)
    thick = select_series(2)
    assert get_level_mm(thick) == 30
    assert thick.display.window.name == "Bone"


def test_switching_series_keeps_crosshair_in_patient_coordinates(window, open_paths, select_series, tmp_path):
    write_series(tmp_path, 1, THIN_LEVELS_MM)
    write_series(tmp_path, 2, THICK_LEVELS_MM, spacing_mm=2, origin_mm=-10)
    open_paths(window, tmp_path)
    select_series(1)
    press_keys(window, "Ctrl+2", "Home")
    pane = window.viewport_grid.panes["image"]
    click_widget(pane, map_to_widget(pane, 24.5, 6.5))
    assert select_series(2).cursor.position == [8, 8, 17]


def test_switching_series_and_back_does_not_drift(window, open_paths, select_series, tmp_path):
    write_series(tmp_path, 1, THIN_LEVELS_MM)
    write_series(tmp_path, 2, range(0, 21, 5))
    open_paths(window, tmp_path)
    select_series(1).cursor.set_slice_index(33)
    assert get_level_mm(select_series(2)) == 20
    assert get_level_mm(select_series(1)) == 33


def test_switching_series_keeps_level_across_single_image(window, open_paths, select_series, tmp_path):
    write_series(tmp_path, 1, THIN_LEVELS_MM)
    write_series(tmp_path, 2, [0])
    write_series(tmp_path, 3, THICK_LEVELS_MM)
    open_paths(window, tmp_path)
    select_series(1).cursor.set_slice_index(6)
    select_series(2)
    assert get_level_mm(select_series(3)) == 5


@pytest.mark.parametrize("attributes", [{"FrameOfReferenceUID": "1.2.10"}, {"StudyInstanceUID": "1.2.4"}])
def test_switching_to_unrelated_series_restores_stored_slice(window, open_paths, select_series, tmp_path, attributes):
    write_series(tmp_path, 1, THIN_LEVELS_MM)
    write_series(tmp_path, 2, THICK_LEVELS_MM, **attributes)
    open_paths(window, tmp_path)
    select_series(2)
    press_keys(window, "Home")
    select_series(1).cursor.set_slice_index(6)
    assert get_level_mm(select_series(2)) == 40
