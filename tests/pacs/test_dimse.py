"""Queries, C-GET and C-STORE, against Orthanc."""

import socket
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE

from ctviewer import InputError, load
from ctviewer.errors import CancelledError
from ctviewer.export.dicom.sample import write_sample_series
from ctviewer.imaging.phantom import create_chest_phantom
from ctviewer.pacs.queries import Query, find_series, find_studies
from ctviewer.pacs.retrieval import retrieve_study

from factories import create_constant_image, run_cli_expecting_error, run_cli_json, write_ct_series, write_radiograph
from pacs_servers import (
    add_server,
    create_connection,
    find_free_port,
    get_listening_addresses,
    run_orthanc,
    store_files,
)


@pytest.fixture(scope="module")
def ct_series():
    return create_chest_phantom(12, 96)


@pytest.fixture(scope="module")
def ct_directory(tmp_path_factory, ct_series):
    directory = tmp_path_factory.mktemp("ct") / "J1"
    write_sample_series(ct_series, directory, uid.JPEGLosslessSV1)
    return directory


@pytest.fixture(scope="module")
def study_uid(ct_directory):
    return load(ct_directory)[0].header.metadata.study_uid


@pytest.fixture(scope="module")
def server(tmp_path_factory, ct_directory):
    """An archive with one CT and one radiograph. Tests must not store instances in it."""
    directory = tmp_path_factory.mktemp("orthanc")
    radiograph_path = write_radiograph(
        directory / "x.dcm", create_constant_image(1), PatientName="Müller^Jörg", PatientID="M1", StudyDate="20230105"
    )
    with run_orthanc(directory) as running_server:
        store_files(running_server, [*ct_directory.rglob("*.dcm"), radiograph_path])
        yield running_server


def get_query_error(server, **overrides):
    with pytest.raises(InputError) as error:
        find_studies(create_connection(replace(server, **overrides)), Query())
    return str(error.value)


@pytest.mark.parametrize(
    ("query", "expected_names"),
    [
        (Query(), ["Müller Jörg", "Synthetic Phantom"]),
        (Query(patient_name="müller, jö"), ["Müller Jörg"]),
        (Query(since="2023-01-05", until="20230105"), ["Müller Jörg"]),
        (Query(modality="ct"), ["Synthetic Phantom"]),
        (Query(accession="none"), []),
    ],
)
def test_find_studies_filters_by_query(server, query, expected_names):
    assert [
        match.metadata.patient_name for match in find_studies(create_connection(server), query).matches
    ] == expected_names


def test_find_studies_rejects_non_iso_date(server):
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        find_studies(create_connection(server), Query(since="5.1.23"))


def test_retrieve_preserves_compressed_pixel_data(server, study_uid, ct_series, tmp_path):
    result = retrieve_study(create_connection(server), study_uid, tmp_path)
    (series,) = load(result.directory)
    assert result.instance_count == 12
    assert result.error_messages == []
    assert series.warnings == ()
    assert np.array_equal(series.pixels, ct_series.pixels)
    assert series.header.decoder == "libjpeg-turbo"


def test_retrieve_by_get_opens_no_listening_port(server, study_uid, tmp_path):
    observations = []
    retrieve_study(
        create_connection(server), study_uid, tmp_path, lambda *_: observations.append(tuple(get_listening_addresses()))
    )
    assert set(observations) == {()}


def test_predict_rejects_series_until_retrieval_is_complete(server, study_uid, tmp_path, capsys):
    def cancel_after_five(completed_count, total_count):
        if completed_count >= 5:
            raise CancelledError

    with pytest.raises(CancelledError):
        retrieve_study(create_connection(server), study_uid, tmp_path, cancel_after_five)
    (result,) = run_cli_json(capsys, "predict", tmp_path)["results"]
    assert result["reason"] == result["warnings"][0] == "Only part of this series was retrieved."
    retrieve_study(create_connection(server), study_uid, tmp_path)
    assert load(tmp_path)[0].warnings == ()


