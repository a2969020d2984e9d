"""Infers the sheets and columns of a label table, and returns a question where the choice is ambiguous."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field, structs

from ctviewer.errors import InputError
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.training.data.tables.grid import Grid, create_grid
from ctviewer.training.data.tables.headings import (
    FLAG_VALUES,
    KEY_ROLES,
    ROLES,
    infer_role,
    is_encounter_column,
    is_flag_column,
    is_patient_group_column,
    normalize_cell,
    normalize_heading,
)
from ctviewer.training.data.tables.sheets import Sheet

_MAX_LISTED_CHOICES = 30


class TableMapping(Struct, frozen=True):
    """The sheets and columns to read from a label table. Empty fields are inferred."""

    sheets: tuple[str, ...] = field(default=(), name="sheets")
    label_columns: tuple[str, ...] = field(default=(), name="label_columns")
    """One column of classes or of finding lists, or one flag column for each finding."""
    columns: dict[str, str] = field(default_factory=dict, name="columns")
    """The heading for each key of `ROLES`. An empty heading means that the table has no such column."""
    blanks: Literal["", "unknown", "absent"] = field(default="", name="blanks")
    """The meaning of an empty cell in a flag column."""


@dataclass(frozen=True)
class Question:
    """An ambiguity that only the user can resolve."""

    text: str
    option: str
    """The command-line option that resolves it."""


@dataclass(frozen=True, eq=False)
class MappingProposal:
    """The sheets of a table, the inferred mapping, and the first unresolved question."""

    grids: list[Grid]
    mapping: TableMapping
    question: Question | None

    @property
    def selected_grids(self) -> list[Grid]:
        """The grids that `mapping` selects."""
        return [grid for grid in self.grids if grid.name in self.mapping.sheets]


def propose_mapping(sheets: list[Sheet], explicit_mapping: TableMapping, file_name: str) -> MappingProposal:
    """Infer the fields that are empty in `explicit_mapping`.

    Raises InputError if no sheet has a header, or if `explicit_mapping` names a missing sheet or column.
    """
    explicit_headings = (*explicit_mapping.label_columns, *explicit_mapping.columns.values())
    normalized_headings = {normalize_heading(heading) for heading in explicit_headings if heading}
    grids = [grid for sheet in sheets if (grid := create_grid(sheet, normalized_headings))]
    if not grids:
        raise InputError(
            f"{file_name} needs a header row with a label column and a file, patient ID or accession column."
        )
    if unknown_roles := explicit_mapping.columns.keys() - ROLES.keys():
        raise InputError(f"There is no column role {min(unknown_roles)}; choose from {', '.join(ROLES)}.")

    selected_grids = _select_grids(grids, explicit_mapping.sheets if grids[0].name else ())
    sheet_names = tuple(grid.name for grid in selected_grids)
    if len(selected_grids) > 1 and not explicit_mapping.sheets and not _can_concatenate(selected_grids):
        text = f"Which sheets hold the labels: {_format_choices(sheet_names)}?"
        return MappingProposal(grids, explicit_mapping, Question(text, "--sheet NAME, once for each"))
    first_grid = selected_grids[0]
    if not first_grid.rows:
        raise InputError(f"{file_name} has no rows under its header.")

    columns, question = _infer_role_columns(first_grid, explicit_mapping.columns)
    label_columns = [first_grid.resolve_heading(heading) for heading in explicit_mapping.label_columns]
    columns = {role: heading for role, heading in columns.items() if heading not in label_columns}
    if not label_columns:
        label_columns, label_question = _infer_label_columns(first_grid, set(columns.values()))
        question = question or label_question
    has_ambiguous_blanks = _has_ambiguous_blanks(selected_grids, label_columns)
    if len(label_columns) > 1:
        _validate_flag_columns(first_grid, label_columns)
    if has_ambiguous_blanks and not explicit_mapping.blanks:
        text = "The label columns never say no. Does an empty cell mean absent, or unknown?"
        question = question or Question(text, "--blanks absent or --blanks unknown")
    mapping = structs.replace(explicit_mapping, sheets=sheet_names, label_columns=tuple(label_columns), columns=columns)
    return MappingProposal(grids, mapping, question)


def _format_choices(names: Iterable[str]) -> str:
    *leading, last = [name for name in names if name][:_MAX_LISTED_CHOICES]
    return f"{', '.join(leading)} or {last}" if leading else last


def _select_grids(grids: list[Grid], sheet_names: tuple[str, ...]) -> list[Grid]:
    """Return the grids in `sheet_names` or, if it is empty, those that have rows and a key column."""
    if not sheet_names:
        keyed_grids = [grid for grid in grids if grid.rows and _infer_role_columns(grid, {})[0].keys() & KEY_ROLES]
        return keyed_grids or grids
    grids_by_name = {grid.name.casefold(): grid for grid in grids}
    for name in sheet_names:
        if name.casefold() not in grids_by_name:
            choices = _format_choices(grid.name for grid in grids)
            raise InputError(f"There is no visible sheet {name} with a table; choose {choices}.")
    return list(dict.fromkeys(grids_by_name[name.casefold()] for name in sheet_names))


def _can_concatenate(grids: list[Grid]) -> bool:
    """Return whether `grids` partition one list, for example by year.

    They do if their names differ only in digits, their headings are equal, and no key occurs in two of them.
    """
    layouts = {
        (re.sub(r"[\d\W]", "", grid.name.casefold()), frozenset(map(normalize_heading, grid.headings)))
        for grid in grids
    }
    if len(layouts) > 1:
        return False
    columns, _ = _infer_role_columns(grids[0], {})
    key_headings = [columns[role] for role in KEY_ROLES if role in columns][:1]
    if "date" in columns and key_headings == [columns.get("patient")]:
        key_headings.append(columns["date"])
    key_sets = []
    for grid in grids:
        key_columns = [[cell.casefold() for cell in grid.get_column(heading)] for heading in key_headings]
        key_sets.append(set(zip(*key_columns, strict=True)))
    return sum(map(len, key_sets)) == len(set().union(*key_sets))


def _find_headings(grid: Grid, role: str, fallback: bool = False) -> list[str]:
    """Return the headings that name `role`, ignoring the suffix that `create_grid` adds to a repeated heading."""
    return [
        heading
        for heading in grid.headings
        if heading and infer_role(re.sub(r" \(\d+\)$", "", heading), fallback) == role
    ]


def _deduplicate_columns(grid: Grid, headings: list[str]) -> list[str]:
    """Return `headings` without empty columns, and without columns that repeat the cells of a preceding one."""
    headings_by_cells = {
        tuple(normalize_cell(cell).casefold() for cell in grid.get_column(heading)): heading
        for heading in reversed(headings)
    }
    return [heading for heading in headings if heading in headings_by_cells.values() and any(grid.get_column(heading))]


def _find_role_candidates(grid: Grid, explicit_columns: dict[str, str]) -> dict[str, list[str]]:
    """Return the candidate headings of each role. A role in `explicit_columns` has only that heading."""
    candidates = {role: _deduplicate_columns(grid, _find_headings(grid, role)) for role in ROLES}
    candidates["group"] = [
        heading
        for heading in candidates["group"]
        if is_patient_group_column(set(grid.get_column(heading)), len(grid.rows))
    ]
    candidates["date"] = candidates["date"] or _find_headings(grid, "date", fallback=True)
    for role, heading in explicit_columns.items():
        candidates[role] = [grid.resolve_heading(heading)] if heading else []
    if not candidates["patient"] and "patient" not in explicit_columns:
        # If there is another key, "ID" may be a row number, which would put one patient in several groups.
        has_key = any(candidates[role] for role in KEY_ROLES)
        candidates["patient"] = [
            heading
            for heading in _find_headings(grid, "patient", fallback=True)
            if not has_key or normalize_heading(heading) in ("patient", "subject")
        ]
    return candidates


def _infer_role_columns(grid: Grid, explicit_columns: dict[str, str]) -> tuple[dict[str, str], Question | None]:
    """Return the heading of each role, and a question if the key column is missing or ambiguous."""
    candidates = _find_role_candidates(grid, explicit_columns)
    columns = {role: headings[0] for role, headings in candidates.items() if headings}
    key_role = next((role for role in KEY_ROLES if role in columns), None)
    if key_role is None:
        text = f"Which column names the file, the patient or the accession number: {_format_choices(grid.headings)}?"
        return columns, Question(text, "--column file=NAME, patient=NAME or accession=NAME")
    matching_roles = ("patient", "date") if key_role == "patient" else (key_role,)
    for role in matching_roles:
        if len(candidates[role]) > 1:
            del columns[role]
            title = ROLES[role][0].lower() + ROLES[role][1:]
            text = f"Which column holds the {title}: {_format_choices(candidates[role])}?"
            return columns, Question(text, f"--column {role}=NAME")
    return columns, None


def _infer_label_columns(grid: Grid, assigned_headings: set[str]) -> tuple[list[str], Question | None]:
    """Return the label columns among those not in `assigned_headings`, or a question if they are ambiguous."""

    def find_class_headings(fallback: bool) -> list[str]:
        headings = [
            heading
            for heading in _find_headings(grid, "label", fallback)
            if heading not in assigned_headings and not is_encounter_column(set(grid.get_column(heading)))
        ]
        return _deduplicate_columns(grid, headings)

    flag_headings = [heading for heading in grid.flag_headings if heading not in assigned_headings]
    class_headings = find_class_headings(fallback=False) or find_class_headings(fallback=True)
    has_finding_column = any(
        TERMINOLOGY.get_canonical_name(heading) in TERMINOLOGY.findings and heading not in class_headings
        for heading in flag_headings
    )
    if len(class_headings) == 1 and not has_finding_column:
        return class_headings, None
    if flag_headings and not class_headings:
        return flag_headings, None
    if class_headings:
        choices = class_headings + flag_headings
    else:
        choices = [heading for heading in grid.headings if heading and heading not in assigned_headings]
    if not any(any(grid.get_column(heading)) for heading in choices):
        raise InputError("The table has no column with labels in it.")
    text = f"Which column holds the labels: {_format_choices(dict.fromkeys(choices))}?"
    return [], Question(text, "--label-column NAME")


def _validate_flag_columns(grid: Grid, label_columns: list[str]) -> None:
    for heading in label_columns:
        if not is_flag_column("", Counter(grid.get_column(heading))):
            raise InputError(
                f"With several label columns each must say yes or no for one finding, and {heading} does not."
            )


def _has_ambiguous_blanks(grids: list[Grid], label_columns: list[str]) -> bool:
    """Return whether `label_columns` hold only flags, some present and some empty but none absent."""
    values = {
        normalize_cell(cell).casefold()
        for grid in grids
        for heading in label_columns
        for cell in set(grid.get_column(heading))
    }
    return "" in values and {FLAG_VALUES.get(value, "") for value in values} == {True, None}
