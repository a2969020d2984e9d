"""DICOMweb, against Orthanc behind a TLS proxy and against mock HTTP servers."""

import io
import json
import logging
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import keyring
import numpy as np
import pytest
from pydicom import uid

from ctviewer import InputError, load
from ctviewer.export.dicom.sample import write_sample_series
from ctviewer.imaging.phantom import create_chest_phantom
from ctviewer.pacs import web
from ctviewer.pacs.queries import Query, find_series, find_studies
from ctviewer.pacs.retrieval import retrieve_study
from ctviewer.pacs.servers import Server
from ctviewer.pacs.web import WebConnection

from factories import (
    create_constant_image,
    create_dataset,
    run_cli_expecting_error,
    run_cli_json,
    write_noise_series,
    write_radiograph,
)
from pacs_servers import (
    PASSWORD,
    MemoryKeyring,
    create_connection,
    find_free_port,
    run_orthanc_with_dicomweb,
    store_files,
)


@pytest.fixture(scope="module")
def web_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("web")
    write_sample_series(create_chest_phantom(12, 96), directory / "in" / "J1", uid.JPEGLosslessSV1)
    for index in range(5):
        identifiers = {"StudyInstanceUID": f"2.{index}", "SeriesInstanceUID": f"3.{index}", "PatientID": f"M{index}"}
        write_radiograph(
            directory / "in" / f"{index}.dcm", create_constant_image(1), PatientName="Müller^Jörg", **identifiers
        )
    with run_orthanc_with_dicomweb(directory) as (dimse_server, running_server):
        store_files(dimse_server, (directory / "in").rglob("*.dcm"))
        yield running_server


@pytest.fixture
def key_store():
    original_keyring = keyring.get_keyring()
    memory_keyring = MemoryKeyring()
    keyring.set_keyring(memory_keyring)
    yield memory_keyring
    keyring.set_keyring(original_keyring)


@pytest.fixture
def registered_server(web_server, key_store, user_data_directory, capsys, caplog, monkeypatch):
    """Register `web_server` as "Web". The test fails if its password or the patient ID is logged or written."""
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{PASSWORD}\n"))
    options = ("--user", "reader", "--authority", web_server.authority, "--may-send")
    run_cli_json(capsys, "pacs", "add", "Web", web_server.host, *options)
    yield web_server
    records = [*caplog.get_records("setup"), *caplog.get_records("call")]
    log_text = "\n".join(map(logging.Formatter().format, records))
    assert "J1" not in log_text
    assert PASSWORD not in log_text
    assert PASSWORD.encode() not in read_all_files(user_data_directory)


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def retrieve_ct_study(capsys, output_directory):
    (study,) = run_cli_json(capsys, "pacs", "search", "Web", "--patient-id", "J1")["studies"]
    return run_cli_json(capsys, "pacs", "retrieve", "Web", study["study_uid"], "--out", output_directory)


def test_find_studies_reads_all_pages(web_server, monkeypatch):
    monkeypatch.setattr(web, "_PAGE_SIZE", 2)
    matches = find_studies(create_connection(web_server), Query("müller, j")).matches
    assert sorted(match.metadata.patient_id for match in matches) == [f"M{index}" for index in range(5)]
    assert (matches[0].metadata.patient_name, matches[0].modalities, matches[0].instance_count) == (
        "Müller Jörg",
        "DX",
        1,
    )


def test_find_studies_returns_empty_list_without_match(web_server):
    assert find_studies(create_connection(web_server), Query("nobody")).matches == []


def test_service_probe_reports_all_services(registered_server, capsys):
    assert [service["offered"] for service in run_cli_json(capsys, "pacs", "test", "Web")["services"]] == [True] * 3


def test_retrieve_preserves_compressed_pixel_data(registered_server, tmp_path, capsys):
    result = retrieve_ct_study(capsys, tmp_path)
    (series,) = load(result["folder"])
    assert result["encrypted"]
    assert series.warnings == ()
    assert series.header.decoder == "libjpeg-turbo"
    assert np.array_equal(series.pixels, create_chest_phantom(12, 96).pixels)


def test_send_stores_report(registered_server, tmp_path, capsys):
    directory = retrieve_ct_study(capsys, tmp_path / "in")["folder"]
    (export,) = run_cli_json(capsys, "export", directory, "--what", "sr", "--out", tmp_path)["written"]
    run_cli_json(capsys, "pacs", "send", "Web", export["path"])
    study_uid = load(directory)[0].header.metadata.study_uid
    assert {match.modalities for match in find_series(create_connection(registered_server), study_uid).matches} == {
        "CT",
        "SR",
    }


