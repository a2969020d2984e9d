"""Reads the series at a command's input paths, and reports the files that were skipped."""

from collections.abc import Iterator
from pathlib import Path

from ctviewer.cli.output import print_message
from ctviewer.errors import InputError
from ctviewer.imaging.series import Series
from ctviewer.inference.selection import select_series
from ctviewer.readers.discovery import ScanResult, scan_paths
from ctviewer.readers.series_reader import SeriesReader


def serialize_skipped_files(scan_result: ScanResult) -> list[dict]:
    """Return the JSON objects of the files that `scan_result` skipped."""
    return [{"path": skipped_file.path, "reason": skipped_file.reason} for skipped_file in scan_result.skipped]


def format_skipped_files(scan_result: ScanResult) -> list[str]:
    """Return a line for each file that `scan_result` skipped."""
    return [f"Skipped {skipped_file.path}: {skipped_file.reason}." for skipped_file in scan_result.skipped]


def print_skipped_files(scan_result: ScanResult) -> None:
    """Print the files that `scan_result` skipped to standard error."""
    for line in format_skipped_files(scan_result):
        print_message(line)


def read_each_series(scan_result: ScanResult) -> Iterator[tuple[SeriesReader, Series]]:
    """Yield each series of `scan_result`, and then print the skipped files."""
    yield from scan_result.read_all()
    print_skipped_files(scan_result)


def read_primary_series(path: Path) -> Series:
    """Return the primary series of the study at `path`. Raises InputError if `path` contains several CT studies."""
    scan_result = scan_paths([path]).match_segmentations()
    ct_metadata = [source.header.metadata for source in scan_result.sources if source.header.priority.ct_stack]
    study_count = len({(metadata.patient, metadata.study_uid) for metadata in ct_metadata})
    if study_count > 1:
        raise InputError(f"{path} contains several studies ({study_count}); specify the directory of one.")
    scan_result.sources = select_series(scan_result.sources)
    _, series = next(scan_result.read_all())
    print_skipped_files(scan_result)
    return series
