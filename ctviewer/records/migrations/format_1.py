"""Imports format 1: `settings.json`, `labels.json`, `unfinished.json` and `worklist/*.json`.

It has two steps, and may be interrupted at any point. `import_files` copies every record as unconfirmed, in one
transaction, and only then removes the files. `confirm_labels` then reads each labeled series for its fingerprint.
"""

import datetime
import json
import os
from collections.abc import Callable
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import xxhash

from ctviewer.errors import InputError
from ctviewer.imaging.fingerprint import create_patient_key
from ctviewer.inference.results.summary import ResultSummary
from ctviewer.readers.discovery import ProgressCallback, scan_paths
from ctviewer.readers.identity import SeriesIdentity, identify_series
from ctviewer.records.database import Database, encode_json
from ctviewer.records.labels import get_slice_key
from ctviewer.records.series import StoredSeries, delete_if_unreferenced, pack_paths, select_series, store_series
from ctviewer.records.settings import SettingsStore
from ctviewer.records.worklist import WorklistEntry, WorklistResult, WorklistStore, compute_result_key
from ctviewer.storage import find_unused_path

_NOT_ASSESSED_NOTE = "Not assessed: nodules, embolism, effusion, pneumothorax, lines. Research use only."


@dataclass(frozen=True)
class _Label:
    series: str
    label: str
    slice: int | None = None
    overrules: str | None = None
    time: str = ""
    reader: str = ""


@dataclass(frozen=True)
class _LabelFile:
    labels: tuple[_Label, ...] = ()
    places: dict[str, tuple[str, ...]] = field(default_factory=dict)
    format: Literal[1] = 1


@dataclass(frozen=True)
class _WorklistRow:
    key: str
    outcome: ResultSummary
    paths: tuple[str, ...]
    series: str = ""
    format: Literal[1] = 1


@dataclass(frozen=True)
class _UnfinishedJobFile:
    job: dict[str, Any] | None = None
    format: Literal[1] = 1


def _insert_unconfirmed_series(database: Database, key: str, paths: tuple[str, ...]) -> int:
    source = paths[0] if len(paths) == 1 else os.path.dirname(min(paths, default=""))
    statement = "INSERT OR IGNORE INTO series (source, paths, format_1_key) VALUES (?, ?, ?)"
    database.execute(statement, os.fsencode(source), pack_paths(paths), key)
    return database.query_value("SELECT id FROM series WHERE format_1_key = ?", key)


def _import_settings(database: Database, content: Any, _modified_time: str) -> None:
    settings = msgspec.convert(content, dict[str, Any])
    msgspec.convert(settings.pop("format", 1), Literal[1])
    SettingsStore(database).write(settings)


def _import_unfinished_job(database: Database, content: Any, _modified_time: str) -> None:
    if job := msgspec.convert(content, _UnfinishedJobFile).job:
        data = msgspec.convert(job.get("data"), dict[str, Any])
        job["data"] = {
            "folders": data.get("folders", []),
            "table": data.get("table"),
            "own_labels": bool(data.get("labels")),
        }
        SettingsStore(database).write({"unfinished_job": job})


def _import_labels(database: Database, content: Any, modified_time: str) -> None:
    label_file = msgspec.convert(content, _LabelFile)
    keys = dict.fromkeys(label.series for label in label_file.labels)
    series_ids = {key: _insert_unconfirmed_series(database, key, label_file.places.get(key, ())) for key in keys}
    for label in label_file.labels:
        database.execute(
            "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?, ?, '')",
            series_ids[label.series],
            0 if label.slice is None else label.slice + 1,
            label.slice,
            label.label,
            label.overrules,
            label.time or modified_time,
            label.reader,
        )


def _import_worklist_row(database: Database, content: Any, modified_time: str) -> None:
    row = msgspec.convert(content, _WorklistRow)
    summary = replace(row.outcome, note=_NOT_ASSESSED_NOTE)
    if summary.state in ("waiting", "failed"):
        patient = create_patient_key(summary.patient_id, summary.patient, "")
        WorklistStore(database).add_pending_entry(WorklistEntry(row.key, summary, row.paths, patient))
        return
    series_id = _insert_unconfirmed_series(database, row.series or row.key, row.paths)
    statement = "UPDATE series SET patient_id = ?, patient_name = ? WHERE id = ?"
    database.execute(statement, summary.patient_id, summary.patient, series_id)
    is_ct_stack = summary.slice_count > 1 and summary.modality == "CT"
    rank: tuple[bool | float, ...] = (is_ct_stack, summary.state == "analysed")
    if not is_ct_stack:
        is_negative = bool(summary.display_text) and summary.display_text not in summary.abnormal_probabilities
        rank += (not is_negative, max(summary.abnormal_probabilities.values(), default=0))
    statement = "INSERT OR REPLACE INTO worklist_results VALUES (?, ?, '', ?, ?)"
    database.execute(
        statement, series_id, row.key, modified_time, encode_json(WorklistResult(summary, rank, row.paths))
    )


def _format_timestamp(timestamp: float) -> str:
    return datetime.datetime.fromtimestamp(timestamp).isoformat(timespec="seconds")


