"""Copies the readable rows of a damaged SQLite database. It is independent of the schema."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from ctviewer.records.corruption import fetch_valid_rows

_MAX_ROWID_GAP = 20_000
"""How many row IDs are probed after the last readable row, if the end of the table is unreadable."""
_READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)
"""An error message can quote damaged text, and a damaged length field can exceed the available memory."""


def copy_readable_rows(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Copy the schema and the readable rows of `source` to the empty database `target`.

    Rows whose foreign key refers to a lost row are not copied. If the schema is unreadable, `target` stays empty.
    """
    target.execute("PRAGMA foreign_keys = OFF")  # A table may be copied before the one that it refers to.
    try:
        source.execute("PRAGMA writable_schema = ON")  # Also permits reading a file that is shorter than it declares.
        (user_version,) = source.execute("PRAGMA user_version").fetchone()
        schema = source.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL").fetchall()
        target.execute("BEGIN")
        for _, name, statement in sorted(schema, key=lambda entry: entry[0] != "table"):
            if not name.startswith("sqlite_"):
                target.execute(statement)
    except _READ_ERRORS:
        target.rollback()
        return
    target.execute(f"PRAGMA user_version = {user_version}")
    # sqlite_sequence comes first: it keeps the IDs of lost rows from being reused, and later inserts only raise it.
    table_names = sorted((name for type_name, name, _ in schema if type_name == "table"), key="sqlite_sequence".__ne__)
    for table_name in table_names:
        _copy_table(source, target, table_name)
    _delete_orphaned_rows(target)
    target.commit()


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table_name: str) -> None:
    """Copy each row of `table_name` separately, so that an unreadable row does not affect the others."""
    table = quote_identifier(table_name)
    (is_without_rowid,) = target.execute("SELECT wr FROM pragma_table_list(?)", [table_name]).fetchone()
    key_names = target.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table_name])
    key_columns = [quote_identifier(name) for (name,) in key_names] if is_without_rowid else ["rowid"]
    # In a WITHOUT ROWID table, a row of an interior page is reached through either of its two child pages.
    condition = f"{_compare_key(key_columns, '>=')} AND {_compare_key(key_columns, '<=')}"
    statements = [
        f"SELECT * FROM {table} NOT INDEXED WHERE {condition} ORDER BY {_format_order(key_columns, direction)} LIMIT 1"
        for direction in ("ASC", "DESC")
    ]
    for key in _list_keys(source, table, key_columns):
        for statement in statements:
            with suppress(*_READ_ERRORS):
                for row in fetch_valid_rows(source, statement, key + key):
                    target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' for _ in row)})", row)
                break


def _format_order(key_columns: list[str], direction: str) -> str:
    return ", ".join(f"{column} {direction}" for column in key_columns)


def _compare_key(key_columns: list[str], operator: str) -> str:
    return f"({', '.join(key_columns)}) {operator} ({', '.join('?' for _ in key_columns)})"


def _list_keys(source: sqlite3.Connection, table: str, key_columns: list[str]) -> list[tuple]:
    """Return the keys that `table` may contain, in ascending order."""
    leading_keys: list[tuple] = []
    with suppress(*_READ_ERRORS):
        leading_keys.extend(_scan_keys(source, table, key_columns, is_descending=False))
        return leading_keys
    trailing_keys: list[tuple] = []
    with suppress(*_READ_ERRORS):
        trailing_keys.extend(_scan_keys(source, table, key_columns, is_descending=True))
    trailing_keys.reverse()
    middle_keys = []
    if key_columns == ["rowid"]:  # Readable pages may lie between two damaged ones.
        first_rowid = leading_keys[-1][0] + 1 if leading_keys else 1
        gap = trailing_keys[0][0] - first_rowid if trailing_keys else _MAX_ROWID_GAP
        middle_keys = [(first_rowid + offset,) for offset in range(min(gap, _MAX_ROWID_GAP))]
    return list(dict.fromkeys(leading_keys + middle_keys + trailing_keys))


def _scan_keys(source: sqlite3.Connection, table: str, key_columns: list[str], is_descending: bool) -> Iterator[tuple]:
    """Yield the keys of `table`, with a query for each: a cursor reads ahead, and drops the row before an error."""
    select = f"SELECT {', '.join(key_columns)} FROM {table} NOT INDEXED"
    order = _format_order(key_columns, "DESC" if is_descending else "ASC")
    select_next = f"{select} WHERE {_compare_key(key_columns, '<' if is_descending else '>')} ORDER BY {order} LIMIT 1"
    visited_keys = set()
    key = source.execute(f"{select} ORDER BY {order} LIMIT 1").fetchone()
    while key:
        if key in visited_keys:
            raise sqlite3.DatabaseError(f"The keys of {table} are out of order.")
        visited_keys.add(key)
        yield key
        key = source.execute(select_next, key).fetchone()


def _delete_orphaned_rows(target: sqlite3.Connection) -> None:
    """Delete the rows whose single-column foreign key refers to a missing row ID."""
    foreign_keys = target.execute(
        'SELECT name, "from", "table" FROM sqlite_schema, pragma_foreign_key_list(name) WHERE type = \'table\''
    ).fetchall()
    for identifiers in foreign_keys:
        table, column, parent_table = map(quote_identifier, identifiers)
        target.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT rowid FROM {parent_table})")