def test_password_is_stored_only_in_key_store(registered_server, key_store, user_data_directory):
    stored_bytes = read_all_files(user_data_directory)
    assert list(key_store.secrets.values()) == [PASSWORD]
    assert b"dicom-web" in stored_bytes
    assert PASSWORD.encode() not in stored_bytes


def test_search_reports_wrong_password(registered_server, key_store, capsys):
    key_store.secrets = dict.fromkeys(key_store.secrets, "wrong")
    assert "refused the login" in run_cli_expecting_error(capsys, "pacs", "search", "Web")


def test_remove_deletes_password(registered_server, key_store, capsys):
    run_cli_json(capsys, "pacs", "remove", "Web")
    assert not key_store.secrets


@pytest.mark.parametrize(
    ("get_overrides", "secret", "expected_message"),
    [
        (lambda url: {"authority": ""}, PASSWORD, "not trusted"),
        (lambda url: {"host": url.replace("127.0.0.1", "localhost")}, PASSWORD, "not trusted"),
        (lambda url: {"login": ""}, PASSWORD, "needs a password or a token"),
        (lambda url: {}, "", "No password has been entered"),
        (lambda url: {"host": url + "x"}, PASSWORD, "Check the path"),
        (lambda url: {"host": f"https://127.0.0.1:{find_free_port()}"}, PASSWORD, "cannot be reached"),
        (lambda url: {"host": url.replace("https", "http")}, PASSWORD, "nothing was sent"),
    ],
    ids=["authority", "host_name", "no_login", "no_password", "path", "closed_port", "plaintext"],
)
def test_query_error_names_cause_without_patient_name(web_server, key_store, get_overrides, secret, expected_message):
    connection = WebConnection(replace(web_server, **get_overrides(web_server.host)), secret)
    with pytest.raises(InputError, match=expected_message) as error:
        find_studies(connection, Query("Secret"))
    assert "Secret" not in str(error.value)


@contextmanager
def run_mock_server(build_response):
    """Yield an HTTP server and the Authorization header of each request to it.

    `build_response` takes the request path and returns the status, headers and body.
    """
    authorization_headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorization_headers.append(self.headers["Authorization"])
            status, headers, body = build_response(urlsplit(self.path).path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{http_server.server_port}"
        try:
            yield Server("Mock", url, allow_unencrypted=True, login="token"), authorization_headers
        finally:
            http_server.shutdown()


def build_json_response(*datasets):
    body = json.dumps([dataset.to_json_dict() for dataset in datasets]).encode()
    return 200, {"Content-Type": "application/dicom+json"}, body


@pytest.mark.parametrize("sent_fraction", [0.5, 0.99])
def test_retrieve_marks_series_after_truncated_response(tmp_path, sent_fraction):
    file_paths = sorted(write_noise_series(tmp_path / "in", 1).iterdir())

    def build_response(request_path):  # The mock also ignores the offset parameter.
        if request_path.endswith("/series"):
            return build_json_response(create_dataset(SeriesInstanceUID="1.2.3.4", Modality="CT"))
        if request_path.endswith("/instances"):
            return build_json_response(*(create_dataset(SOPInstanceUID=f"1.5.{index}") for index in range(6)))
        body = b"".join(
            b"\r\n--x\r\nContent-Type: application/dicom\r\n\r\n" + path.read_bytes() for path in file_paths
        )
        headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=x'}
        return 200, headers, body[: int(sent_fraction * len(body))]

    with run_mock_server(build_response) as (server, authorization_headers):
        result = retrieve_study(create_connection(server), "1.2.3", tmp_path / "out")
    (series,) = load(result.directory)
    assert result.error_messages
    assert series.header.incomplete
    assert len(series) < 6
    assert set(authorization_headers) == {f"Bearer {PASSWORD}"}


def test_find_studies_treats_http_204_as_no_match():
    with run_mock_server(lambda request_path: (204, {}, b"")) as (server, _):
        assert find_studies(create_connection(server), Query()).matches == []


def test_redirect_is_not_followed():
    with run_mock_server(lambda request_path: (302, {"Location": "/elsewhere"}, b"")) as (server, requests):
        with pytest.raises(InputError, match="not followed"):
            create_connection(server).verify_connection()
        assert len(requests) == 1
