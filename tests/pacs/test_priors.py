"""The search for a patient's prior studies, against Orthanc."""

from dataclasses import replace

import pytest

from ctviewer import load
from ctviewer.pacs.queries import find_priors

from factories import create_constant_image, run_cli_json, write_radiograph
from pacs_servers import create_connection, find_free_port, run_orthanc, store_files

DEFAULT_ATTRIBUTES = {"PatientBirthDate": "19600102", "StudyDate": "20200101", "StudyDescription": "Thorax"}
CURRENT_STUDY_UID = "2.1"
ATTRIBUTES_BY_STUDY = {
    CURRENT_STUDY_UID: {"StudyDate": "20240101"},
    "2.2": {},
    "2.3": {"StudyDescription": "", "StudyDate": "20210101"},
    "2.4": {"StudyDescription": "Knee left"},
    "2.5": {"StudyDate": "20250101"},
    "2.6": {"PatientName": "Test^Two"},
    "2.7": {"PatientBirthDate": "19700102"},
    "2.8": {"PatientID": "P11"},
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("studies")
    for study_uid, attributes in ATTRIBUTES_BY_STUDY.items():
        uids = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": f"{study_uid}.1"}
        write_radiograph(directory / study_uid, create_constant_image(1), **uids | DEFAULT_ATTRIBUTES | attributes)
    return directory


@pytest.fixture(scope="module")
def server(tmp_path_factory, input_directory):
    move_port = find_free_port()
    modalities = {"viewer": ["CTVIEWER", "127.0.0.1", move_port]}
    with run_orthanc(tmp_path_factory.mktemp("orthanc"), DicomModalities=modalities) as running_server:
        store_files(running_server, input_directory.iterdir())
        yield replace(running_server, move_port=move_port)


@pytest.fixture(scope="module")
def priors(server, input_directory):
    return find_priors(create_connection(server), load(input_directory / CURRENT_STUDY_UID)[0].header.metadata)


def test_find_priors_returns_preceding_chest_studies_of_same_patient(priors):
    assert [match.metadata.study_uid for match in priors.matches] == ["2.3", "2.2"]


def test_find_priors_warns_about_mismatched_name_or_birth_date(priors):
    assert priors.warning.startswith("2 with this ID")


def test_priors_command_retrieves_prior_studies(server, input_directory, tmp_path, capsys):
    options = ("--allow-unencrypted", "--move-port", server.move_port)
    run_cli_json(capsys, "pacs", "add", "A", server.host, server.port, "ARCHIVE", *options)
    run_cli_json(capsys, "pacs", "priors", "A", input_directory / CURRENT_STUDY_UID, "--out", tmp_path)
    assert {series.header.metadata.study_uid for series in load(tmp_path)} == {"2.2", "2.3"}
