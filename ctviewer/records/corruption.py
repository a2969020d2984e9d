"""Detects damage to the database, including damaged values that SQLite returns without an error."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

_JSON_COLUMNS = frozenset({"annotation", "assertion", "entry", "mark", "outdated_pairing", "place", "result", "view"})
"""A value that continues on an overflow page can be damaged while the structure of the file stays valid."""


class InvalidJsonError(sqlite3.DatabaseError):
    """A value in a JSON column cannot be parsed."""


def is_corruption_error(error: BaseException | None) -> bool:
    """Return whether `error` means that the database is damaged."""
    if isinstance(error, InvalidJsonError | UnicodeDecodeError):  # SQLite's error message can quote a damaged schema.
        return True
    if isinstance(error, sqlite3.OperationalError) and str(error).startswith("Could not decode to UTF-8"):
        return True
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def fetch_valid_rows(connection: sqlite3.Connection, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
    """Return the rows of `statement`. Raises InvalidJsonError if a value of a JSON column is damaged."""
    cursor = connection.execute(statement, parameters)
    rows = cursor.fetchall()
    for column_index, (column_name, *_) in enumerate(cursor.description or ()):
        if column_name in _JSON_COLUMNS and not all(_is_json_or_null(row[column_index]) for row in rows):
            raise InvalidJsonError(f"a value of the column {column_name} is damaged")
    return rows


def _is_json_or_null(content: Any) -> bool:
    try:
        msgspec.json.decode(b"null" if content is None else content, type=msgspec.Raw)
    except msgspec.DecodeError, TypeError:
        try:
            json.loads(content)  # Slower, but it accepts the NaN and the lone surrogates that `encode_json` writes.
        except ValueError, TypeError:
            return False
    return True
