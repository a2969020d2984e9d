"""Parses a label table into rows, each of which identifies an image and gives its label."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctviewer.errors import InputError
from ctviewer.training.data.findings import is_finding_list
from ctviewer.training.data.negative import is_negative_label
from ctviewer.training.data.tables.dates import parse_date_column
from ctviewer.training.data.tables.grid import Grid
from ctviewer.training.data.tables.headings import FLAG_VALUES, KEY_ROLES, METADATA_ROLES, infer_role, normalize_cell
from ctviewer.training.data.tables.mapping import MappingProposal, TableMapping, propose_mapping
from ctviewer.training.data.tables.sheets import read_sheets


@dataclass(frozen=True)
class Row:
    """One row of a label table."""

    location: str
    """Its location in the table, such as "Row 4" or "2022, row 4"."""
    label: str
    keys: dict[str, str]
    """Its non-empty cells in the columns of `KEY_ROLES`, in that order."""
    group: str = ""
    dates: frozenset[str] | None = None
    """The possible study dates as YYYYMMDD. There are two if the order of day and month is ambiguous."""
    metadata: dict[str, str] = field(default_factory=dict)
    error_message: str = ""
    """The reason why the row is invalid, or empty."""


@dataclass(frozen=True)
class Table:
    """The parsed rows of a label table."""

    rows: list[Row]
    has_findings: bool
    """Whether the labels are finding lists."""
    subject: str
    """The heading of the label column, if it names the condition that labels such as yes and no refer to."""


def read_mapping_proposal(path: Path, mapping: TableMapping) -> MappingProposal:
    """Read the table at `path`, and infer the fields that are empty in `mapping`."""
    return propose_mapping(read_sheets(path), mapping, path.name)


def read_table(path: Path, mapping: TableMapping | None = None) -> Table:
    """Read the table at `path`. Raises InputError, listing the choices, if `mapping` leaves an ambiguity."""
    return parse_table(read_mapping_proposal(path, mapping or TableMapping()), path.name)


def parse_table(proposal: MappingProposal, file_name: str) -> Table:
    """Parse the sheets that `proposal` selects. Raises InputError if it has an unresolved question."""
    if question := proposal.question:
        raise InputError(
            f"{file_name} can be read in more than one way. {question.text} Answer with {question.option}."
        )
    mapping = proposal.mapping
    rows = [row for grid in proposal.selected_grids for row in _parse_rows(grid, mapping)]
    labels = {row.label.casefold() for row in rows}
    for index, row in enumerate(rows):
        # "A, B" is a finding list only if A and B also occur as labels.
        if "," in row.label and all(item.strip().casefold() in labels for item in row.label.split(",")):
            rows[index] = replace(row, label=row.label.replace(",", "|"))
    if len(mapping.label_columns) > 1:
        return Table(rows, has_findings=True, subject="")
    (heading,) = mapping.label_columns
    is_generic_heading = infer_role(heading) or infer_role(heading, fallback=True)
    return Table(rows, any(is_finding_list(row.label) for row in rows), "" if is_generic_heading else heading)


def _parse_labels(grid: Grid, mapping: TableMapping) -> list[str]:
    """Return the label of each row of `grid`. An unknown label is empty."""
    columns = {heading: list(map(normalize_cell, grid.get_column(heading))) for heading in mapping.label_columns}
    blank_value = "0" if mapping.blanks == "absent" else ""
    if len(columns) == 1:
        (cells,) = columns.values()
        return _parse_single_label_column(cells, blank_value)
    finding_names = [re.sub(r"[|;]", "/", heading) for heading in columns]
    flag_columns = [[FLAG_VALUES.get((cell or blank_value).casefold()) for cell in cells] for cells in columns.values()]
    return [
        _format_finding_list(dict(zip(finding_names, flags, strict=True))) for flags in zip(*flag_columns, strict=True)
    ]


def _parse_single_label_column(cells: list[str], blank_value: str) -> list[str]:
    """Return `cells` as labels. In a flag column, an empty cell becomes `blank_value` and an uncertain one empty."""
    values = {cell.casefold() for cell in cells}
    if not (values <= FLAG_VALUES.keys() and (blank_value or any(FLAG_VALUES[value] is False for value in values))):
        return cells
    return ["" if cell and FLAG_VALUES[cell.casefold()] is None else cell or blank_value for cell in cells]


def _format_finding_list(flags: dict[str, bool | None]) -> str:
    """Return the finding list that is equivalent to one row of `flags`, or an empty string if it is unknown."""
    negative_names = [name for name in flags if is_negative_label(name)]
    findings = {name: flag for name, flag in flags.items() if name not in negative_names}
    items = [name for name, flag in findings.items() if flag]
    if not items:
        for name in negative_names:
            if flags[name]:
                return name
        if False not in findings.values() or any(flags[name] is False for name in negative_names):
            return ""
        items = negative_names[:1] or ["normal"]
    unknown_items = [f"{name}?" for name, flag in findings.items() if flag is None]
    return "|".join(items + unknown_items)


def _parse_rows(grid: Grid, mapping: TableMapping) -> Iterator[Row]:
    """Yield the rows of `grid` that have a key or a label."""
    role_columns = {role: grid.get_column(heading) for role, heading in mapping.columns.items() if heading}
    flag_headings = mapping.label_columns if len(mapping.label_columns) > 1 else ()
    flag_columns = {heading: grid.get_column(heading) for heading in flag_headings}
    dates_by_cell = parse_date_column(role_columns.get("date", []))
    labels = _parse_labels(grid, mapping)
    for index, (line_number, cells) in enumerate(grid.rows.items()):
        label = labels[index]
        values = {role: column[index] for role, column in role_columns.items() if normalize_cell(column[index])}
        keys = {role: values[role] for role in KEY_ROLES if role in values}
        if not (keys or label):
            continue
        invalid_flag_headings = [
            heading
            for heading, column in flag_columns.items()
            if normalize_cell(column[index]).casefold() not in FLAG_VALUES
        ]
        if invalid_flag_headings:
            error_message = f"its cell under {invalid_flag_headings[-1]} says neither yes nor no"
        elif any(cells[len(grid.headings) :]):
            error_message = "it has more cells than there are headings"
        elif not keys:
            error_message = "it names no image"
        elif not label:
            error_message = "it has no label"
        else:
            error_message = ""
        yield Row(
            f"{grid.name}, row {line_number}" if len(mapping.sheets) > 1 else f"Row {line_number}",
            label,
            keys,
            group=values.get("group", ""),
            dates=dates_by_cell.get(values.get("date", "")),
            metadata={role: values[role] for role in METADATA_ROLES if role in values},
            error_message=error_message,
        )
