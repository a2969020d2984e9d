"""Listing and deleting the records of patients."""

import os

import pytest

from ctviewer.records import database
from ctviewer.records.patients import PatientHash
from ctviewer.records.store import RecordStore

from fixture_files import FIXTURE_ROOT, install_records

CT_PATIENT = ("FIX1", "fixture chest", "19600102")
RUN_CASE_PATH = f"{FIXTURE_ROOT}/dataset/train-1.dcm"


@pytest.fixture
def records(user_data_directory):
    """The records fixture. Its run has one case of `CT_PATIENT`, and 17 of patients with no other record."""
    install_records(5, user_data_directory)
    with RecordStore(user_data_directory) as records:
        yield records


def test_patients_who_occur_only_in_runs_are_listed(records):
    summaries = [summary for key, summary in records.summarize_patients().items() if isinstance(key, PatientHash)]
    assert [summary.counts["run cases"] for summary in summaries] == [1] * 17
    assert {RUN_CASE_PATH} in [summary.paths for summary in summaries]


def test_run_cases_are_counted_with_the_other_records_of_their_patient(records):
    counts = records.summarize_patients()[CT_PATIENT].counts
    assert (counts["series"], counts["run cases"]) == (3, 1)


def test_patient_who_occurs_only_in_runs_is_deleted_alone(records, user_data_directory):
    summaries = records.summarize_patients()
    (key,) = (key for key, summary in summaries.items() if RUN_CASE_PATH in summary.paths)
    records.delete_patients([key])
    assert records.summarize_patients().keys() == summaries.keys() - {key}
    assert RUN_CASE_PATH.encode() not in (user_data_directory / "records.sqlite").read_bytes()


@pytest.mark.parametrize("keys", [[CT_PATIENT], None])
def test_deletion_overwrites_every_journal_before_it_is_unlinked(records, user_data_directory, tmp_path, keys):
    journal_path = user_data_directory / "records.sqlite-journal"
    link_paths = []

    def link_journal(statement):
        if journal_path.exists():
            link_paths.append(tmp_path / str(len(link_paths)))
            os.link(journal_path, link_paths[-1])

    records._disk.connection.set_trace_callback(link_journal)
    records.delete_patients(keys)
    journals = [path.read_bytes() for path in link_paths]
    assert max(map(len, journals)) > 4096
    assert not any(b"Fixture Chest" in journal for journal in journals)
    assert not journal_path.exists()


def test_deletion_releases_its_lock(records, user_data_directory, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0)
    records.delete_patients([CT_PATIENT])
    with RecordStore(user_data_directory) as other_records:
        other_records.settings.write({"reader": "XY"})
        assert not other_records.error_messages
