import json
import subprocess
import sys
from pathlib import Path

import pytest

from ctviewer.imaging.fingerprint import Fingerprint
from ctviewer.imaging.series import DicomMetadata
from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.labels import Label
from ctviewer.records.store import RecordStore

from factories import write_noise_image, write_noise_series

WRITER_SCRIPT = """
import sys
from ctviewer.records.labels import Label
from ctviewer.workspace.settings.preferences import Preset
from ctviewer.workspace.settings.user import open_settings
from records.test_records import create_identity
with open_settings(sys.exit) as settings:
    for index in range(int(sys.argv[1]), 150, 3):
        settings.records.labels.set_label(create_identity(index), Label("sick"))
        settings.set_preset(str(index), Preset(str(index), 1, 1))
"""


def create_identity(index, slice_count=30):
    details = DicomMetadata(patient_id=str(index // 2))
    slice_hashes = tuple(hash((index, slice_index)) for slice_index in range(slice_count))
    return SeriesIdentity(
        Fingerprint(details.patient, slice_hashes), details, f"/{index}", (f"/{index}",), "", (*range(slice_count),)
    )


def test_concurrent_processes_lose_no_change(create_session):
    processes = [
        subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, str(index)], cwd=Path(__file__).parents[1])
        for index in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    session = create_session().session
    assert len(session.records.labels) == len(session.settings.preferences.presets) == 150


def test_label_cost_is_independent_of_the_record_count():
    """Counted in steps of SQLite's virtual machine, which no other load on the computer changes."""
    step_counts = []
    with RecordStore(None) as records:
        for record_count in (50, 3000):
            for index in range(len(records.labels), record_count):
                records.labels.set_label(create_identity(index), Label("sick"))
            steps = []
            records._disk.connection.set_progress_handler(lambda: steps.append(0), 1)  # noqa: B023
            records.update_series(create_identity(record_count))
            records.labels.set_label(create_identity(record_count), Label("well"))
            assert records.labels.get_labels(create_identity(record_count))[None].label == "well"
            records.labels.remove_label(create_identity(record_count), None)
            records._disk.connection.set_progress_handler(None, 1)
            step_counts.append(len(steps))
    assert step_counts[1] < 1.1 * step_counts[0]


def read_stored_bytes(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize("deletes_all", [False, True])
def test_deletion_leaves_no_text_on_disk(create_session, tmp_path, user_data_directory, deletes_all):
    damaged = {"format": 9, "patient": "Gone Away", "paths": [str(tmp_path / "folder-Gone" / "0.dcm")], "x": "Stays"}
    (user_data_directory / "labels.json").write_text(json.dumps(damaged))
    app = create_session()
    for seed, name in enumerate(("Gone", "Stays")):
        directory = write_noise_series(
            tmp_path / f"folder-{name}", seed, PatientName=f"{name}^Away", PatientID=f"ID-{name}"
        )
        view_model = app.open_paths(directory, wait_for_analysis=True)
        app.session.label_controller.toggle_label(0, False)
        app.add_ruler()
        for length in range(1, 400, 7):
            view_model.report.set_impression(f"Comment on {name}. " * length)
    app.add_to_worklist(tmp_path, write_noise_image(tmp_path / "Stays.png", 1))
    stored = app.session.records.summarize_patients()
    deleted_key = ("ID-Gone", "gone away", "")
    assert +stored[deleted_key].counts == dict.fromkeys(("series", "labels", "measurements", "comments", "worklist"), 1)
    assert len(stored) == 3 and b"Gone" in read_stored_bytes(user_data_directory)
    app.open_paths(tmp_path / "folder-Gone").cursor.set_slice_index(0)
    app.session.delete_records(None if deletes_all else [deleted_key])
    app.flush_events()
    assert (
        len(app.session.worklist.entries) == len(app.session.records.summarize_patients()) == (0 if deletes_all else 2)
    )
    app.session.close()
    assert (
        b"gone" not in read_stored_bytes(user_data_directory).lower()
        and (b"Comment on Stays" in read_stored_bytes(user_data_directory)) != deletes_all
    )
    assert (b"Stays" in read_stored_bytes(user_data_directory)) != deletes_all
