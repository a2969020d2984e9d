"""The labels that a reader gives to a series or to one of its slices."""

import datetime
from collections import defaultdict
from dataclasses import dataclass, replace

from ctviewer.imaging.fingerprint import Fingerprint, PatientKey
from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.database import Database
from ctviewer.records.series import StoredSeries, delete_if_unreferenced, find_series_id, select_series, store_series

_COLUMNS = "label, slice, overrules, time, reader"


@dataclass(frozen=True)
class Label:
    """A reader's label for a series or a slice."""

    label: str
    slice: int | None = None
    """The slice's index in the series, or None for the whole series."""
    overrules: str | None = None
    """The model's predicted label at the time, if it differed."""
    time: str = ""
    reader: str = ""
    """Initials, which are asked for on a shared login."""


def get_timestamp() -> str:
    """Return the local time, in the ISO 8601 form that the records store."""
    return datetime.datetime.now().isoformat(timespec="seconds")


def get_slice_key(identity: SeriesIdentity, index: int | None) -> int:
    """Return the hash of slice `index`, which a label is stored under, or 0 if `index` is None."""
    return 0 if index is None else identity.fingerprint.slices[index]


class LabelStore:
    """The labels of one project. Each series can have a label in every project."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.project = ""

    def __len__(self) -> int:
        return self._database.query_value("SELECT count(*) FROM labels WHERE project = ?", self.project)

    def list_projects(self) -> list[str]:
        """Return the projects that have labels. The default project has an empty name."""
        return [name for (name,) in self._database.execute("SELECT DISTINCT project FROM labels")]

    def get_labels(self, identity: SeriesIdentity) -> dict[int | None, Label]:
        """Return the labels of `identity` by current slice index. That of the whole series is under None."""
        slice_hashes = identity.fingerprint.slices
        indices: dict[int, int | None] = {slice_hash: index for index, slice_hash in enumerate(slice_hashes)} | {
            0: None
        }
        labels: dict[int | None, Label] = {}
        statement = f"SELECT slice_hash, {_COLUMNS} FROM labels WHERE series = ? AND project = ? ORDER BY rowid"
        for slice_hash, *fields in self._database.execute(
            statement, find_series_id(self._database, identity), self.project
        ):
            label = Label(*fields)
            if label.slice is not None and slice_hashes[label.slice : label.slice + 1] == (slice_hash,):
                labels[label.slice] = label  # Of two identical slices, it stays on the one that was labeled.
            elif slice_hash in indices:
                labels[indices[slice_hash]] = replace(label, slice=indices[slice_hash])
        return labels

    def get_unconfirmed_label(self, identity: SeriesIdentity) -> str | None:
        """Return the unconfirmed series label that is stored under the `source_key` of `identity`, if any."""
        return self._database.query_value(
            "SELECT label FROM labels JOIN series ON series = id WHERE format_1_key = ? AND NOT slice_hash",
            identity.source_key,
        )

    def set_label(self, identity: SeriesIdentity, label: Label) -> None:
        """Store `label` for the series of `identity` or for one of its slices, replacing any earlier one."""
        with self._database.transaction():
            self._database.execute(
                f"INSERT OR REPLACE INTO labels (series, slice_hash, {_COLUMNS}, project) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                store_series(self._database, identity),
                get_slice_key(identity, label.slice),
                label.label,
                label.slice,
                label.overrules,
                label.time or get_timestamp(),
                label.reader,
                self.project,
            )
            # Giving an unconfirmed label again confirms it.
            for unconfirmed_series in select_series(self._database, "format_1_key = ?", identity.source_key):
                statement = "DELETE FROM labels WHERE series = ? AND label = ? AND slice IS ?"
                self._database.execute(statement, unconfirmed_series.id, label.label, label.slice)
                delete_if_unreferenced(self._database, unconfirmed_series.id)

    def remove_label(self, identity: SeriesIdentity, index: int | None) -> None:
        """Remove the label of slice `index`, or that of the whole series if `index` is None."""
        with self._database.transaction():
            if series_id := find_series_id(self._database, identity):
                statement = "DELETE FROM labels WHERE series = ? AND slice_hash = ? AND project = ?"
                self._database.execute(statement, series_id, get_slice_key(identity, index), self.project)
                delete_if_unreferenced(self._database, series_id)

    def correct_label(self, stored: StoredSeries, label: Label, name: str | None, reader: str) -> None:
        """Change `label` of the series `stored` to `name`, or remove it if `name` is None."""
        condition = "series = ? AND slice IS ? AND project = ?"
        parameters = (stored.id, label.slice, self.project)
        with self._database.transaction():
            if name is None:
                self._database.execute(f"DELETE FROM labels WHERE {condition}", *parameters)
                delete_if_unreferenced(self._database, stored.id)
            else:
                statement = f"UPDATE labels SET label = ?, overrules = NULL, time = ?, reader = ? WHERE {condition}"
                self._database.execute(statement, name, get_timestamp(), reader, *parameters)

    def _select_labeled_series(self) -> dict[int, StoredSeries]:
        return {stored.id: stored for stored in select_series(self._database, "id IN (SELECT series FROM labels)")}

    def index_by_slice(self) -> dict[tuple[PatientKey, int], list[tuple[Fingerprint, Label]]]:
        """Return the labels that apply to each slice, newest first, by its patient and its hash."""
        series_by_id = self._select_labeled_series()
        labels = defaultdict(list)
        statement = (
            f"SELECT series, slice_hash, {_COLUMNS} FROM labels WHERE project = ? ORDER BY time DESC, rowid DESC"
        )
        for series_id, labeled_hash, *fields in self._database.execute(statement, self.project):
            if fingerprint := series_id in series_by_id and series_by_id[series_id].fingerprint:
                entry = fingerprint, Label(*fields)
                for slice_hash in [labeled_hash] if labeled_hash else fingerprint.slices:
                    labels[fingerprint.patient, slice_hash].append(entry)
        return dict(labels)

    def find_label_by_slice(self, fingerprint: Fingerprint, slice_count: int) -> str | None:
        """Return the label of the series of about `slice_count` slices that has the one slice of `fingerprint`."""
        (slice_hash,) = fingerprint.slices
        patient_id, patient_name, birth_date = fingerprint.patient
        rows = self._database.execute(
            "SELECT label, patient_name FROM series JOIN labels ON series = id WHERE project = ? AND NOT slice_hash "
            "AND patient_id = ? AND birth_date = ? AND length(slice_hashes) BETWEEN ? AND ? "
            "AND instr(slice_hashes, ?) ORDER BY time DESC",
            self.project,
            patient_id,
            birth_date,
            4 * slice_count + 1,
            16 * slice_count - 1,
            slice_hash.to_bytes(8, "little", signed=True),
        )
        return next((label for label, name in rows if name.casefold() == patient_name), None)

    def list_labels(self) -> list[tuple[StoredSeries, Label]]:
        """Return every label with its series, oldest first."""
        statement = f"SELECT series, {_COLUMNS} FROM labels WHERE project = ? ORDER BY time, rowid"
        rows = self._database.execute(statement, self.project)
        series_by_id = self._select_labeled_series()
        return [(series_by_id[series_id], Label(*fields)) for series_id, *fields in rows if series_id in series_by_id]
