"""The JSON files of format 1, as release 0.2.0 wrote them, are imported whole."""

import datetime
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ctviewer.records.migrations import format_1
from ctviewer.records.store import RecordStore
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.workspace.wizard.state import WizardState

from factories import run_cli_json
from fixture_files import FIXTURE_ROOT, FIXTURES, assert_contains, read_json
from fixture_inputs import write_ct_series, write_png

FORMAT_1 = FIXTURES / "records" / "format-1"
LABEL_TIMESTAMP = datetime.datetime(2027, 1, 9, tzinfo=datetime.UTC).timestamp()
DAY_S = 86_400
CONFIRMED_BY_LABEL = {
    "was scan": True,
    "one slice": True,
    "was kept.png": True,
    "was moved": False,
    "was swapped.png": False,
    "was missing.png": False,
}


def compute_format_1_key(png_path):
    return hashlib.sha256(ascii((str(png_path),)).encode()).hexdigest()[:24]


def relocate_paths(text, image_directory):
    """Return the JSON `text` with its image paths, and the keys derived from them, moved to `image_directory`."""
    for name in ("kept.png", "swapped.png", "missing.png"):
        stored_key = compute_format_1_key(f"{FIXTURE_ROOT}/images/{name}")
        text = text.replace(stored_key, compute_format_1_key(image_directory / name))

    def relocate(match):
        return json.dumps(str(image_directory / match[1].lstrip("/")))

    return re.sub(f'"{FIXTURE_ROOT}/images([^"]*)"', relocate, text)


@pytest.fixture
def image_directory(tmp_path, user_data_directory):
    """Installs the fixture. Since it was written, "moved" was renamed, one PNG was replaced and one was deleted."""
    directory = tmp_path / "images"
    write_ct_series(directory / "scan", 4, 1, step_mm=8, PatientName="Old^Scan", BodyPartExamined="HEAD")
    write_ct_series(directory / "elsewhere", 5, 1, step_mm=8, PatientID="P2", BodyPartExamined="HEAD")
    shutil.copyfile(FORMAT_1 / "kept.png", directory / "kept.png")
    before_labeling = min(time.time(), LABEL_TIMESTAMP) - 2 * DAY_S
    after_labeling = max(time.time(), LABEL_TIMESTAMP) + 2 * DAY_S
    for path in directory.rglob("*.*"):
        os.utime(path, (before_labeling, before_labeling))
    os.utime(write_png(directory / "swapped.png", seed=4), (after_labeling, after_labeling))
    shutil.copytree(FORMAT_1 / "user-data", user_data_directory, dirs_exist_ok=True)
    for path in user_data_directory.rglob("*.json"):
        path.write_text(relocate_paths(path.read_text(), directory))
    return directory


def get_confirmed_by_label(capsys, *paths):
    return {row["label"]: row["confirmed"] for row in run_cli_json(capsys, "labels", *paths)["labels"]}


def get_entries_by_filename(session):
    return {Path(entry.summary.source).name: entry for entry in session.worklist.entries.values()}


def test_migration_confirms_only_labels_of_unchanged_files(image_directory, capsys):
    assert get_confirmed_by_label(capsys) == CONFIRMED_BY_LABEL


def test_migration_removes_the_json_files(image_directory, user_data_directory, capsys):
    run_cli_json(capsys, "labels")
    assert [path.name for path in user_data_directory.iterdir()] == ["records.sqlite"]


def test_migration_keeps_every_label_value(image_directory, user_data_directory, capsys):
    stored_labels = read_json(user_data_directory / "labels.json")["labels"]
    expected = {label["label"]: {key: label[key] for key in label.keys() - {"series"}} for label in stored_labels}
    rows = run_cli_json(capsys, "labels")["labels"]
    assert_contains({row["label"]: row for row in rows}, expected)
    assert {(row["overrules"], row["reader"]) for row in rows} == {("normal", "AB"), (None, "")}


def test_training_uses_only_confirmed_labels(image_directory):
    cases = {(case.label, case.slice_index) for case in DatasetConfig(use_user_labels=True).load_dataset().cases}
    assert cases == {("was scan", None), ("one slice", 4), ("was kept.png", None)}


def test_label_of_a_moved_series_is_confirmed_at_its_new_path(image_directory, capsys):
    paths = (image_directory / "elsewhere", image_directory / "swapped.png")
    assert get_confirmed_by_label(capsys, *paths) == {"was moved": True}
    assert get_confirmed_by_label(capsys) == CONFIRMED_BY_LABEL | {"was moved": True}


