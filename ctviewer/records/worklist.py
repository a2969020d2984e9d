"""The stored worklist. A result belongs to a series, and an entry shows the result that represents its study."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field

import msgspec

from ctviewer.imaging.fingerprint import PatientKey, compute_stored_key, create_patient_key
from ctviewer.inference.results.summary import ResultSummary
from ctviewer.readers.identity import SeriesIdentity
from ctviewer.readers.studies import Study
from ctviewer.records.database import Database, decode_json, encode_json
from ctviewer.records.labels import get_timestamp
from ctviewer.records.series import (
    StoredSeries,
    delete_if_unreferenced,
    find_series_id,
    get_study_key,
    move_series,
    select_series,
    store_series,
)

_KEY_IN_JSON_ARRAY = "study IN (SELECT value FROM json_each(?))"


def compute_study_key(study: Study) -> str:
    """Return the key of the pending entry for `study`. Without a Study Instance UID, it is derived from the files."""
    return get_study_key(study.metadata) or compute_stored_key(study.primary_source.key)


def compute_result_key(identity: SeriesIdentity, row_id: int) -> str:
    """Return the key of the entry that shows the result for the series `identity`, whose ID is `row_id`."""
    return get_study_key(identity.metadata) or f"series {row_id}"


class WorklistEntry(msgspec.Struct, frozen=True):
    """One study in the worklist."""

    key: str = msgspec.field(name="key")
    summary: ResultSummary = msgspec.field(name="outcome")
    paths: tuple[str, ...] = msgspec.field(name="paths")
    """The paths that contain the study."""
    patient: PatientKey = msgspec.field(default=("", "", ""), name="patient")
    series_id: int | None = msgspec.field(default=None, name="series")
    """The ID of the series that `summary` describes; None if the entry is waiting or has failed."""


class WorklistResult(msgspec.Struct, frozen=True):
    """The stored result for one series of a study. The one with the greatest `rank` represents the study."""

    summary: ResultSummary = msgspec.field(name="outcome")
    rank: tuple[bool | float, ...] = msgspec.field(name="rank")
    study_paths: tuple[str, ...] = msgspec.field(name="study_paths")
    file_signature: str = msgspec.field(default="", name="source_stamp")


@dataclass(frozen=True)
class DiscoveredStudy:
    """A study of which only the headers have been read."""

    entry: WorklistEntry
    signature: str = ""
    """Changes with the study's files and with the model, but not when the files are moved."""
    locations: Mapping[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    """The source and the paths of each series, by its file signature."""


class WorklistStore:
    """The tables `worklist_pending` and `worklist_results`. A method that changes entries returns their keys."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.transaction = database.transaction

    def get_entries(self, keys: Iterable[str] | None = None) -> dict[str, WorklistEntry]:
        """Return the existing entries among `keys`, or all entries if `keys` is None."""
        condition = "TRUE" if keys is None else _KEY_IN_JSON_ARRAY
        parameters = () if keys is None else (encode_json(list(keys)).decode(),)
        result_rows = self._database.execute(
            "SELECT study, result, id, patient_id, patient_name, birth_date "
            "FROM worklist_results JOIN (SELECT id, patient_id, patient_name, birth_date FROM series) ON series = id "
            f"WHERE {condition}",
            *parameters,
        )
        results_by_key: dict[str, list[tuple[WorklistResult, int, PatientKey]]] = defaultdict(list)
        for key, content, row_id, *patient_fields in result_rows:
            results_by_key[key].append(
                (decode_json(content, WorklistResult), row_id, create_patient_key(*patient_fields))
            )
        entries = {}
        for key, study_results in results_by_key.items():
            best_result, row_id, patient = max(study_results, key=lambda item: item[0].rank)
            paths = tuple(dict.fromkeys(path for result, _, _ in study_results for path in result.study_paths))
            entries[key] = WorklistEntry(key, best_result.summary, paths, patient, row_id)
        pending_rows = self._database.execute(
            f"SELECT study, entry FROM worklist_pending WHERE {condition}", *parameters
        )
        return entries | {key: decode_json(content, WorklistEntry) for key, content in pending_rows}

    def get_series(self, entry: WorklistEntry) -> StoredSeries | None:
        """Return the series that `entry.summary` describes."""
        return next(iter(select_series(self._database, "id = ?", entry.series_id)), None)

    def get_entry_key(self, identity: SeriesIdentity) -> str:
        """Return the key of the entry that the series `identity` belongs to, whether or not that entry exists."""
        row_id = find_series_id(self._database, identity) or 0
        return self._get_stored_entry_key(row_id) or compute_result_key(identity, row_id)

    def _get_stored_entry_key(self, row_id: int) -> str | None:
        return self._database.query_value("SELECT study FROM worklist_results WHERE series = ?", row_id)

    def _get_pending_entry(self, key: str) -> WorklistEntry | None:
        content = self._database.query_value("SELECT entry FROM worklist_pending WHERE study = ?", key)
        return decode_json(content, WorklistEntry) if content else None

    def get_analysis_time(self, series: StoredSeries) -> str:
        """Return the time at which `series` was analyzed, or an empty string."""
        return self._database.query_value("SELECT time FROM worklist_results WHERE series = ?", series.id) or ""

    def get_change_token(self) -> object:
        """Return a value that changes with the entries, and is cheaper to read than they are."""
        return self._database.execute(
            "SELECT count(*), total(series), max(time), total(length(result)) FROM worklist_results "
            "UNION ALL SELECT count(*), 0, 0, total(length(entry)) FROM worklist_pending"
        )

    def add_studies(self, studies: Iterable[DiscoveredStudy]) -> list[str]:
        """Add `studies` as pending entries. For one whose signature has results, only its paths are updated."""
        keys = []
        with self._database.transaction():
            for study in studies:
                keys += self._update_locations(study) or self.add_pending_entry(study.entry)
        return keys

    def _update_locations(self, study: DiscoveredStudy) -> list[str]:
        rows = self._database.execute(
            "SELECT series, study, result FROM worklist_results WHERE stamp = ? AND stamp != ''", study.signature
        )
        for row_id, _, content in rows:
            result = decode_json(content, WorklistResult)
            source, paths = study.locations[result.file_signature]
            summary = replace(result.summary, source=source)
            result = replace(result, summary=summary, study_paths=study.entry.paths)
            self._database.execute(
                "UPDATE worklist_results SET result = ? WHERE series = ?", encode_json(result), row_id
            )
            move_series(self._database, select_series(self._database, "id = ?", row_id)[0], source, paths)
        return [key for _, key, _ in rows]

    def add_pending_entry(self, entry: WorklistEntry) -> list[str]:
        """Store a waiting or failed `entry`. The paths of a waiting entry with the same key are merged into it."""
        with self._database.transaction():
            existing_entry = self._get_pending_entry(entry.key)
            if existing_entry and existing_entry.summary.state == "waiting":
                merged_paths = tuple(dict.fromkeys(existing_entry.paths + entry.paths))
                entry = replace(entry, paths=merged_paths)
            self._database.execute(
                "INSERT OR REPLACE INTO worklist_pending VALUES (?, ?)", entry.key, encode_json(entry)
            )
        return [entry.key]

    def mark_failed(self, entry: WorklistEntry, reason: str) -> list[str]:
        """Mark the pending `entry` as failed, unless it has been removed."""
        summary = replace(entry.summary, state="failed", reason=reason)
        failed_entry = replace(entry, summary=summary)
        self._database.execute(
            "UPDATE worklist_pending SET entry = ? WHERE study = ?", encode_json(failed_entry), entry.key
        )
        return [entry.key]

    def store_results(
        self, entry: WorklistEntry, signature: str, results: Sequence[tuple[SeriesIdentity, WorklistResult]]
    ) -> list[str]:
        """Store `results` for the pending `entry`, unless it has been removed. Results of other series are retained."""
        with self._database.transaction():
            pending_entry = self._get_pending_entry(entry.key)
            if pending_entry is None:
                return []
            if pending_entry.paths == entry.paths:  # Otherwise files have been added, and the entry stays pending.
                self._database.execute("DELETE FROM worklist_pending WHERE study = ?", entry.key)
            keys = [entry.key]
            for identity, result in results:
                row_id = store_series(self._database, identity)
                key = compute_result_key(identity, row_id)
                previous_key = self._get_stored_entry_key(row_id) or key
                keys += [key, previous_key, *self._detach_replaced_series(key, row_id, identity)]
                statement = "INSERT OR REPLACE INTO worklist_results VALUES (?, ?, ?, ?, ?)"
                self._database.execute(statement, row_id, key, signature, get_timestamp(), encode_json(result))
        return keys

    def _detach_replaced_series(self, key: str, row_id: int, identity: SeriesIdentity) -> list[str]:
        """Move each series of the entry `key` whose files now contain the series `identity` to a separate entry."""
        condition = "id != ? AND id IN (SELECT series FROM worklist_results WHERE study = ?)"
        new_keys = []
        for series in select_series(self._database, condition, row_id, key):
            if series.paths == identity.paths:
                new_key = f"series {series.id}"
                self._database.execute("UPDATE worklist_results SET study = ? WHERE series = ?", new_key, series.id)
                new_keys.append(new_key)
        return new_keys

    def remove_entries(self, keys: Sequence[str]) -> None:
        """Remove the entries with `keys`, and the cached results of their series that were never viewed."""
        keys_json = encode_json(keys).decode()
        with self._database.transaction():
            self._database.execute(f"DELETE FROM worklist_pending WHERE {_KEY_IN_JSON_ARRAY}", keys_json)
            statement = f"DELETE FROM worklist_results WHERE {_KEY_IN_JSON_ARRAY} RETURNING series"
            for (row_id,) in self._database.execute(statement, keys_json):
                self._database.execute(
                    "DELETE FROM analyses WHERE series = ?1 AND NOT EXISTS (SELECT 1 FROM views WHERE series = ?1)",
                    row_id,
                )
                delete_if_unreferenced(self._database, row_id)
