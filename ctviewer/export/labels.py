"""The reader's labels as a table."""

from dataclasses import asdict
from pathlib import Path

from ctviewer.records.labels import Label
from ctviewer.storage import write_csv

_COLUMNS = ("source", "label", "slice", "confirmed", "overrules", "time", "reader")


def create_label_row(source: str, label: Label, confirmed: bool) -> dict:
    """Return the table row of `label`, for the series at `source`."""
    return {"source": source, **asdict(label), "confirmed": confirmed}


def write_labels(path: Path, rows: list[dict]) -> None:
    """Write `rows`, each from `create_label_row`, to `path` as CSV."""
    write_csv(path, [_COLUMNS, *([row[name] for name in _COLUMNS] for row in rows)])