def test_label_of_a_replaced_file_is_shown_as_unconfirmed(image_directory, create_session):
    app = create_session()
    app.open_paths(image_directory / "swapped.png")
    assert app.session.label_controller.get_label(False) is None
    assert app.session.label_controller.unconfirmed_label == "was swapped.png"


def test_unconfirmed_label_is_confirmed_by_setting_it_again(image_directory, capsys, create_session):
    app = create_session()
    app.open_paths(image_directory / "swapped.png")
    app.session.settings.change(label_names=("was swapped.png",))
    app.session.label_controller.toggle_label(0, False)
    assert get_confirmed_by_label(capsys) == CONFIRMED_BY_LABEL | {"was swapped.png": True}


def test_migration_keeps_every_setting(image_directory, user_data_directory, create_session):
    expected = read_json(user_data_directory / "settings.json")
    del expected["format"]
    settings = create_session().session.settings
    preferences = settings.preferences
    assert_contains(preferences, expected)
    assert (preferences.layout, preferences.presets[0].name, preferences.splitter) == ("planes", "Liver", b"\xff")
    assert preferences.recent == ((str(image_directory),),)
    assert settings.servers.find_server("Main").may_send


def test_migration_keeps_the_unfinished_job(image_directory, user_data_directory, create_session):
    expected = read_json(user_data_directory / "unfinished.json")["job"]
    del expected["data"]
    session = create_session().session
    wizard = WizardState(session.dispatcher, session.records.settings)
    wizard.close()
    assert_contains(wizard.job, expected)
    assert (wizard.job.dataset_config, wizard.job.training_config.epoch_count) == (
        DatasetConfig(use_user_labels=True),
        7,
    )


def test_migration_keeps_every_worklist_value(image_directory, user_data_directory, create_session):
    stored_rows = map(read_json, user_data_directory.glob("worklist/*.json"))
    expected = {Path(row["outcome"]["source"]).name: {"outcome": row["outcome"]} for row in stored_rows}
    session = create_session().session
    session.records.confirm_labels()
    entries = get_entries_by_filename(session)
    assert_contains(entries, expected)
    assert entries["scan"].summary.patient == "Old Scan"
    assert entries["kept.png"].summary.abnormal_probabilities["Lung opacity"] > 0


@pytest.mark.parametrize("name", ["scan", "kept.png"])
def test_migrated_worklist_entry_opens_its_unchanged_files(image_directory, create_session, name):
    app = create_session()
    app.session.records.confirm_labels()
    app.session.series_opener.open_entry(get_entries_by_filename(app.session)[name])
    assert Path(app.wait_until_idle().series.source).name == name
    assert not app.session.notifications.text.startswith("These files have")


def test_migrated_worklist_entry_does_not_open_a_replaced_file(image_directory, create_session):
    app = create_session()
    app.session.records.confirm_labels()
    app.open_paths(image_directory / "scan")
    app.session.series_opener.open_entry(get_entries_by_filename(app.session)["swapped.png"])
    assert Path(app.wait_until_idle().series.source).name == "scan"
    assert app.session.notifications.text.startswith("These files have")


def test_migrated_worklist_entry_is_not_duplicated_when_added_again(image_directory, create_session):
    app = create_session()
    app.session.records.confirm_labels()
    assert len(app.add_to_worklist(image_directory / "scan", image_directory / "kept.png")) == 3


@pytest.mark.parametrize("function_name", ["_import_worklist_row", "_remove_files", "get_slice_key"])
def test_interrupted_migration_resumes_without_loss_or_duplicates(image_directory, capsys, function_name):
    script = (
        "import os; from ctviewer.records.migrations import format_1; from ctviewer.cli.main import main\n"
        f"format_1.{function_name} = lambda *_: os._exit(9); main(['labels'])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert get_confirmed_by_label(capsys) == CONFIRMED_BY_LABEL
    assert len(run_cli_json(capsys, "labels")["labels"]) == len(CONFIRMED_BY_LABEL)


def test_leftover_json_file_does_not_restore_deleted_records(image_directory, user_data_directory, monkeypatch):
    monkeypatch.setattr(format_1, "_remove_files", lambda *_: None)
    with RecordStore(user_data_directory) as records:
        records.delete_patients(None)
    with RecordStore(user_data_directory) as records:
        assert records.summarize_patients() == {}
    assert (user_data_directory / "labels.json").exists()
