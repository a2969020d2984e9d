import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ctviewer.imaging.windows import Window
from ctviewer.records.database import Database, DatabaseError
from ctviewer.services.worker_process import WorkerProcess
from ctviewer.workspace.settings.preferences import Preset

from factories import save_series, write_noise_series

CRASH_SCRIPT = """
import os, sys
from headless import HeadlessSession
from ctviewer.imaging.windows import Window
app = HeadlessSession()
view_model = app.open_paths(sys.argv[1])
view_model.cursor.set_slice_index(1)
view_model.display.set_window(Window(123, 45))
app.flush_events()
app.add_ruler()
view_model.report.set_impression("Seen")
os._exit(9)
"""


def test_crash_loses_no_change(create_session, tmp_path):
    scan = write_noise_series(tmp_path, 1)
    assert subprocess.run([sys.executable, "-c", CRASH_SCRIPT, scan], cwd=Path(__file__).parents[1]).returncode == 9
    view_model = create_session().open_paths(scan)
    assert (view_model.cursor.slice_index, view_model.display.window, view_model.report.value.impression) == (
        1,
        Window(123, 45),
        "Seen",
    )
    assert [(item.position, item.points) for item in view_model.annotations.items] == [(1, ((0.5, 1), (2.5, 1)))]


def test_cached_result_is_restored_without_inference(create_session, tmp_path, phantom, monkeypatch):
    original = create_session().open_paths(save_series(tmp_path, phantom), wait_for_analysis=True)
    monkeypatch.setattr(WorkerProcess, "call", lambda *_: pytest.fail("the network was run again"))
    restored = create_session().open_paths(tmp_path, wait_for_analysis=True)
    for name in ("classifications", "findings", "included_slice_indices", "coverage"):
        assert getattr(restored.analysis.result, name) == getattr(original.analysis.result, name)
    assert restored.analysis.result.probabilities
    assert np.array_equal(
        restored.layers.get_heatmap(0, "gradcam++").values, original.layers.get_heatmap(0, "gradcam++").values
    )
    assert (
        restored.layers.lung_measurements.densities["left"].volume_ml
        == original.layers.lung_measurements.densities["left"].volume_ml
    )
    assert np.array_equal(restored.layers.get_lung_labels().values, original.layers.get_lung_labels().values)


@pytest.fixture
def two_windows(create_session, tmp_path):
    """Two sessions on one series, each of which has added an impression and a ruler."""
    apps = [create_session(), create_session()]
    view_models = [app.open_paths(write_noise_series(tmp_path, 1)) for app in apps]
    for app, view_model, impression in zip(apps, view_models, ("Mine", "Yours"), strict=True):
        view_model.report.set_impression(impression)
        app.add_ruler(len(impression))
    apps[0].flush_events()
    return view_models


def test_two_windows_keep_the_work_of_both(two_windows):
    assert (len(two_windows[0].annotations.items), two_windows[0].report.value.impression) == (2, "Mine\nYours")


def test_undo_removes_only_the_annotation_of_its_window(two_windows, create_session, tmp_path):
    two_windows[1].report.undo()
    assert [item.points[1][0] for item in create_session().open_paths(tmp_path).annotations.items] == [4.5]


def test_closing_an_idle_window_reverts_no_setting(create_session, tmp_path):
    busy = create_session()
    busy.open_paths(write_noise_series(tmp_path, 1))
    idle = create_session()
    busy.session.settings.set_preset("Liver", Preset("Liver", 150, 60))
    busy.session.settings.change(recent=())
    idle.session.settings.set_preset("Brain", Preset("Brain", 80, 40))
    idle.session.settings.change(window_geometry=b"x")
    idle.session.close()
    busy.flush_events()
    for preferences in (busy.session.settings.preferences, create_session().session.settings.preferences):
        assert ([preset.name for preset in preferences.presets], preferences.recent) == (["Liver", "Brain"], ())


def test_failed_save_is_retried(create_session, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise DatabaseError("The disk is full.")

    app = create_session()
    app.open_paths(write_noise_series(tmp_path / "a", 1))
    with monkeypatch.context() as patch:
        patch.setattr(app.session.records.reports, "save_changes", raise_disk_full)
        app.add_ruler()
        assert app.session.notifications.text == "The disk is full."
        app.open_paths(write_noise_series(tmp_path / "b", 2))
        assert app.session.autosave.has_unsaved_work
    app.flush_events()
    assert (
        not app.session.autosave.has_unsaved_work
        and len(create_session().open_paths(tmp_path / "a").annotations.items) == 1
    )


def test_viewing_stores_nothing_without_recent_files(create_session, tmp_path, user_data_directory):
    app = create_session()
    app.session.settings.change(store_history=False)
    app.open_paths(
        write_noise_series(tmp_path, 1, PatientName="Glimpsed"), wait_for_analysis=True
    ).cursor.set_slice_index(1)
    app.session.close()
    assert not any(
        text in (user_data_directory / "records.sqlite").read_bytes() for text in (b"Glimpsed", bytes(tmp_path))
    )


@pytest.fixture
def read_only_app(create_session, user_data_directory, monkeypatch):
    """A session whose user directory has damaged settings and cannot be written to."""

    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    (user_data_directory / "settings.json").write_text("{")
    with monkeypatch.context() as patch:  # Modes do not stop root, as whom the tests may run.
        patch.setattr(os, "open", raise_permission_error)
        return create_session()


def test_read_only_directory_is_reported_at_launch(read_only_app):
    assert "Nothing can be saved" in read_only_app.session.notifications.text
    assert "settings.json is damaged" in read_only_app.session.notifications.text


def test_read_only_directory_reports_an_unsaved_label(read_only_app, tmp_path):
    read_only_app.open_paths(write_noise_series(tmp_path, 1))
    read_only_app.session.label_controller.toggle_label(0, False)
    assert read_only_app.session.notifications.text.startswith("The label was not saved")


def test_read_only_directory_leaves_work_unsaved(read_only_app, user_data_directory, tmp_path):
    read_only_app.open_paths(write_noise_series(tmp_path, 1))
    read_only_app.add_ruler()
    assert read_only_app.session.autosave.has_unsaved_work
    assert [path.name for path in user_data_directory.iterdir()] == ["settings.json"]


def test_damaged_database_is_kept_under_another_name(create_session, user_data_directory):
    (user_data_directory / "records.sqlite").write_bytes(b"not a database" * 100)
    assert "damaged" in create_session().session.notifications.text
    assert (user_data_directory / "records-unreadable.sqlite").stat().st_size == 1400


def test_newer_database_is_left_unchanged(create_session, user_data_directory):
    create_session().session.close()
    database = Database(user_data_directory / "records.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()
    original_content = (user_data_directory / "records.sqlite").read_bytes()
    session = create_session().session
    assert "newer ctviewer" in session.notifications.text
    session.settings.change(layout="planes")
    assert session.settings.preferences.layout == "planes"
    assert (user_data_directory / "records.sqlite").read_bytes() == original_content
