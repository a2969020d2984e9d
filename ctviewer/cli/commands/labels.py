"""`ctviewer labels`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ctviewer.cli.inputs import print_skipped_files
from ctviewer.cli.options import add_csv_option, add_json_option, add_paths_argument, add_project_option
from ctviewer.cli.output import print_message, print_result
from ctviewer.export.labels import create_label_row, write_labels
from ctviewer.readers.discovery import scan_paths
from ctviewer.records.store import RecordStore
from ctviewer.storage import validate_output_path
from ctviewer.workspace.settings.user import open_settings


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_paths_argument(parser, is_required=False)
    add_project_option(parser)
    add_csv_option(parser)
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Print the labels of the series at `arguments.paths` or, without paths, every stored label."""
    if arguments.csv:
        validate_output_path(arguments.csv, arguments.overwrite, arguments.paths)
    with open_settings(print_message) as settings:
        records = settings.records
        if arguments.project is not None:
            records.labels.project = arguments.project
        rows = _find_labels(records, arguments.paths) if arguments.paths else _list_all_labels(records)
    if arguments.csv:
        write_labels(arguments.csv, rows)
    print_result(arguments, {"labels": rows}, list(map(_format_label, rows)) or ["There are no labels."])


def _find_labels(records: RecordStore, paths: Sequence[Path]) -> list[dict]:
    scan_result = scan_paths(paths)
    labeled_series = records.find_labeled_series(scan_result)
    rows = [
        create_label_row(identity.source, label, True) for _, identity, labels in labeled_series for label in labels
    ]
    print_skipped_files(scan_result)
    return rows


def _list_all_labels(records: RecordStore) -> list[dict]:
    records.confirm_labels()
    return [
        create_label_row(series.source, label, series.format_1_key is None)
        for series, label in records.labels.list_labels()
    ]


def _format_label(row: dict) -> str:
    location = row["source"] if row["slice"] is None else f"{row['source']}, slice {row['slice']}"
    return f"{location}: {row['label']}" if row["confirmed"] else f"{location}: {row['label']} (unconfirmed)"
