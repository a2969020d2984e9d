"""Reads the cells of a CSV or XLSX file as text, in the encodings and dialects that spreadsheets write."""

import csv
import datetime
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ctviewer.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 64 * 2**20
MAX_ROWS = 500_000
HEADER_SEARCH_ROWS = 100
"""The header must be among this many rows from the top."""
_MAX_UNCOMPRESSED_BYTES = 8 * MAX_BYTES
_MAX_COLUMNS = 256
_MAX_SHEET_ROWS = 2**20


@dataclass(frozen=True)
class Sheet:
    """A visible sheet of a workbook, or the content of a text file, whose `name` is empty."""

    name: str
    rows: list[list[str]]


def read_sheets(path: Path) -> list[Sheet]:
    """Return the visible sheets of the table at `path`, with each cell as text."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} exceeds the limit of {MAX_BYTES >> 20} MiB for a label table.")
    sheets = _read_workbook(path) if path.suffix.lower() == ".xlsx" else [_read_delimited_text(path)]
    if sum(any(row) for sheet in sheets for row in sheet.rows) > MAX_ROWS + HEADER_SEARCH_ROWS:
        raise InputError(f"{path.name} exceeds the limit of {MAX_ROWS:,} rows for a label table.")
    return sheets


def _parse_csv(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)


def _detect_delimiter(text: str) -> str:
    """Return the delimiter that splits the most rows of `text`. Labels may contain the others, but not in every row."""
    sample = text[:100_000]

    def count_split_rows(delimiter: str) -> int:
        return sum(len(row) > 1 for row in islice(_parse_csv(sample, delimiter), HEADER_SEARCH_ROWS))

    return max("\t;,|", key=count_split_rows)


def _read_delimited_text(path: Path) -> Sheet:
    from charset_normalizer import from_path

    decoded = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if decoded is None:
        raise InputError(f"{path.name} is not UTF-8, UTF-16 or Windows-1252 text: save it as CSV UTF-8 or as XLSX.")
    text = str(decoded)
    try:
        return Sheet("", _format_rows(_parse_csv(text, _detect_delimiter(text))))
    except csv.Error as error:
        raise InputError(f"{path.name} cannot be read as a table: {error}.") from None


def _read_workbook(path: Path) -> list[Sheet]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise InputError(
                    f"{path.name} exceeds the limit of {_MAX_UNCOMPRESSED_BYTES >> 20} MiB, uncompressed, "
                    "for a label table."
                )
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = []
        for worksheet in workbook.worksheets:
            if worksheet.sheet_state == "visible":
                worksheet.reset_dimensions()  # Cell formatting can extend the stored dimensions to a million rows.
                sheets.append(Sheet(worksheet.title, _format_rows(worksheet.values)))
        return sheets
    except InputError:
        raise
    except Exception:
        raise InputError(f"{path.name} is damaged, or is not an XLSX workbook.") from None


def _format_rows(rows: Iterable[Sequence[object]]) -> list[list[str]]:
    return [list(map(_format_cell, row[:_MAX_COLUMNS])) for row in islice(rows, _MAX_SHEET_ROWS)]


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime.date):
        return value.isoformat()[:10]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).replace("\0", "").strip()