def test_retrieve_marks_series_if_server_has_lost_file(tmp_path, capsys):
    with run_orthanc(tmp_path) as server:
        store_files(server, write_ct_series(tmp_path / "in", range(6)).iterdir())
    next(tmp_path.glob("storage/*/*/*")).unlink()
    with run_orthanc(tmp_path) as server:
        add_server(capsys, server)
        message = run_cli_expecting_error(capsys, "pacs", "retrieve", "Archive", "1.2.3", "--out", tmp_path / "out")
    received_paths = list((tmp_path / "out").rglob("*.dcm"))
    assert "Archive" in message
    assert len(received_paths) < 6
    assert not received_paths or load(tmp_path / "out")[0].header.incomplete


def test_send_stores_results_only_if_enabled(ct_directory, tmp_path, capsys):
    with run_orthanc(tmp_path) as server:
        store_files(server, ct_directory.rglob("*.dcm"))
        add_server(capsys, server)
        study_uid = run_cli_json(capsys, "pacs", "search", "Archive", "--patient-id", "J1")["studies"][0]["study_uid"]
        directory = run_cli_json(capsys, "pacs", "retrieve", "Archive", study_uid, "--out", tmp_path / "in")["folder"]
        exports = run_cli_json(capsys, "export", directory, "--what", "sr,seg", "--out", tmp_path / "out")["written"]
        result_paths = [export["path"] for export in exports]
        assert "switched off" in run_cli_expecting_error(capsys, "pacs", "send", "Archive", *result_paths)
        assert len(find_series(create_connection(server), study_uid).matches) == 1

        run_cli_json(capsys, "pacs", "remove", "Archive")
        add_server(capsys, server, "--may-send")
        assert run_cli_json(capsys, "pacs", "send", "Archive", *result_paths) == {"sent": 2, "encrypted": False}
        assert {match.modalities for match in find_series(create_connection(server), study_uid).matches} == {
            "CT",
            "SR",
            "SEG",
        }


def test_send_rejects_source_images(server, ct_directory, capsys):
    add_server(capsys, server, "--may-send")
    assert "ctviewer made" in run_cli_expecting_error(
        capsys, "pacs", "send", "Archive", next(ct_directory.rglob("*.dcm"))
    )


def test_connection_error_reports_closed_port(server):
    assert "refused the connection" in get_query_error(server, port=find_free_port())


def test_connection_error_reports_wrong_called_ae_title(server):
    assert "called ae title" in get_query_error(server, ae_title="OTHER")


def test_connection_error_names_server_for_unregistered_calling_ae_title(server):
    assert get_query_error(server, own_ae_title="STRANGER").startswith("Archive")


def test_connection_error_reports_missing_required_tls(server):
    assert "does not support TLS" in get_query_error(server, require_tls=True)


def test_connection_error_reports_timeout(server):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        assert "within 0.3 s" in get_query_error(server, port=unresponsive_socket.getsockname()[1], timeout_s=0.3)


def test_echo_needs_no_encryption(server, capsys):
    add_server(capsys, replace(server, allow_unencrypted=False))
    assert run_cli_json(capsys, "pacs", "echo", "Archive") == {"ok": True, "encrypted": False}


@pytest.mark.parametrize(
    "arguments", [("search", "Archive", "--patient-id", "J1"), ("retrieve", "Archive", "1.2.3", "--out", "unused")]
)
def test_patient_data_is_not_sent_unencrypted_by_default(server, capsys, monkeypatch, arguments):
    add_server(capsys, replace(server, allow_unencrypted=False), "--may-send")
    run_cli_json(capsys, "pacs", "echo", "Archive")
    monkeypatch.setattr(AE, "associate", lambda *_, **__: pytest.fail("an association was opened"))
    assert "--allow-unencrypted" in run_cli_expecting_error(capsys, "pacs", *arguments)
