"""A connection to the SQLite file, with transactions that threads, windows and commands can share."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ctviewer.errors import InputError
from ctviewer.records.corruption import fetch_valid_rows, is_corruption_error

BUSY_TIMEOUT_S = 30


class DatabaseError(InputError):
    """The records could not be read or written, as on a full disk. `__cause__` is the `sqlite3.Error`."""


def encode_json(value: object) -> bytes:
    """Return `value` as JSON for a column. It is ASCII, so that a file name that is not valid Unicode survives."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def decode_json[T](content: bytes, value_type: type[T]) -> T:
    """Return `content`, which `encode_json` wrote, as a `value_type`."""
    return msgspec.convert(json.loads(content), value_type)


def _overwrite_with_zeros(path: Path) -> None:
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.flush()
        os.fsync(file.fileno())


class Database:
    """One connection, which any thread may use.

    It uses SQLite's rollback journal, not a write-ahead log: that works in a home directory on the network, and
    leaves no second file in which deleted text could remain.
    """

    def __init__(self, path: Path | None = None) -> None:
        """Open or create the file `path`, or a database in memory if it is None. Raises sqlite3.Error or OSError."""
        if path and not path.exists():  # Closing any descriptor of the file would release this process's locks on it.
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        self.path = path
        self.recover: Callable[[], None] | None = None
        """Rebuilds the file when a statement finds it damaged. The statement and its transaction are then repeated."""
        self._transaction_log: list[tuple[str, tuple[object, ...], list[Any]]] = []
        """The statement, parameters and rows of each step of the open transaction."""
        self._lock = threading.RLock()
        self.connection = sqlite3.connect(
            path or ":memory:", timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        for setting in ("foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY"):
            self.connection.execute(f"PRAGMA {setting}")

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Execute `statement` and return its rows. Outside a `transaction` it is one by itself."""
        with self._lock:
            if not self.connection.in_transaction:
                self._transaction_log.clear()
            try:
                rows = self._execute_with_recovery(statement, parameters)
            except (sqlite3.Error, UnicodeDecodeError, OSError) as error:
                raise DatabaseError(f"Your records could not be saved or read: {error}.") from error
            if self.connection.in_transaction:
                self._transaction_log.append((statement, parameters, rows.copy()))
            return rows

    def _execute_with_recovery(self, statement: str, parameters: tuple[object, ...]) -> list[Any]:
        try:
            return fetch_valid_rows(self.connection, statement, parameters)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if not (self.recover and is_corruption_error(error)):
                raise
        self.connection.rollback()
        self.recover()
        for logged_statement, logged_parameters, logged_rows in self._transaction_log:
            if self.connection.execute(logged_statement, logged_parameters).fetchall() != logged_rows:
                raise sqlite3.OperationalError("they changed during their recovery; repeat the last action")
        return fetch_valid_rows(self.connection, statement, parameters)

    def execute_script(self, script: str) -> None:
        """Execute the statements of `script`. Unlike `sqlite3.Connection.executescript`, it does not commit first."""
        statement = ""
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""

    def query_value(self, statement: str, *parameters: object) -> Any:
        """Return the first column of the first row of `statement`, or None if there is no row."""
        return next((row[0] for row in self.execute(statement, *parameters)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block atomic, and exclude other writers from it. Blocks may be nested."""
        with self._lock:
            if self.connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
            finally:
                if self.connection.in_transaction:
                    self.connection.rollback()

    @contextmanager
    def erase_deleted_data(self) -> Iterator[None]:
        """Overwrite every copy of the rows that the block deletes, in the file and in the rollback journal.

        SQLite would unlink the journal, which contains the original pages, without overwriting it. In exclusive
        locking mode it keeps the journal, which no other connection can use until the lock is released.
        """
        with self._lock:
            self.execute("BEGIN EXCLUSIVE")
            try:
                self.execute("PRAGMA locking_mode = EXCLUSIVE")
                self.execute("COMMIT")
                yield
                self.execute("VACUUM")  # secure_delete zeroes deleted rows, but not the old copies of moved rows.
                if self.path:
                    _overwrite_with_zeros(Path(f"{self.path.resolve()}-journal"))
            finally:
                self.execute("PRAGMA locking_mode = NORMAL")
                self.execute("PRAGMA user_version")  # The next read unlinks the journal and releases the lock.

    @property
    def data_version(self) -> int:
        """A number that changes whenever another connection has written."""
        return self.query_value("PRAGMA data_version")

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self.connection.close()