def import_files(database: Database, directory: Path) -> list[str]:
    """Move the format 1 files in `directory` into `database`. Return a message for each damaged one, which is renamed.

    If `database` is in memory, the files are left unchanged.
    """
    importers: dict[Path, Callable[[Database, Any, str], None]] = {
        directory / "settings.json": _import_settings,
        directory / "labels.json": _import_labels,
        directory / "unfinished.json": _import_unfinished_job,
        **dict.fromkeys(sorted(directory.glob("worklist/[!.]*.json")), _import_worklist_row),
    }
    paths = [path for path in importers if path.is_file()]
    if not paths:
        return []
    damaged_paths = []
    with database.transaction():
        for path in paths:
            try:
                content = path.read_bytes()
                content_hash = xxhash.xxh3_128_hexdigest(content)
                if not database.query_value("SELECT 1 FROM migrated WHERE hash = ?", content_hash):
                    importers[path](database, json.loads(content), _format_timestamp(path.stat().st_mtime))
                    database.execute("INSERT INTO migrated VALUES (?)", content_hash)
            except FileNotFoundError:  # Another window has just imported it.
                pass
            except msgspec.ValidationError, ValueError, RecursionError, OSError:
                damaged_paths.append(path)
    if database.path:
        _remove_files(directory, paths, damaged_paths)
    names = dict.fromkeys("A row of the worklist" if path.parent != directory else path.name for path in damaged_paths)
    return [f"{name} is damaged or from a newer ctviewer. It was kept, unread, in your data folder." for name in names]


def _remove_files(directory: Path, paths: list[Path], damaged_paths: list[Path]) -> None:
    """Delete `paths` and the temporary files of interrupted writes. `damaged_paths` are renamed instead."""
    temporary_paths = [*directory.glob(".????????-*.json"), *directory.glob("worklist/.*.json")]
    for path in paths + temporary_paths:
        with suppress(OSError):
            if path in damaged_paths:
                stem = path.stem if path.parent == directory else f"worklist-{path.stem}"
                path.rename(find_unused_path(directory, f"{stem}-unreadable", ".json"))
            else:
                path.unlink()
    with suppress(OSError):
        (directory / "worklist").rmdir()


def _get_modified_time(identity: SeriesIdentity) -> str:
    """Return when the newest file of `identity` was modified, in the form of a record's time."""
    return _format_timestamp(
        max((os.stat(path).st_mtime for path in identity.paths if os.path.exists(path)), default=0)
    )


def matches_unconfirmed_series(stored: StoredSeries, identity: SeriesIdentity, analysis_time: str) -> bool:
    """Return whether `stored`, analyzed at `analysis_time`, is the series of `identity`.

    Format 1 identified a DICOM series by its UIDs, and any other image only by its path.
    """
    has_same_key = stored.format_1_key == identity.source_key
    return has_same_key and (bool(identity.metadata.series_uid) or _get_modified_time(identity) <= analysis_time)


def confirm_records(database: Database, identity: SeriesIdentity) -> None:
    """Assign to `identity` the unconfirmed records that have its key and are newer than its files."""
    for unconfirmed in select_series(database, "format_1_key = ?", identity.source_key):
        if unconfirmed.patient[:2] not in (("", ""), identity.metadata.patient[:2]):
            return
        condition = "series = ? AND time >= ?"
        parameters = (unconfirmed.id, _get_modified_time(identity))
        with database.transaction():
            series_id = store_series(database, identity)
            for (stored_index,) in database.execute(f"SELECT slice FROM labels WHERE {condition}", *parameters):
                if stored_index is None or stored_index in identity.source_indices:
                    index = None if stored_index is None else identity.source_indices.index(stored_index)
                    database.execute(
                        "UPDATE OR IGNORE labels SET series = ?, slice_hash = ?, slice = ? "
                        "WHERE series = ? AND slice IS ?",
                        series_id,
                        get_slice_key(identity, index),
                        index,
                        unconfirmed.id,
                        stored_index,
                    )
            statement = f"UPDATE OR IGNORE worklist_results SET series = ?, study = ? WHERE {condition}"
            database.execute(statement, series_id, compute_result_key(identity, series_id), *parameters)
            delete_if_unreferenced(database, unconfirmed.id)
            delete_if_unreferenced(database, series_id)


def _confirm_from_files(database: Database, unconfirmed: StoredSeries) -> None:
    for source in scan_paths(unconfirmed.paths).sources:
        if source.key == unconfirmed.format_1_key:
            with suppress(InputError):
                confirm_records(database, identify_series(source, source.read_series()))


def confirm_labels(database: Database, progress: ProgressCallback | None = None) -> None:
    """Search once for the files of each unconfirmed label. `progress` may raise to stop; the next call resumes."""
    condition = "format_1_key IS NOT NULL AND NOT searched AND id IN (SELECT series FROM labels)"
    pending_series = select_series(database, condition)
    for index, unconfirmed in enumerate(pending_series):
        if progress:
            progress(index, len(pending_series))
        _confirm_from_files(database, unconfirmed)
        database.execute("UPDATE series SET searched = TRUE WHERE id = ?", unconfirmed.id)
