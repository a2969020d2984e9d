"""Retrieval and queries against mock servers that miscount, abort, or send instances that were not requested."""

from contextlib import contextmanager

import pydicom
import pytest
from pynetdicom import AE, StoragePresentationContexts, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as Find
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as Get

from ctviewer import InputError, load
from ctviewer.errors import CancelledError
from ctviewer.pacs.dimse import build_storage_contexts
from ctviewer.pacs.queries import Query, find_studies
from ctviewer.pacs.retrieval import retrieve_study
from ctviewer.pacs.servers import Server
from ctviewer.readers.discovery import scan_paths

from factories import create_dataset, write_noise_series
from pacs_servers import create_connection

STATUS_PENDING = 0xFF00


@contextmanager
def connect_to_mock(handle_find, handle_get=None):
    """Yield a connection to a server whose responses come from the generators `handle_find` and `handle_get`."""
    ae = AE("MOCK")
    ae.add_supported_context(Find)
    ae.add_supported_context(Get)
    for context in StoragePresentationContexts:
        ae.add_supported_context(context.abstract_syntax, scp_role=True, scu_role=True)
    handlers = [(evt.EVT_C_FIND, handle_find)]
    if handle_get:
        handlers.append((evt.EVT_C_GET, handle_get))
    port = ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers).server_address[1]
    connection = create_connection(Server("Mock", "127.0.0.1", port, "MOCK", allow_unencrypted=True))
    connection.encrypted = False  # Skips the TLS probe, to which pynetdicom never responds.
    try:
        yield connection
    finally:
        ae.shutdown()


@pytest.fixture
def study(tmp_path):
    """The datasets of two series, of 4 and 5 instances, by Series Instance UID."""
    datasets_by_uid = {}
    for seed, series_uid in enumerate(("1.8", "1.9")):
        directory = write_noise_series(tmp_path / series_uid, seed, 4 + seed, SeriesInstanceUID=series_uid)
        datasets_by_uid[series_uid] = [pydicom.dcmread(path) for path in sorted(directory.iterdir())]
    return datasets_by_uid


def retrieve_from_mock(study, output_directory, excess_count=0, abort_at=None, **options):
    """Retrieve `study` from a mock that overstates counts by `excess_count` and aborts at (series UID, index)."""

    def handle_find(event):
        for series_uid, datasets in study.items():
            count = len(datasets) + excess_count
            yield (
                STATUS_PENDING,
                create_dataset(SeriesInstanceUID=series_uid, Modality="CT", NumberOfSeriesRelatedInstances=count),
            )

    def handle_get(event):
        series_uid = event.identifier.SeriesInstanceUID
        yield len(study[series_uid])
        for index, dataset in enumerate(study[series_uid]):
            if (series_uid, index) == abort_at:
                event.assoc.abort()
                return
            yield STATUS_PENDING, dataset

    with connect_to_mock(handle_find, handle_get) as connection:
        return retrieve_study(connection, "1.2.3", output_directory, **options)


def get_incomplete_flags(result):
    return {series.header.metadata.series_uid: series.header.incomplete for series in load(result.directory)}


def test_retrieve_trusts_final_status_over_instance_count(study, tmp_path):
    result = retrieve_from_mock(study, tmp_path / "out", excess_count=2)
    assert result.instance_count == 9
    assert result.error_messages == []
    assert [series.warnings for series in load(result.directory)] == [(), ()]


def test_retrieve_cancelled_between_series_marks_second_as_missing(study, tmp_path):
    def cancel_retrieval(directory):
        raise CancelledError

    with pytest.raises(CancelledError):
        retrieve_from_mock(study, tmp_path / "out", on_series=cancel_retrieval)
    scan_result = scan_paths([tmp_path / "out"])
    assert [source.header.incomplete for source in scan_result.sources] == [False]
    (skipped_file,) = scan_result.skipped
    assert skipped_file.reason == "it is a series of which nothing was retrieved"
    assert not skipped_file.is_non_image


def test_retrieve_marks_aborted_series_until_retry_succeeds(study, tmp_path):
    result = retrieve_from_mock(study, tmp_path / "out", abort_at=("1.9", 2))
    assert result.error_messages
    assert get_incomplete_flags(result) == {"1.8": False, "1.9": True}
    result = retrieve_from_mock(study, tmp_path / "out")
    assert not result.error_messages
    assert get_incomplete_flags(result) == {"1.8": False, "1.9": False}


def test_retrieve_does_not_mark_complete_series_on_later_abort(study, tmp_path):
    retrieve_from_mock(study, tmp_path / "out")
    result = retrieve_from_mock(study, tmp_path / "out", abort_at=("1.9", 2))
    assert result.error_messages
    assert get_incomplete_flags(result) == {"1.8": False, "1.9": False}


def test_retrieve_rejects_instance_of_different_study(study, tmp_path):
    study["1.9"][1].StudyInstanceUID = "7.7"
    assert "not requested" in retrieve_from_mock(study, tmp_path / "out").error_messages[0]
    assert {pydicom.dcmread(path).StudyInstanceUID for path in tmp_path.glob("out/*/*/*.dcm")} == {"1.2.3"}


def test_retrieve_rejects_instances_of_different_patient(study, tmp_path):
    with pytest.raises(InputError, match="another ID, name or birth date"):
        retrieve_from_mock(study, tmp_path / "out", patient=("P1", "test two", ""))
    assert not list(tmp_path.glob("out/*/*/*.dcm"))


def test_find_studies_returns_matches_received_before_failure():
    def handle_find(event):
        yield STATUS_PENDING, create_dataset(StudyInstanceUID="1.2", PatientID="A")
        yield 0xA700, None

    with connect_to_mock(handle_find) as connection:
        result = find_studies(connection, Query("Meier"))
    assert len(result.matches) == 1
    assert "not complete" in result.warning
    assert "A700" in result.warning


def test_find_studies_uses_utf_8_only_if_necessary():
    requests = []

    def handle_find(event):
        requests.append((event.identifier.get("SpecificCharacterSet"), str(event.identifier.PatientName)))
        yield STATUS_PENDING, create_dataset(StudyInstanceUID="1.2", PatientID="A")

    with connect_to_mock(handle_find) as connection:
        for name in ("Meier", "Müller", "Иванов", "山田"):
            assert len(find_studies(connection, Query(name)).matches) == 1
    assert requests == [(None, "Meier*"), ("ISO_IR 100", "Müller*"), ("ISO_IR 144", "Иванов*"), ("ISO_IR 192", "山田*")]


@pytest.mark.parametrize("modality", ["CT", "DX", "OT", "SEG"])
def test_storage_contexts_stay_well_below_limit_of_128(modality):
    assert len(build_storage_contexts(modality)) < 100
