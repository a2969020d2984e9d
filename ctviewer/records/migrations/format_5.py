"""Upgrades formats 2 and 4 to format 5. The records have no format 3: that number changed only the model cards."""

from ctviewer.records.database import Database

_ADD_NOTES = """
CREATE TABLE notes (
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (series, name)
) WITHOUT ROWID;
"""
_ADD_PROJECTS_AND_RUNS = """
ALTER TABLE labels RENAME TO labels_of_format_4;
CREATE TABLE labels (
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    slice_hash INTEGER NOT NULL,
    slice INTEGER,
    label TEXT NOT NULL,
    overrules TEXT,
    time TEXT NOT NULL,
    reader TEXT NOT NULL,
    project TEXT NOT NULL DEFAULT '',
    UNIQUE (series, slice_hash, project)
);
INSERT INTO labels SELECT series, slice_hash, slice, label, overrules, time, reader, ''
    FROM labels_of_format_4 ORDER BY rowid;
DROP TABLE labels_of_format_4;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT NOT NULL, time TEXT NOT NULL, results BLOB NOT NULL
);
CREATE TABLE run_cases (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    patient TEXT NOT NULL,
    place BLOB NOT NULL,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE INDEX run_cases_by_patient ON run_cases (patient);
CREATE TABLE tests (hashes BLOB NOT NULL);
"""


def upgrade_tables(database: Database, stored_format: int) -> None:
    """Add the tables and columns that `stored_format` lacks."""
    if stored_format < 4:
        database.execute_script(_ADD_NOTES)
    if stored_format < 5:
        database.execute_script(_ADD_PROJECTS_AND_RUNS)
