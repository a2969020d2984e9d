"""Ranks what the tasks detected. The urgency of each class and finding is listed in `models/catalogue.json`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

from ctviewer.inference.models.findings import FindingStatus
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.parts import DetectionSet, FindingPrediction

NO_VERDICT = "No prediction"


class Abnormality(NamedTuple):
    """Something that a task detected."""

    urgency: int
    text: str
    finding_name: str = ""
    """The most urgent finding that `text` names, if it names any."""


def sort_findings(findings: Mapping[str, FindingPrediction]) -> dict[str, FindingPrediction]:
    """Return `findings` in the order present, unsure and absent, and the most urgent first within each status."""
    statuses = get_args(FindingStatus)
    names = sorted(findings, key=lambda name: (statuses.index(findings[name].status), -TERMINOLOGY.get_urgency(name)))
    return {name: findings[name] for name in names}


def format_finding_phrase(name: str, finding: FindingPrediction) -> str:
    """Return `finding` for the middle of a sentence. A critical one has its side, as in "pneumothorax (right)"."""
    title = finding.title.lower()
    if not (finding.laterality and TERMINOLOGY.get_finding_term(name).is_critical):
        return title
    return f"{title} ({'bilateral' if finding.laterality == 'both' else finding.laterality})"


def _summarize_findings(findings: Mapping[str, FindingPrediction]) -> Abnormality | None:
    """Return one entry for the findings that are present, and the critical ones that are borderline."""
    findings = sort_findings(findings)
    present_names = [name for name, finding in findings.items() if finding.status == "present"]
    possible_names = [
        name
        for name, finding in findings.items()
        if finding.is_borderline and TERMINOLOGY.get_finding_term(name).is_critical
    ]
    clauses = []
    # A borderline finding ranks directly below the same finding when it is present.
    for prefix, names, urgency_offset in (("possible", possible_names, -1), ("signs of", present_names, 0)):
        if names:
            phrases = ", ".join(format_finding_phrase(name, findings[name]) for name in names)
            clauses.append(
                Abnormality(TERMINOLOGY.get_urgency(names[0]) + urgency_offset, f"{prefix} {phrases}", names[0])
            )
    if not clauses:
        return None
    clauses.sort(reverse=True)
    return clauses[0]._replace(text="; ".join(clause.text for clause in clauses).capitalize())


def rank_abnormalities(
    abnormal_labels: Mapping[str, str],
    findings: Mapping[str, FindingPrediction],
    detection_sets: Iterable[DetectionSet] = (),
) -> list[Abnormality]:
    """Return what was detected, most urgent first. `abnormal_labels` maps predicted labels to their display text.

    The findings form one entry, which has the highest urgency among them.
    """
    abnormalities = [Abnormality(group.urgency, group.summary) for group in detection_sets if group.detections]
    abnormalities += [Abnormality(TERMINOLOGY.get_urgency(label), text) for label, text in abnormal_labels.items()]
    if findings_entry := _summarize_findings(findings):
        abnormalities.append(findings_entry)
    return sorted(abnormalities, key=lambda abnormality: abnormality.urgency, reverse=True)
