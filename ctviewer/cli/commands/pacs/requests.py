"""The `pacs` actions that send requests to a server."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ctviewer.cli.output import Table, print_message, print_result
from ctviewer.errors import InputError
from ctviewer.pacs.connection import Connection
from ctviewer.pacs.queries import Query, QueryResult, find_priors, find_studies
from ctviewer.pacs.retrieval import retrieve_study
from ctviewer.pacs.sending import send_results
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.studies import group_studies
from ctviewer.workspace.settings.servers import ServerList

_Output = tuple[dict, list[str | Table]]
"""The JSON result and the text blocks of an action."""
_RequestHandler = Callable[[Connection, Namespace], _Output]
_STUDY_HEADINGS = ("Study UID", "Date", "Patient", "Patient ID", "Accession", "Description", "Modalities", "Images")


def add_actions(add_action_parser: Callable[[str, str], ArgumentParser]) -> None:
    """Add these actions with `add_action_parser(name, summary)`."""

    def add_request_parser(name: str, summary: str, handler: _RequestHandler) -> ArgumentParser:
        parser = add_action_parser(name, summary)
        parser.set_defaults(run_action=partial(_run_request, handler))
        return parser

    add_request_parser("echo", "test the connection", _send_echo)
    add_request_parser("test", "list the services that the server supports", _probe_services)

    parser = add_request_parser("search", "search for studies", _search_studies)
    for flag in ("--patient-name", "--patient-id", "--accession", "--modality"):
        parser.add_argument(flag, default="", metavar="TEXT")
    for flag in ("--since", "--until"):
        parser.add_argument(flag, default="", metavar="YYYY-MM-DD")

    parser = add_request_parser("priors", "search for a patient's prior chest studies", _search_priors)
    parser.add_argument("path", type=Path, metavar="PATH", help="the current study")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also retrieve the priors into this directory")

    parser = add_request_parser("retrieve", "retrieve a study", _retrieve_study)
    parser.add_argument("study_uid", metavar="STUDY_UID")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the output directory")

    parser = add_request_parser("send", "send DICOM results", _send_files)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a file from ctviewer export")


def _run_request(handler: _RequestHandler, arguments: Namespace, server_list: ServerList) -> None:
    """Connect and print the output of `handler`. Raises InputError afterwards if a retrieval is incomplete."""
    connection = server_list.connect(server_list.find_server(arguments.server_name))
    result, text_blocks = handler(connection, arguments)
    print_message(connection.encryption_message)
    print_result(arguments, result | {"encrypted": connection.encrypted}, text_blocks)
    if result.get("problems"):
        raise InputError(f"The study is incomplete, and is marked so: {result['problems'][0]}")


def _send_echo(connection: Connection, arguments: Namespace) -> _Output:
    connection.verify_connection()
    return {"ok": True}, [f"{connection.server.name} answered."]


def _probe_services(connection: Connection, arguments: Namespace) -> _Output:
    services = connection.probe_services()
    json_services = [
        {"name": service.name, "offered": service.offered, "advice": service.advice} for service in services
    ]
    return {"services": json_services}, [service.description for service in services]


def _send_files(connection: Connection, arguments: Namespace) -> _Output:
    send_results(connection, [path.read_bytes() for path in arguments.files])
    file_count = len(arguments.files)
    return {"sent": file_count}, [f"Sent {file_count} to {connection.server.name}."]


def _retrieve_study(connection: Connection, arguments: Namespace) -> _Output:
    retrieval = retrieve_study(connection, arguments.study_uid, arguments.out)
    directory = str(retrieval.directory)
    return {"folder": directory, "images": retrieval.instance_count, "problems": retrieval.error_messages}, [directory]


def _search_studies(connection: Connection, arguments: Namespace) -> _Output:
    query = Query(
        patient_name=arguments.patient_name,
        patient_id=arguments.patient_id,
        accession=arguments.accession,
        since=arguments.since,
        until=arguments.until,
        modality=arguments.modality,
    )
    return _report_matches(find_studies(connection, query))


def _search_priors(connection: Connection, arguments: Namespace) -> _Output:
    scan_result = scan_paths([arguments.path])
    studies = group_studies(scan_result.sources)
    if not studies:
        raise InputError(scan_result.format_error_message())
    if len({study.metadata.patient for study in studies}) > 1:
        raise InputError(f"{arguments.path} contains several patients; specify one study.")
    current_metadata = studies[0].metadata
    matches = find_priors(connection, current_metadata)
    result, text_blocks = _report_matches(matches)
    if arguments.out:
        retrievals = [
            retrieve_study(connection, match.metadata.study_uid, arguments.out, patient=current_metadata.patient)
            for match in matches.matches
        ]
        result["folders"] = [str(retrieval.directory) for retrieval in retrievals]
        result["problems"] = [message for retrieval in retrievals for message in retrieval.error_messages]
        text_blocks += result["folders"]
    return result, text_blocks


def _report_matches(matches: QueryResult) -> _Output:
    """Print the warning of `matches`, if any, and return their output."""
    if matches.warning:
        print_message(matches.warning)
    json_studies = [
        {
            "study_uid": match.metadata.study_uid,
            "when": match.metadata.study_datetime,
            "patient_name": match.metadata.patient_name,
            "patient_id": match.metadata.patient_id,
            "accession": match.metadata.accession,
            "study_description": match.metadata.study_description,
            "modalities": match.modalities,
            "images": match.instance_count,
        }
        for match in matches.matches
    ]
    rows = [[str(value or "-") for value in study.values()] for study in json_studies]
    return {"studies": json_studies, "warning": matches.warning or None}, [Table(rows, _STUDY_HEADINGS)]
