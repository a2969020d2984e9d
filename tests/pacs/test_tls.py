"""TLS negotiation of DIMSE connections, against Orthanc."""

import json
from dataclasses import asdict, replace

import pytest

from ctviewer import InputError
from ctviewer.pacs import associations

from factories import run_cli_expecting_error, run_cli_json
from pacs_servers import add_server, create_certificate, create_connection, run_orthanc


@pytest.fixture(autouse=True)
def long_probe_timeout(monkeypatch):
    """Prevent a slow handshake on a loaded machine from being interpreted as a server without TLS."""
    monkeypatch.setattr(associations, "_TLS_PROBE_TIMEOUT_S", 30)


@pytest.fixture(scope="module")
def certificate_paths(tmp_path_factory):
    return create_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(scope="module")
def orthanc_settings(certificate_paths):
    certificate_path, key_path, _ = map(str, certificate_paths)
    return {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": certificate_path,
        "DicomTlsPrivateKey": key_path,
        "DicomTlsTrustedCertificates": certificate_path,
    }


@pytest.fixture(scope="module")
def client_settings(certificate_paths):
    certificate_path, _, bundle_path = map(str, certificate_paths)
    return {"authority": certificate_path, "certificate": bundle_path}


@pytest.fixture(scope="module")
def server(tmp_path_factory, orthanc_settings):
    with run_orthanc(tmp_path_factory.mktemp("orthanc"), **orthanc_settings) as running_server:
        yield running_server


def format_options(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def test_echo_rejects_untrusted_certificate(server):
    with pytest.raises(InputError, match="not trusted"):
        create_connection(server).verify_connection()


def test_echo_reports_missing_client_certificate(server, client_settings):
    with pytest.raises(InputError, match="require a client certificate"):
        create_connection(replace(server, authority=client_settings["authority"])).verify_connection()


def test_tls_becomes_required_after_successful_echo(server, client_settings, capsys):
    assert not add_server(capsys, server, *format_options(client_settings))[0]["require_tls"]
    assert run_cli_json(capsys, "pacs", "echo", "Archive") == {"ok": True, "encrypted": True}
    assert run_cli_json(capsys, "pacs", "list")["servers"][0]["require_tls"]


@pytest.mark.parametrize("scope", ["user", "site"])
def test_tls_becomes_required_after_failed_request(
    tmp_path, capsys, user_data_directory, orthanc_settings, client_settings, scope
):
    with run_orthanc(tmp_path, **orthanc_settings, DicomAet="OTHER") as server:
        if scope == "user":
            add_server(capsys, server, *format_options(client_settings))
        else:
            fields = asdict(replace(server, **client_settings))
            lines = [f"{name} = {json.dumps(value)}" for name, value in fields.items()]
            (user_data_directory / "machine").mkdir()
            (user_data_directory / "machine" / "settings.toml").write_text("\n".join(["[[servers]]", *lines]))
        assert "called ae title" in run_cli_expecting_error(capsys, "pacs", "search", "Archive")
    with run_orthanc(tmp_path, DicomPort=server.port):
        assert "does not support TLS" in run_cli_expecting_error(
            capsys, "pacs", "search", "Archive", "--patient-name", "Secret"
        )
