"""Infers the role of a table column from its heading and its values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

KEY_ROLES = ("file", "study", "accession", "patient")
"""The column roles that identify an image, the most specific first."""
METADATA_ROLES = ("site", "sex", "age", "view", "scanner")
ROLES = {
    "file": "File or folder",
    "study": "Study UID",
    "accession": "Accession number",
    "patient": "Patient ID",
    "date": "Study date",
    "group": "Group of one patient",
    **{role: role.capitalize() for role in METADATA_ROLES},
}
"""The display title of each column role. The keys are those of `--column ROLE=NAME`."""
FLAG_VALUES = {
    **dict.fromkeys(("1", "yes", "y", "true", "x", "present", "positive", "pos", "+"), True),
    **dict.fromkeys(("0", "no", "n", "false", "absent", "negative", "neg"), False),
    **dict.fromkeys(("", "-1", "uncertain", "u"), None),
}
"""The valid cells of a flag column, which holds one finding: True is present, False absent and None unknown."""

_NUMBER = "(id|no|nr|num|number)"
_EXAM = "(study|exam|examination|scan|acquisition|imaging|xray|ct|cxr|service|procedure)"
_ROLE_PATTERNS = {
    "file": r"(image|img|dicom|picture)?(files?|filenames?|filepath|path)|(image|img)(name|index|id)?|folder|directory",
    "study": r"study(instance)?uid",
    "accession": rf"acc(ession)?{_NUMBER}?",
    "patient": rf"(patient|pat|pt|subject|medicalrecord|hospital){_NUMBER}|mrn|pid",
    "date": rf"{_EXAM}date(time)?|dateof{_EXAM}",
    "group": r"group(id)?",
    "site": r"site|hospital|institution(name)?|cent(er|re)",
    "sex": r"(patients?)?(sex|gender)",
    "age": r"(patients?)?age(years|y)?",
    "view": r"view(position)?|projection|appa",
    "scanner": r"scanner|manufacturer|vendor",
    "label": r"(final|primary|main|finding|class|true|clinical|image)?(labels?|dx|diagnos[ie]s)|findings?"
    r"|(ground)?truth|gt|reference(standard)?|pathology|class",
}
_FALLBACK_ROLE_PATTERNS = {
    "patient": r"patient|subject|id|case(id|no)?",
    "date": r"date",
    "label": r"category|result|outcome|target",
}
"""Ambiguous headings, which are used only if no heading matches `_ROLE_PATTERNS` for the role."""
_NON_FINDING_HEADING = re.compile(
    r"(fe)?male|smok|in?patient|portable|contrast|includ|exclu|check|review|consent|follow|train|test"
)
_ENCOUNTER_TYPE = re.compile(
    r"(in|out)[ -]?patients?|ip|op|i|o|e|ed|er|emergency|day ?case|ambulatory|icu", re.IGNORECASE
)
_STUDY_ARM = re.compile(
    r"cases?|controls?|train(ing)?|val(id(ation)?)?|test|treatment|placebo|normal|healthy", re.IGNORECASE
)
_MISSING_VALUES = frozenset(
    ("", "n/a", "na", "n.a", "#n/a", "nan", "null", "-", "--", "?", "unknown", "tbd", "pending")
)
_MIN_FLAG_FRACTION = 0.7


def normalize_heading(heading: str) -> str:
    """Return `heading` case-folded and without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold().replace("#", "no")) or heading


def infer_role(heading: str, fallback: bool = False) -> str | None:
    """Return the key of `ROLES`, or "label", that `heading` names. With `fallback`, match only ambiguous headings."""
    patterns = _FALLBACK_ROLE_PATTERNS if fallback else _ROLE_PATTERNS
    normalized = normalize_heading(heading)
    return next((role for role, pattern in patterns.items() if re.fullmatch(pattern, normalized)), None)


@lru_cache(4096)
def normalize_cell(cell: str) -> str:
    """Return `cell` without extra whitespace, a final period or a zero fraction.

    Missing values such as "n/a" and spreadsheet errors such as "#REF!" become empty.
    """
    cell = " ".join(unicodedata.normalize("NFKC", cell).replace("\u2212", "-").split()).rstrip(". ")
    if cell.casefold() in _MISSING_VALUES or re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        return ""
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", cell)


def is_flag_column(heading: str, cell_counts: Counter[str]) -> bool:
    """Return whether `heading` may name a finding, and most non-empty cells in `cell_counts` are `FLAG_VALUES`."""
    flag_count = 0
    total_count = 0
    for cell, count in cell_counts.items():
        if value := normalize_cell(cell).casefold():
            total_count += count
            if value in FLAG_VALUES:
                flag_count += count
    if not total_count or _NON_FINDING_HEADING.search(heading.casefold()):
        return False
    return flag_count >= _MIN_FLAG_FRACTION * total_count


def is_encounter_column(values: Collection[str]) -> bool:
    """Return whether `values` are HL7 patient classes, such as inpatient and outpatient, rather than labels."""
    return any(values) and all(_ENCOUNTER_TYPE.fullmatch(value) for value in values if value)


def is_patient_group_column(values: Collection[str], row_count: int) -> bool:
    """Return whether the distinct `values` of a group column identify patients rather than study arms."""
    names = [value for value in values if value]
    return not any(map(_STUDY_ARM.fullmatch, names)) and (len(names) > 5 or row_count <= 4 * len(names))
