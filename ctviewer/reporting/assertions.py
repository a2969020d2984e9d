"""The reader's statements that a finding is present or absent."""

from typing import Literal

import msgspec
from msgspec import field

Status = Literal["present", "absent", "unconfirmed"]
LATERALITIES = ("right", "left", "both")
ZONES = ("upper", "middle", "lower")


class Assertion(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the reader says of one finding in a study. It does not depend on any model's output."""

    finding: str = field(name="finding")
    """The finding's name in `models/catalogue.json` or in a model card."""
    title: str = field(name="title")
    status: Status = field(name="status")
    """An "unconfirmed" assertion is shown for the reader to decide, and is not reported."""
    laterality: str | None = field(default=None, name="laterality")
    zone: str | None = field(default=None, name="zone")
    note: str = field(default="", name="note")
    """Why it is unconfirmed."""


def merge_assertions(first: Assertion, second: Assertion) -> Assertion:
    """Return one assertion for two about the same finding. If they disagree, the reader has to confirm it."""
    if first.status == second.status != "unconfirmed":
        return first if first.laterality or first.zone else second
    notes = (assertion.note or f"You marked it {assertion.status}." for assertion in (first, second))
    return Assertion(first.finding, first.title, "unconfirmed", note=" ".join(dict.fromkeys(notes)))
