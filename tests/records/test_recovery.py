"""A damaged page of `records.sqlite` is recovered, at launch or later."""

import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from ctviewer.cli.main import main
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.identity import identify_series
from ctviewer.records.corruption import fetch_valid_rows
from ctviewer.records.database import encode_json
from ctviewer.records.labels import Label
from ctviewer.records.store import RecordStore
from ctviewer.storage import RESOURCES_DIRECTORY
from ctviewer.workspace.settings.preferences import Preferences

from factories import create_constant_image, write_radiograph
from fixture_files import install_records
from fixture_inputs import write_ct_series, write_studies

PAGE_SIZE = 4096
CHANGE_COUNTER_OFFSET = 27


def list_tables_and_indexes():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((RESOURCES_DIRECTORY / "records.sql").read_text("utf-8"))
        return [name for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE rootpage")]


def damage_root_page(path, name):
    """Overwrite the root page of the table or index `name`, and invalidate the cache of open connections."""
    with closing(sqlite3.connect(path)) as connection:
        (page_number,) = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [name]).fetchone()
    content = bytearray(path.read_bytes())
    content[(page_number - 1) * PAGE_SIZE : page_number * PAGE_SIZE] = b"\xa5" * PAGE_SIZE
    content[CHANGE_COUNTER_OFFSET] ^= 0x80
    with path.open("r+b") as file:
        file.write(content)
    return bytes(content)


def read_identity(directory):
    return identify_series(*next(scan_paths([directory]).read_all()))


def save_impression(records, identity, impression):
    report = records.reports.load_report(identity)
    records.reports.save_changes(identity, report, replace(report, impression=impression))


@pytest.fixture(scope="module")
def study_directories(tmp_path_factory):
    return write_studies(tmp_path_factory.mktemp("studies"))


@pytest.fixture(scope="module")
def identity(study_directories):
    return read_identity(study_directories["radiograph"])


@pytest.fixture
def database_path(user_data_directory):
    """The records fixture, upgraded to the current format."""
    install_records(5, user_data_directory)
    RecordStore(user_data_directory).close()
    return user_data_directory / "records.sqlite"


@pytest.mark.parametrize("is_damaged_at_launch", [True, False])
@pytest.mark.parametrize("name", list_tables_and_indexes())
def test_impression_is_saved_despite_a_damaged_page(
    database_path, user_data_directory, identity, name, is_damaged_at_launch
):
    if is_damaged_at_launch:
        damage_root_page(database_path, name)
    with RecordStore(user_data_directory) as records:
        if not is_damaged_at_launch:
            damage_root_page(database_path, name)
        save_impression(records, identity, "Typed after the damage.")
    with RecordStore(user_data_directory) as records:
        assert records.reports.load_report(identity).impression == "Typed after the damage."


@pytest.mark.parametrize("name", ["settings", "series", "annotations"])
def test_recovery_keeps_and_names_the_damaged_file(database_path, user_data_directory, identity, name):
    damaged_content = damage_root_page(database_path, name)
    with RecordStore(user_data_directory) as records:
        records.reports.load_report(identity)
        (message,) = records.error_messages
    backup_path = user_data_directory / "records-unreadable.sqlite"
    assert str(backup_path) in message
    assert backup_path.read_bytes() == damaged_content


@pytest.mark.parametrize("name", ["settings", "series_index", "sqlite_autoindex_annotations_1"])
def test_recovery_keeps_the_reports(database_path, user_data_directory, identity, name):
    with RecordStore(user_data_directory) as records:
        expected = records.reports.load_report(identity)
    damage_root_page(database_path, name)
    with RecordStore(user_data_directory) as records:
        assert records.reports.load_report(identity) == expected
        assert records.error_messages
    assert len(expected.entries) == 2


def test_recovery_of_the_series_table_keeps_the_settings(database_path, user_data_directory, identity):
    damage_root_page(database_path, "series")
    with RecordStore(user_data_directory) as records:
        records.reports.load_report(identity)
        assert records.settings.read(Preferences).presets[0].name == "Liver"
        assert records.error_messages


def test_recovery_gives_no_lost_report_to_another_patient(database_path, user_data_directory, tmp_path):
    for name in ("series", "sqlite_sequence"):
        damage_root_page(database_path, name)
    new_identity = read_identity(write_ct_series(tmp_path, 9, 1, step_mm=24, PatientID="OTHER"))
    with RecordStore(user_data_directory) as records:
        records.labels.set_label(new_identity, Label("clear"))
        report = records.reports.load_report(new_identity)
        assert (report.entries, report.impression, report.assertions) == ((), "", {})
        assert [label.label for _, label in records.labels.list_labels()] == ["clear"]


def test_recovery_upgrades_a_damaged_file_of_an_earlier_format(user_data_directory, identity):
    expected = install_records(5, user_data_directory)
    damage_root_page(user_data_directory / "records.sqlite", "marks")
    with RecordStore(user_data_directory) as records:
        assert records.reports.load_report(identity).impression == expected["comments"]["radiograph"]
        assert len(records.error_messages) == 1


