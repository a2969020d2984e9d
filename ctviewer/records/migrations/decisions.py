"""Converts the accepted and rejected model calls of formats 4 and 5 to assertions."""

from ctviewer.inference.models.repository import list_models
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.reporting.assertions import Assertion, Status

_CERTAIN_STATUSES: dict[str, Status] = {
    "accepted present": "present",
    "accepted absent": "absent",
    "rejected present": "absent",
}
"""The cross beside an absent finding was used both to agree and to disagree, and an unsure call states nothing."""


def _get_finding_name(subject: str) -> str | None:
    """Return the finding of "MODEL FINDING", where either name may contain spaces; None if that is ambiguous."""
    if subject.count(" ") == 1:
        return subject.split(" ")[1]
    model_names = [model.name for model in list_models()[0] if subject.startswith(f"{model.name} ")]
    return subject.removeprefix(f"{model_names[0]} ") if len(model_names) == 1 else None


def convert_decision(subject: str, value: str) -> Assertion:
    """Return the assertion for the note "decision `subject`". `value` is the decision followed by the model's call."""
    certain_name = _get_finding_name(subject)
    finding = certain_name or subject.partition(" ")[2]
    title = TERMINOLOGY.get_finding_term(finding).title
    if certain_name and value in _CERTAIN_STATUSES:
        return Assertion(finding, title, _CERTAIN_STATUSES[value])
    decision, _, call = value.partition(" ")
    return Assertion(finding, title, "unconfirmed", note=f"You {decision} the model's call \u201c{call}\u201d.")
