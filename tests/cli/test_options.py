from argparse import ArgumentTypeError

import pytest

from ctviewer.cli.options import parse_assignments, parse_fraction
from ctviewer.errors import InputError


@pytest.mark.parametrize("text", ["0.95", "95", "95%"])
def test_parse_fraction_accepts_a_fraction_or_a_percentage(text):
    assert parse_fraction(text) == 0.95


@pytest.mark.parametrize("text", ["", "high", "nan", "inf", "0", "-1", "101"])
def test_parse_fraction_rejects_invalid_text(text):
    with pytest.raises(ArgumentTypeError):
        parse_fraction(text)


def test_parse_assignments_splits_at_the_first_equals_sign():
    assert parse_assignments(["a = b=c", "d="], "usage") == {"a": "b=c", "d": ""}


def test_parse_assignments_names_the_malformed_assignment():
    with pytest.raises(InputError, match="--set takes NAME=VALUE, not epochs"):
        parse_assignments(["size=64", "epochs"], "--set takes NAME=VALUE")
