"""Opens the database in the current format, and recovers it when it is damaged."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from ctviewer.records.corruption import is_corruption_error
from ctviewer.records.database import Database, DatabaseError
from ctviewer.records.migrations.schema import upgrade_schema
from ctviewer.records.series import rebuild_series_index
from ctviewer.records.studies import delete_orphaned_reports


def create_memory_database() -> Database:
    """Return an empty database in memory."""
    database = Database()
    upgrade_schema(database)
    return database


def open_database(path: Path, report_error: Callable[[str], None]) -> Database:
    """Open and upgrade the user's database at `path`. It never raises, because the app must start regardless.

    A damaged file is recovered, now or when a statement reaches the damage. One that cannot be opened is left
    unchanged, and replaced by a database in memory. `report_error` receives a message in each case, on any thread.
    """
    try:
        database = Database(path)
        try:
            _prepare_database(database, report_error)
        except BaseException:
            database.close()
            raise
    except (sqlite3.Error, DatabaseError, OSError) as error:
        cause = error.__cause__ or error
        reason = cause.strerror if isinstance(cause, OSError) else cause
        report_error(f"Nothing can be saved, as your records cannot be opened in {path.parent}: {reason}.")
        return create_memory_database()
    return database


def _prepare_database(database: Database, report_error: Callable[[str], None]) -> None:
    def recover() -> None:
        from ctviewer.records.recovery import recover_database

        if message := recover_database(database, _repair_recovered_rows):
            report_error(message)

    try:
        upgrade_schema(database)
        database.execute("SELECT * FROM settings")  # The app cannot start without them.
    except DatabaseError as error:
        if not is_corruption_error(error.__cause__):
            raise
        recover()
        upgrade_schema(database)
    database.recover = recover


def _repair_recovered_rows(database: Database) -> None:
    upgrade_schema(database)
    delete_orphaned_reports(database)
    rebuild_series_index(database)
