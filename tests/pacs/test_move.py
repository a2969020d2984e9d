"""Retrieval from a dcmqrscp server that supports C-MOVE but not C-GET."""

import socket
from dataclasses import replace

import numpy as np
import pytest

from ctviewer import InputError, load
from ctviewer.pacs.retrieval import retrieve_study

from factories import write_noise_series
from pacs_servers import create_connection, find_free_port, get_listening_addresses, run_dcmqrscp, store_files


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory):
    return write_noise_series(tmp_path_factory.mktemp("series"), 3)


@pytest.fixture(scope="module")
def server(tmp_path_factory, series_directory):
    with run_dcmqrscp(tmp_path_factory.mktemp("dcmqrscp"), "--disable-get") as running_server:
        store_files(running_server, series_directory.iterdir())
        yield running_server


def get_services_by_name(server):
    return {service.name: service for service in create_connection(server).probe_services()}


def test_move_retrieves_identical_pixels(server, series_directory, tmp_path):
    result = retrieve_study(create_connection(server), "1.2.3", tmp_path)
    assert not result.error_messages
    assert np.array_equal(load(result.directory)[0].pixels, load(series_directory)[0].pixels)


def test_move_listens_only_during_retrieval(server, tmp_path):
    observations = []
    retrieve_study(
        create_connection(server), "1.2.3", tmp_path, lambda *_: observations.append(tuple(get_listening_addresses()))
    )
    assert set(observations) == {(("127.0.0.1", server.move_port),)}
    assert get_listening_addresses() == []


def test_move_closes_connection_from_unexpected_address(server, tmp_path):
    responses = []

    def connect_from_second_address(completed_count, total_count):
        with socket.create_connection(("127.0.0.1", server.move_port), 60, ("127.0.0.2", 0)) as client_socket:
            responses.append(client_socket.recv(1))

    result = retrieve_study(create_connection(server), "1.2.3", tmp_path, connect_from_second_address)
    assert set(responses) == {b""}
    assert not result.error_messages


def test_service_probe_reports_move_only_server(server):
    services = get_services_by_name(replace(server, move_port=0))
    assert services["Search (C-FIND)"].offered
    assert not services["Retrieval by C-GET"].offered
    assert services["Retrieval by C-MOVE"].offered
    assert services["Retrieval by C-MOVE"].advice == "To retrieve, enter a C-MOVE port here."


def test_service_probe_has_no_advice_if_move_is_configured(server):
    assert get_services_by_name(server)["Retrieval by C-MOVE"].advice == ""


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [({"move_port": 0}, "Test the connection"), ({"own_ae_title": "NEW"}, "register NEW")],
)
def test_retrieve_reports_missing_move_configuration(server, tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        retrieve_study(create_connection(replace(server, **overrides)), "1.2.3", tmp_path)


def test_retrieve_reports_unreachable_move_port(server, tmp_path):
    with pytest.raises(InputError, match="firewall"):
        retrieve_study(create_connection(replace(server, move_port=find_free_port())), "1.2.3", tmp_path)
