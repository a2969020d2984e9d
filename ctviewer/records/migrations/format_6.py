"""Upgrades format 5 to format 6, in which the reader's work belongs to a study instead of a series.

Format 5 stored no study. A series' study is known here only if a note or a worklist row carries its hashed UID. Any
other series becomes a study of its own, and `records.series` merges that when the series is next read.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ctviewer.imaging.fingerprint import PatientKey, create_patient_key
from ctviewer.records.database import Database, encode_json
from ctviewer.records.migrations.decisions import convert_decision
from ctviewer.records.migrations.marks import convert_mark, get_quantity
from ctviewer.records.studies import merge_assertion, merge_studies

_CREATE_TABLES = """
ALTER TABLE series ADD COLUMN study INTEGER;
ALTER TABLE series ADD COLUMN study_key TEXT;
ALTER TABLE series ADD COLUMN study_date TEXT;
ALTER TABLE series ADD COLUMN source_key TEXT;
ALTER TABLE series ADD COLUMN instance_hashes BLOB;
ALTER TABLE series ADD COLUMN series_number TEXT NOT NULL DEFAULT '';
ALTER TABLE series ADD COLUMN description TEXT NOT NULL DEFAULT '';
ALTER TABLE series ADD COLUMN frame_of_reference TEXT NOT NULL DEFAULT '';
ALTER TABLE series ADD COLUMN pixel_scale_mm REAL;
ALTER TABLE series ADD COLUMN read_time TEXT;
CREATE INDEX series_by_study ON series (study);
CREATE INDEX series_by_study_key ON series (study_key);
CREATE INDEX series_without_study ON series (patient_id) WHERE instance_hashes IS NULL;
CREATE TABLE annotations (
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    id TEXT NOT NULL,
    sort_key INTEGER NOT NULL,
    annotation BLOB NOT NULL,
    prior_lesion_id TEXT,
    outdated_pairing BLOB,
    UNIQUE (series, id)
);
CREATE INDEX annotations_by_id ON annotations (id);
CREATE TABLE impressions (study INTEGER PRIMARY KEY, impression TEXT NOT NULL);
CREATE TABLE assertions (
    study INTEGER NOT NULL, finding TEXT NOT NULL, assertion BLOB NOT NULL, PRIMARY KEY (study, finding)
) WITHOUT ROWID;
CREATE TABLE deleted_items (study INTEGER NOT NULL, item TEXT NOT NULL, PRIMARY KEY (study, item)) WITHOUT ROWID;
CREATE TRIGGER delete_report AFTER DELETE ON series WHEN NOT EXISTS (SELECT 1 FROM series WHERE study = old.study)
BEGIN
    DELETE FROM impressions WHERE study = old.study;
    DELETE FROM assertions WHERE study = old.study;
    DELETE FROM deleted_items WHERE study = old.study;
END;
UPDATE series SET
    study = id,
    study_key = (
        SELECT study FROM worklist_results WHERE series = id AND study NOT LIKE 'series %' AND format_1_key IS NULL
    ),
    pixel_scale_mm = (SELECT CAST(value AS REAL) FROM notes WHERE series = id AND name = 'scale'),
    read_time = (SELECT value FROM notes WHERE series = id AND name = 'done');
