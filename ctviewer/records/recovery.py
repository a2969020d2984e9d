"""Rebuilds a damaged database from its readable rows, and keeps a copy of the damaged file.

The file is rebuilt in place, in one transaction, so other windows continue with their open connections.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from ctviewer.records.corruption import fetch_valid_rows, is_corruption_error
from ctviewer.records.database import Database, DatabaseError
from ctviewer.records.salvage import copy_readable_rows, quote_identifier
from ctviewer.storage import find_unused_path


def recover_database(database: Database, repair: Callable[[Database], None]) -> str | None:
    """Rebuild the file of `database`, which must not be in a transaction. Return a message for the user.

    `repair` makes the recovered rows consistent before they are written. Returns None if the file is intact, as after
    a recovery by another window. Raises sqlite3.Error, DatabaseError or OSError with the file unchanged.
    """
    assert database.path
    path = database.path
    connection = database.connection
    # The file is closed last: on POSIX, closing any descriptor releases the process's locks on it.
    with path.open("rb") as damaged_file, _lock_exclusively(connection):
        if _is_intact(connection):
            return None
        backup_path = find_unused_path(path.parent, f"{path.stem}-unreadable", path.suffix)
        try:
            _write_backup(damaged_file, backup_path)
            _rebuild_from_backup(connection, backup_path, repair)
        except sqlite3.Error, DatabaseError, OSError:
            backup_path.unlink(missing_ok=True)
            raise
    return (
        "Your records were damaged. Those that were readable have been recovered, but others may be missing. "
        f"The damaged file is kept as {backup_path}."
    )


@contextmanager
def _lock_exclusively(connection: sqlite3.Connection) -> Iterator[None]:
    """Exclude other connections from the block. A file with a damaged header cannot be locked, or used by them."""
    (previous_mode,) = connection.execute("PRAGMA main.locking_mode").fetchone()
    with _suppress_corruption():
        connection.execute("BEGIN EXCLUSIVE")
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    try:
        connection.rollback()
        yield
    finally:
        with _suppress_corruption():
            connection.execute(f"PRAGMA locking_mode = {previous_mode}")
            connection.execute("PRAGMA user_version")  # The lock is released by the next read.


@contextmanager
def _suppress_corruption() -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if not is_corruption_error(error):
            raise


def _is_intact(connection: sqlite3.Connection) -> bool:
    with _suppress_corruption():
        for (table_name,) in fetch_valid_rows(connection, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
            fetch_valid_rows(connection, f"SELECT * FROM {quote_identifier(table_name)}")
        return connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    return False


def _write_backup(damaged_file: BinaryIO, backup_path: Path) -> None:
    with open(backup_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as backup_file:
        shutil.copyfileobj(damaged_file, backup_file)
        backup_file.flush()
        os.fsync(backup_file.fileno())


def _rebuild_from_backup(connection: sqlite3.Connection, backup_path: Path, repair: Callable[[Database], None]) -> None:
    """Replace the database of `connection` by the readable rows in `backup_path`."""
    with (
        closing(sqlite3.connect(f"{backup_path.absolute().as_uri()}?immutable=1", uri=True)) as source,
        closing(Database()) as recovered,
    ):
        copy_readable_rows(source, recovered.connection)
        repair(recovered)
        with _suppress_corruption():
            recovered.connection.backup(connection)
            return
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE, True)  # Ignores the damaged header.
        try:
            recovered.connection.backup(connection)
        finally:
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE, False)
