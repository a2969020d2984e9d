"""Orthanc and dcmqrscp servers on the loopback interface, for the PACS tests."""

import json
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pydicom
import pytest
from keyring.backend import KeyringBackend
from pynetdicom import AE

from ctviewer.pacs.dimse import DimseConnection
from ctviewer.pacs.servers import Server
from ctviewer.pacs.web import WebConnection

from factories import run_cli_json

PASSWORD = "s3cret"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get_listening_addresses(process_id=None):
    connections = psutil.Process(process_id).net_connections()
    return [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]


@contextmanager
def run_orthanc(directory, **settings):
    """Yield an Orthanc server that stores its data in `directory`. `settings` override its configuration."""
    executable = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
    if not executable:
        pytest.skip("needs Orthanc")
    port = find_free_port()
    configuration = {
        "StorageDirectory": str(directory / "storage"),
        "IndexDirectory": str(directory / "storage"),
        "HttpServerEnabled": False,
        "DicomAet": "ARCHIVE",
        "DicomPort": port,
        "DicomCheckCalledAet": True,
        "DicomCheckModalityHost": True,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomModalities": {"viewer": ["CTVIEWER", "127.0.0.1", 1]},
        "DefaultEncoding": "Utf8",
        "SyncStorageArea": False,
    }
    (directory / "orthanc.json").write_text(json.dumps(configuration | settings))
    log_path = directory / "orthanc.log"
    with (
        log_path.open("wb") as output,
        subprocess.Popen([executable, directory / "orthanc.json"], stderr=output) as process,
    ):
        try:
            while "Orthanc has started" not in log_path.read_text():
                assert process.poll() is None, log_path.read_text()
                time.sleep(0.05)
            yield Server("Archive", "127.0.0.1", port, "ARCHIVE", allow_unencrypted=True)
        finally:
            process.kill()


def create_certificate(directory):
    """Return the paths of a self-signed certificate for 127.0.0.1, of its key, and of both in one file."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate_path = directory / "certificate.pem"
    key_path = directory / "key.pem"
    bundle_path = directory / "bundle.pem"
    command_line = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command_line.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True
    )
    bundle_path.write_text(certificate_path.read_text() + key_path.read_text())
    return certificate_path, key_path, bundle_path


@contextmanager
def run_tls_proxy(port, bundle_path):
    """Yield the port of a TLS reverse proxy for `port`. Debian's Orthanc crashes if it serves HTTPS itself."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(bundle_path)

    class RelayHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client_socket,
                socket.create_connection(("127.0.0.1", port)) as server_socket,
            ):
                peers = {client_socket: server_socket, server_socket: client_socket}
                while True:
                    readable_socket = select.select(list(peers), [], [])[0][0]
                    content = readable_socket.recv(2**16)
                    if not content:
                        break
                    peers[readable_socket].sendall(content)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RelayHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


@contextmanager
def run_orthanc_with_dicomweb(directory):
    """Yield one Orthanc instance as a DIMSE server and as a DICOMweb server that requires `PASSWORD`."""
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    if not plugin.exists():
        pytest.skip("needs orthanc-dicomweb")
    port = find_free_port()
    certificate_path, _, bundle_path = create_certificate(directory)
    web_settings = {"Plugins": [str(plugin)], "HttpServerEnabled": True, "HttpPort": port}
    web_settings |= {"AuthenticationEnabled": True, "RegisteredUsers": {"reader": PASSWORD}}
    with run_orthanc(directory, **web_settings) as server, run_tls_proxy(port, bundle_path) as proxy_port:
        url = f"https://127.0.0.1:{proxy_port}/dicom-web"
        yield server, Server("Web", url, authority=str(certificate_path), login="password", user="reader")


@contextmanager
def run_dcmqrscp(directory, *options):
    """Yield a dcmtk archive in which CTVIEWER is registered as a C-MOVE destination."""
    if not shutil.which("dcmqrscp"):
        pytest.skip("needs dcmtk")
    port = find_free_port()
    move_port = find_free_port()
    (directory / "db").mkdir(exist_ok=True)
    (directory / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nviewer = (CTVIEWER, 127.0.0.1, {move_port})\nHostTable END\n"
        f"VendorTable BEGIN\nVendorTable END\nAETable BEGIN\nOLD {directory / 'db'} RW (200, 1024mb) ANY\nAETable END\n"
    )
    with subprocess.Popen(["dcmqrscp", "-q", *options, "-c", directory / "dcmqrscp.cfg"]) as process:
        try:
            while not get_listening_addresses(process.pid):
                assert process.poll() is None
                time.sleep(0.02)
            yield Server("Old", "127.0.0.1", port, "OLD", allow_unencrypted=True, move_port=move_port)
        finally:
            process.kill()


def create_connection(server):
    return WebConnection(server, PASSWORD) if server.is_web else DimseConnection(server)


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.secrets = {}

    def get_password(self, service, username):
        return self.secrets.get((service, username))

    def set_password(self, service, username, password):
        self.secrets[service, username] = password

    def delete_password(self, service, username):
        del self.secrets[service, username]


def store_files(server, paths):
    """Send the DICOM files at `paths` to `server` with C-STORE."""
    datasets = list(map(pydicom.dcmread, paths))
    ae = AE("CTVIEWER")
    for context in {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}:
        ae.add_requested_context(*context)
    association = ae.associate(server.host, server.port, ae_title=server.ae_title)
    assert [association.send_c_store(dataset).Status for dataset in datasets] == [0] * len(datasets)
    association.release()


def add_server(capsys, server, *options):
    """Register the DIMSE `server` with `ctviewer pacs add`, and return the list of servers that it prints."""
    if server.allow_unencrypted:
        options += ("--allow-unencrypted",)
    return run_cli_json(capsys, "pacs", "add", server.name, server.host, server.port, server.ae_title, *options)[
        "servers"
    ]
