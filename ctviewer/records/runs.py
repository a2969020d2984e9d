"""The results of training and testing, and how often each test set has been used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ctviewer.errors import InputError
from ctviewer.records.database import Database
from ctviewer.records.labels import get_timestamp


@dataclass(frozen=True)
class StoredRun:
    """A row of the list of runs."""

    id: int
    title: str
    time: str


class RunStore:
    """What identifies a patient is stored apart from the metrics, so that it can be deleted alone."""

    def __init__(self, run_database: Database, test_set_database: Database) -> None:
        self._runs = run_database
        self._tests = test_set_database

    def add_run(self, title: str, results: bytes, case_references: Sequence[tuple[str, bytes]]) -> int:
        """Store a run and return its ID. `case_references` has each case's patient key and encoded reference."""
        with self._runs.transaction():
            statement = "INSERT INTO runs (title, time, results) VALUES (?, ?, ?) RETURNING id"
            run_id = self._runs.query_value(statement, title, get_timestamp(), results)
            for index, (patient_key, reference) in enumerate(case_references):
                self._runs.execute("INSERT INTO run_cases VALUES (?, ?, ?, ?)", run_id, index, patient_key, reference)
        return run_id

    def list_runs(self) -> list[StoredRun]:
        """Return every run, newest first."""
        return [StoredRun(*row) for row in self._runs.execute("SELECT id, title, time FROM runs ORDER BY id DESC")]

    def read_run(self, run_id: int) -> tuple[bytes, dict[int, bytes]]:
        """Return the results of run `run_id`, and by index the references of its cases that were not deleted."""
        if (results := self._runs.query_value("SELECT results FROM runs WHERE id = ?", run_id)) is None:
            raise InputError(f"There is no run {run_id}; `ctviewer runs` lists them.")
        return results, dict(self._runs.execute("SELECT number, place FROM run_cases WHERE run = ?", run_id))

    def delete_run(self, run_id: int) -> None:
        """Delete run `run_id`. Its use of its test set still counts."""
        self._runs.execute("DELETE FROM runs WHERE id = ?", run_id)

    def count_test_set_uses(self, hashes: Iterable[int]) -> int:
        """Return how many recorded test sets contain at least half of the cases with `hashes`."""
        case_hashes = np.unique(np.fromiter(hashes, "<i8"))
        test_sets = (np.frombuffer(content, "<i8") for (content,) in self._tests.execute("SELECT hashes FROM tests"))
        return sum(2 * int(np.isin(case_hashes, test_set).sum()) >= len(case_hashes) > 0 for test_set in test_sets)

    def record_test_set_use(self, hashes: Sequence[int]) -> int:
        """Record a test on the cases with `hashes`, and return how often they have now been used."""
        self._tests.execute("INSERT INTO tests VALUES (?)", np.unique(np.array(hashes, "<i8")).tobytes())
        return self.count_test_set_uses(hashes)
