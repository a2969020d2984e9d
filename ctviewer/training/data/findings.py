"""Parses finding lists: multi-label strings such as "Effusion|Atelectasis" or "Effusion; Nodule?"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ctviewer.training.data.case import Case
from ctviewer.training.data.negative import is_negative_label

ABNORMAL = "abnormal"
"""The class of every case that has a finding."""
_SEPARATOR = re.compile(r"[|;]")
_UNKNOWN_SUFFIX = "?"


def is_finding_list(label: str) -> bool:
    """Return whether `label` contains a separator, and so cannot be a class name."""
    return bool(_SEPARATOR.search(label))


def _split_label(label: str) -> list[str]:
    return [item for item in map(str.strip, _SEPARATOR.split(label)) if item.strip(_UNKNOWN_SUFFIX)]


def _is_present(item: str) -> bool:
    return not item.endswith(_UNKNOWN_SUFFIX)


def parse_finding_name(item: str) -> str:
    """Return one `item` of a finding list without its trailing punctuation."""
    return unicodedata.normalize("NFKC", item).rstrip(_UNKNOWN_SUFFIX + ". \0")


def normalize_label(label: str) -> str:
    """Return a form of `label` that is independent of letter case and of the order of its findings."""
    return "|".join(sorted({item.casefold().rstrip(". ") for item in _split_label(label)}))


def find_preferred_spellings(name_counts: Counter[str]) -> dict[str, str]:
    """Return the most frequent spelling in `name_counts` of each case-folded name."""
    return {name.casefold(): name for name, _ in reversed(name_counts.most_common())}


def parse_finding_lists(cases: list[Case]) -> list[Case]:
    """Return `cases` with each label parsed into `Case.findings`. An unlisted finding is absent, and "X?" is unknown.

    The class becomes `ABNORMAL`, or the dataset's negative label. A case with only unknown findings is dropped.
    """
    name_counts = Counter(parse_finding_name(item) for case in cases for item in _split_label(case.label))
    spellings = find_preferred_spellings(name_counts)
    negative_label = next((name for name, _ in name_counts.most_common() if is_negative_label(name)), "normal")
    finding_names = sorted((name for name in spellings.values() if not is_negative_label(name)), key=str.casefold)
    parsed_cases = []
    for case in cases:
        # Present items come last, so that they override unknown items that were renamed to the same finding.
        items = sorted(_split_label(case.label), key=_is_present)
        listed = {spellings[parse_finding_name(item).casefold()]: _is_present(item) for item in items}
        findings = {name: name in listed for name in finding_names if listed.get(name, True)}
        if any(listed.values()):
            label = ABNORMAL if any(findings.values()) else negative_label
            parsed_cases.append(replace(case, label=label, findings=findings))
    return parsed_cases


def rename_label(label: str, new_names: Mapping[str, str]) -> str:
    """Return `label` with its class, or each of its findings, renamed by `new_names`, whose keys are case-folded.

    An empty new name drops the class or finding. If every finding is dropped, the result is empty.
    """
    if not is_finding_list(label):
        return new_names.get(label.casefold(), label)
    items = []
    for item in _split_label(label):
        name = parse_finding_name(item)
        if new_name := new_names.get(name.casefold(), name):
            items.append(new_name if _is_present(item) else new_name + _UNKNOWN_SUFFIX)
    return "|".join(items)


def parse_label_names(label: str) -> list[str]:
    """Return the class name in `label`, or the findings that it lists as present."""
    return [parse_finding_name(item) for item in _split_label(label) if _is_present(item)]
