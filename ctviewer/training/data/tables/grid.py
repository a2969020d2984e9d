"""Locates the header row of a sheet, and gives access to the columns below it by heading."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from ctviewer.errors import InputError
from ctviewer.training.data.tables.headings import KEY_ROLES, infer_role, is_flag_column, normalize_heading
from ctviewer.training.data.tables.sheets import HEADER_SEARCH_ROWS, Sheet


@dataclass(frozen=True, eq=False)
class Grid:
    """The header and the data rows of a sheet."""

    name: str
    headings: tuple[str, ...]
    rows: dict[int, list[str]]
    """The non-empty rows, by line number."""

    def get_column_index(self, heading: str) -> int:
        """Return the index of the column `heading`. An exact match takes precedence over a normalized one."""
        if heading in self.headings:
            return self.headings.index(heading)
        normalized_headings = list(map(normalize_heading, self.headings))
        if normalize_heading(heading) not in normalized_headings:
            subject = f"The sheet {self.name}" if self.name else "The table"
            available = ", ".join(filter(None, self.headings))
            raise InputError(f"{subject} has no column {heading}; it has {available}.")
        return normalized_headings.index(normalize_heading(heading))

    def resolve_heading(self, heading: str) -> str:
        """Return `heading` as it is spelled in the sheet."""
        return self.headings[self.get_column_index(heading)]

    def get_column(self, heading: str) -> list[str]:
        """Return the cells of the column `heading`."""
        index = self.get_column_index(heading)
        return [row[index] if index < len(row) else "" for row in self.rows.values()]

    @cached_property
    def flag_headings(self) -> list[str]:
        """The headings of the columns that have no role and may each hold one finding."""
        return [
            heading
            for heading in self.headings
            if heading
            and infer_role(heading) is None
            and infer_role(heading, fallback=True) != "patient"
            and is_flag_column(heading, Counter(self.get_column(heading)))
        ]


def _score_header(cells: list[str], explicit_headings: set[str]) -> tuple[int, ...]:
    """Return a sort key that is greater the more `cells` resembles a header. Its first item is required."""
    roles = {infer_role(cell) or infer_role(cell, fallback=True) for cell in cells if cell}
    return (
        sum(map(bool, cells)) > 1,
        bool(explicit_headings & set(map(normalize_heading, cells))),
        bool(roles & set(KEY_ROLES)) and "label" in roles,
        bool(roles - {None}),
        sum(bool(infer_role(cell)) for cell in cells),
    )


def create_grid(sheet: Sheet, explicit_headings: set[str]) -> Grid | None:
    """Return `sheet` from its header down, or None if it has no header.

    `explicit_headings` are the normalized headings that the user specified. A repeated heading gets its column number
    as a suffix, and repetitions of the header row are dropped.
    """
    scores = [_score_header(cells, explicit_headings) for cells in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not (scores and max(scores)[0]):
        return None
    header_index = scores.index(max(scores))
    header = sheet.rows[header_index]
    headings = tuple(
        f"{heading} ({index + 1})" if heading and heading in header[:index] else heading
        for index, heading in enumerate(header)
    )
    numbered_rows = enumerate(sheet.rows[header_index + 1 :], header_index + 2)
    return Grid(sheet.name, headings, {line: cells for line, cells in numbered_rows if any(cells) and cells != header})