INSERT INTO impressions SELECT series, comment FROM comments;
DELETE FROM analyses;  -- Cached results of earlier versions, whose keys can no longer match.
"""
_DROP_TABLES = "DROP TABLE marks;\nDROP TABLE comments;\nDROP TABLE notes;\n"


@dataclass
class _Mark:
    """A row of `marks`, with its converted annotation."""

    series_id: int
    annotation: dict[str, Any]
    earlier: dict[str, Any] = field(default_factory=dict)
    """The date and size of the prior lesion at the time of pairing. Format 5 did not store which lesion that was."""


def _convert_notes(database: Database) -> dict[int, list[str]]:
    """Convert the rows of `notes`. Return the report lines that were stored for each series."""
    lines_by_series = {}
    for series_id, name, value in database.execute("SELECT series, name, value FROM notes"):
        note_type, _, subject = name.partition(" ")
        if note_type == "decision":
            merge_assertion(database, series_id, convert_decision(subject, value))
        elif name == "read back":
            for annotation_id in value.split():
                database.execute("INSERT OR IGNORE INTO deleted_items VALUES (?, ?)", series_id, annotation_id)
        elif note_type == "findings":
            try:
                findings = json.loads(value)
            except ValueError:  # The note is damaged. It only repeats the annotations as text.
                continue
            lines_by_series[series_id] = findings["lines"]
            description = "" if findings["title"] == "Series" else findings["title"]
            database.execute(
                "UPDATE series SET study_key = ?, source_key = ?, description = ? WHERE id = ?",
                subject,
                findings["source_key"],
                description,
                series_id,
            )
    return lines_by_series


def _convert_marks(database: Database, lines_by_series: dict[int, list[str]]) -> list[_Mark]:
    rows = database.execute(
        "SELECT marks.rowid, series, mark, pixel_scale_mm,"
        " row_number() OVER (PARTITION BY series ORDER BY marks.rowid),"
        " count(*) OVER (PARTITION BY series) FROM marks JOIN series ON series = series.id"
    )
    marks = []
    for row_id, series_id, content, pixel_scale_mm, number, mark_count in rows:
        mark = json.loads(content)
        lines = lines_by_series.get(series_id, [])
        annotation = convert_mark(mark, lines[number - 1] if len(lines) == mark_count else "", bool(pixel_scale_mm))
        statement = "INSERT INTO annotations (series, id, sort_key, annotation) VALUES (?, ?, ?, ?)"
        database.execute(statement, series_id, mark["id"], row_id, encode_json(annotation))
        marks.append(_Mark(series_id, annotation, mark.get("earlier") or {}))
    return marks


def _has_paired_size(annotation: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Return whether a lesion still has the size in `earlier`, whose long axis was rounded to 0.01 mm."""
    long_axis_mm = get_quantity(annotation, "Long axis")
    volume_mm3 = get_quantity(annotation, "Volume")
    if not (long_axis_mm and volume_mm3):
        return False
    return (
        abs(long_axis_mm - earlier["long_axis_mm"]) < 0.011 and abs(earlier["volume_ml"] * 1000 / volume_mm3 - 1) < 0.02
    )


def _convert_pairings(database: Database, marks: list[_Mark]) -> None:
    """Replace each stored prior size by the ID of the one lesion of that patient which has that size."""
    rows = database.execute("SELECT id, patient_id, patient_name, birth_date, study FROM series")
    patients = {series_id: create_patient_key(*patient_fields) for series_id, *patient_fields, _ in rows}
    studies = {series_id: study_id for series_id, *_, study_id in rows}
    marks_by_patient: dict[PatientKey, list[_Mark]] = defaultdict(list)
    for mark in marks:
        marks_by_patient[patients[mark.series_id]].append(mark)
    for mark in marks:
        if not mark.earlier:
            continue
        matches = [
            candidate
            for candidate in marks_by_patient[patients[mark.series_id]]
            if studies[candidate.series_id] != studies[mark.series_id]
            and _has_paired_size(candidate.annotation, mark.earlier)
        ]
        annotation_id = mark.annotation["id"]
        study_date = mark.earlier["date"]
        if len(matches) == 1:
            prior_id = matches[0].annotation["id"]
            database.execute("UPDATE annotations SET prior_lesion_id = ? WHERE id = ?", prior_id, annotation_id)
            database.execute("UPDATE series SET study_date = ? WHERE id = ?", study_date, matches[0].series_id)
        else:
            pairing = {"study_date": study_date} | {key: mark.earlier[key] for key in ("volume_ml", "long_axis_mm")}
            statement = "UPDATE annotations SET outdated_pairing = ? WHERE id = ?"
            database.execute(statement, encode_json(pairing), annotation_id)


def _merge_known_studies(database: Database) -> None:
    """Merge the series that have one `study_key`.

    Equal instance UIDs (`source_key`) on different pixels mean that an anonymizer has reused them for another study.
    """
    series_by_key = defaultdict(list)
    statement = "SELECT study_key, id, source_key FROM series WHERE source_key IS NOT NULL ORDER BY id"
    for study_key, series_id, source_key in database.execute(statement):
        series_by_key[study_key].append((series_id, source_key))
    for (study_id, first_source_key), *remaining_series in series_by_key.values():
        source_keys = {first_source_key} | {source_key for _, source_key in remaining_series}
        if len(source_keys) > len(remaining_series):
            for series_id, _ in remaining_series:
                merge_studies(database, series_id, study_id)


def upgrade_tables(database: Database) -> None:
    """Convert the tables `marks`, `comments` and `notes`. Call it inside a transaction."""
    database.execute_script(_CREATE_TABLES)
    marks = _convert_marks(database, _convert_notes(database))
    _merge_known_studies(database)
    _convert_pairings(database, marks)
    database.execute_script(_DROP_TABLES)
