"""Lists and deletes the records of each patient."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ctviewer.imaging.fingerprint import PatientKey, compute_stored_key
from ctviewer.records.database import Database, decode_json
from ctviewer.records.series import select_series
from ctviewer.records.settings import SettingsStore
from ctviewer.records.worklist import WorklistEntry
from ctviewer.storage import write_bytes

_COUNT_QUERIES = {
    "labels": "SELECT series, count(*) FROM labels GROUP BY series",
    "measurements": "SELECT series, count(*) FROM annotations GROUP BY series",
    "comments": "SELECT min(id), 1 FROM series JOIN impressions USING (study) GROUP BY study",
    "worklist": "SELECT series, count(*) FROM worklist_results GROUP BY series",
}
_UNREADABLE_FILE_PATTERN = "*-unreadable*"


@dataclass(frozen=True)
class PatientHash:
    """A patient who occurs only in training or evaluation runs, which store a hash instead of the name and ID."""

    value: str


Key = PatientKey | str | PatientHash
"""A patient or, for images without patient details, their path."""


@dataclass
class PatientRecords:
    """A summary of one patient's records."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    """By record type: "series", "unconfirmed" (labels), "run cases" and the keys of `_COUNT_QUERIES`."""
    paths: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _RecentSetting:
    recent: tuple[tuple[str, ...], ...] = ()


class _RunCase(msgspec.Struct):
    path: str = msgspec.field(name="name")


def get_patient_key(patient: PatientKey, source: str) -> Key:
    """Return the key of `patient` or, if all its fields are empty, of the series at the path `source`."""
    return patient if any(patient) else source


def _hash_key(key: Key) -> str:
    """Return the value of `run_cases.patient` for `key`."""
    return key.value if isinstance(key, PatientHash) else compute_stored_key(key)


def _read_pending_entries(database: Database) -> list[WorklistEntry]:
    return [
        decode_json(content, WorklistEntry) for (content,) in database.execute("SELECT entry FROM worklist_pending")
    ]


def list_patients(databases: Sequence[Database]) -> dict[Key, PatientRecords]:
    """Return a summary of each patient's records in `databases`."""
    summaries: dict[Key, PatientRecords] = {}
    for database in databases:
        counts = {record_type: dict(database.execute(query)) for record_type, query in _COUNT_QUERIES.items()}
        for series in select_series(database):
            summary = summaries.setdefault(
                get_patient_key(series.patient, series.source), PatientRecords(series.patient_name)
            )
            summary.counts["series"] += 1
            for record_type, count_by_series in counts.items():
                summary.counts[record_type] += count_by_series.get(series.id, 0)
            if series.format_1_key is not None:
                summary.counts["unconfirmed"] += counts["labels"].get(series.id, 0)
            summary.paths.add(series.source)
        for entry in _read_pending_entries(database):
            source = entry.summary.source
            summary = summaries.setdefault(
                get_patient_key(entry.patient, source), PatientRecords(entry.summary.patient)
            )
            summary.counts["worklist"] += 1
            summary.paths.add(source)
    for database in databases:
        _add_run_cases(database, summaries)
    return summaries


def _add_run_cases(database: Database, summaries: dict[Key, PatientRecords]) -> None:
    """Count the rows of `run_cases` in `summaries`, and add the patients who have no other record."""
    keys_by_hash = {_hash_key(key): key for key in summaries}
    statement = "SELECT patient, count(*), min(place) AS place FROM run_cases GROUP BY patient"
    for patient_hash, case_count, content in database.execute(statement):
        path = decode_json(content, _RunCase).path
        default_key = path if compute_stored_key(path) == patient_hash else PatientHash(patient_hash)
        summary = summaries.setdefault(keys_by_hash.get(patient_hash, default_key), PatientRecords(""))
        summary.counts["run cases"] += case_count
        summary.paths.add(path)


def _paths_overlap(first_path: str, second_path: str) -> bool:
    return Path(first_path).is_relative_to(second_path) or Path(second_path).is_relative_to(first_path)


def delete_patient(database: Database, key: Key) -> set[str]:
    """Delete the records of the patient `key`, and their recent paths. Return the deleted names, ID and paths.

    Format 1 stored no birth date, and no patient with a label. Its unconfirmed records are therefore deleted if they
    have the patient's ID and name, or one of the patient's paths.
    """
    format_1_keys = {key, (key[0], key[1], "")} if isinstance(key, tuple) else {key}
    with database.transaction():
        all_series = select_series(database)
        deleted_series = [
            series
            for series in all_series
            if get_patient_key(series.patient, series.source) in ({key} if series.fingerprint else format_1_keys)
        ]
        pending_entries = _read_pending_entries(database)
        entries = [
            entry for entry in pending_entries if get_patient_key(entry.patient, entry.summary.source) in format_1_keys
        ]
        run_cases = database.execute("DELETE FROM run_cases WHERE patient = ? RETURNING place", _hash_key(key))
        paths = {series.source for series in deleted_series} | {entry.summary.source for entry in entries}
        paths |= {decode_json(content, _RunCase).path for (content,) in run_cases}
        deleted_series += [
            series
            for series in all_series
            if not (series.fingerprint or any(series.patient)) and series.source in paths
        ]
        for series in deleted_series:
            database.execute("DELETE FROM series WHERE id = ?", series.id)
        for entry in entries:
            database.execute("DELETE FROM worklist_pending WHERE study = ?", entry.key)
        _remove_recent_paths(SettingsStore(database), paths)
    names = {series.patient_name for series in deleted_series} | {entry.summary.patient for entry in entries}
    return paths | names | ({key[0]} if isinstance(key, tuple) else set())


def _remove_recent_paths(settings: SettingsStore, deleted_paths: set[str]) -> None:
    remaining_entries = [
        paths
        for paths in settings.read(_RecentSetting).recent
        if not any(_paths_overlap(path, deleted_path) for path in paths for deleted_path in deleted_paths)
    ]
    settings.write({"recent": remaining_entries})


def delete_all(database: Database) -> None:
    """Delete every patient's records, and the recent paths."""
    with database.transaction():
        for table in ("series", "worklist_pending", "run_cases"):
            database.execute(f"DELETE FROM {table}")
        SettingsStore(database).write({"recent": ()})


def redact_unreadable_files(directory: Path, texts: set[str] | None) -> None:
    """Replace `texts` in the unreadable JSON files in `directory`. If `texts` is None, delete every unreadable file."""
    for path in directory.glob(_UNREADABLE_FILE_PATTERN):
        if texts is None:
            path.unlink()
        elif path.suffix == ".json":
            content = path.read_bytes()
            for text in sorted(filter(None, texts), key=len, reverse=True):
                for ensure_ascii in (True, False):
                    quoted_text = os.fsencode(json.dumps(text, ensure_ascii=ensure_ascii))
                    if os.sep in text:  # A path matches as a prefix, but a short ID only as a whole string.
                        content = content.replace(quoted_text[:-1], b'"deleted')
                    else:
                        content = content.replace(quoted_text, b'"deleted"')
            write_bytes(path, content)