def test_recovery_repeats_the_interrupted_transaction(database_path, user_data_directory, identity):
    damage_root_page(database_path, "labels")
    with RecordStore(user_data_directory) as records, records.settings.transaction():
        records.settings.write({"reader": "XY"})
        records.labels.set_label(identity, Label("clear"))
    with RecordStore(user_data_directory) as records:
        assert records.settings.read(Preferences).reader == "XY"
        assert records.labels.get_labels(identity)[None].label == "clear"


def test_second_window_continues_after_a_recovery(database_path, user_data_directory, identity):
    with RecordStore(user_data_directory) as first_records, RecordStore(user_data_directory) as second_records:
        damage_root_page(database_path, "impressions")
        first_records.reports.load_report(identity)
        save_impression(second_records, identity, "From the second window.")
        assert first_records.reports.load_report(identity).impression == "From the second window."
    assert len(list(user_data_directory.glob("*-unreadable*"))) == 1


def test_failed_recovery_leaves_the_file_unchanged(database_path, user_data_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    damaged_content = damage_root_page(database_path, "settings")
    monkeypatch.setattr("shutil.copyfileobj", raise_disk_full)
    with RecordStore(user_data_directory) as records:
        assert "Nothing can be saved" in records.error_messages[0]
    assert [path.read_bytes() for path in user_data_directory.iterdir()] == [damaged_content]


def test_deletion_recovers_a_damaged_page(database_path, user_data_directory, identity):
    damage_root_page(database_path, "tests")
    with RecordStore(user_data_directory) as records:
        records.delete_patients([identity.metadata.patient])
        assert identity.metadata.patient not in records.summarize_patients()
        assert records.error_messages


def test_screenshot_command_reports_the_recovery(database_path, user_data_directory, tmp_path, qapp, capsys):
    damage_root_page(database_path, "settings")
    image_path = write_radiograph(tmp_path / "lateral.dcm", create_constant_image(5, (64, 64)), ViewPosition="LL")
    assert main(["screenshot", str(image_path), "--out", str(tmp_path / "window.png")]) == 0
    assert "records-unreadable.sqlite" in capsys.readouterr().err


def overwrite_text(path, text):
    """Replace the first bytes of each occurrence of `text`, which leaves the structure of the file valid."""
    path.write_bytes(path.read_bytes().replace(text, b"\xff\0" + text[2:]))


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_recovery_drops_only_the_annotation_with_damaged_json(user_data_directory, identity, is_upgraded):
    install_records(5, user_data_directory)
    if is_upgraded:
        RecordStore(user_data_directory).close()
    overwrite_text(user_data_directory / "records.sqlite", b'"radiograph-ratio"')
    with RecordStore(user_data_directory) as records:
        assert [entry.id for entry in records.reports.load_report(identity).entries] == ["radiograph-ruler"]
        assert len(records.error_messages) == 1


def test_recovery_drops_an_impression_that_is_not_utf_8(database_path, user_data_directory, identity):
    overwrite_text(database_path, b"Heart size is borderline.")
    with RecordStore(user_data_directory) as records:
        assert records.reports.load_report(identity).impression == ""
        assert len(records.error_messages) == 1


def test_json_with_nan_or_a_lone_surrogate_is_not_damage():
    content = encode_json([math.nan, "\udcff"])
    with closing(sqlite3.connect(":memory:")) as connection:
        assert fetch_valid_rows(connection, "SELECT ? AS result", [content]) == [(content,)]


@pytest.mark.parametrize("name", ["settings", "series", "annotations"])
def test_recovery_notice_stays_when_a_path_is_opened(database_path, study_directories, create_session, name):
    damage_root_page(database_path, name)
    app = create_session()
    app.open_paths(study_directories["radiograph"])
    app.flush_events()
    app.open_paths(study_directories["prior"])
    assert "Your records were damaged" in app.session.notifications.text


def test_recovery_notice_is_removed_when_dismissed(database_path, create_session):
    damage_root_page(database_path, "settings")
    notices = create_session().session.notifications
    assert notices.text
    notices.dismiss()
    assert not notices.text


def test_typed_impression_is_saved_after_damage_during_a_session(database_path, study_directories, create_session):
    app = create_session()
    view_model = app.open_paths(study_directories["radiograph"])
    app.flush_events()
    damage_root_page(database_path, "series")
    view_model.report.set_impression("Typed after the damage.")
    app.flush_events()
    assert "Your records were damaged" in app.session.notifications.text
    assert (
        create_session().open_paths(study_directories["radiograph"]).report.value.impression
        == "Typed after the damage."
    )


def test_command_reports_a_recovery(database_path, capsys):
    damage_root_page(database_path, "runs")
    assert main(["runs"]) == 0
    assert "Your records were damaged" in capsys.readouterr().err
