"""Installs the stored-format fixtures, and compares decoded values with them."""

import json
import shutil
from pathlib import Path

import msgspec

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE_ROOT = "/tmp/ctviewer-fixtures"
"""The prefix of every path that the fixtures store."""


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def install_records(format_number, user_data_directory):
    """Copy the records fixture of `format_number` to `user_data_directory`; return its expected values."""
    directory = FIXTURES / "records" / f"format-{format_number}"
    shutil.copyfile(directory / "records.sqlite", user_data_directory / "records.sqlite")
    return read_json(directory / "expected.json")


def install_card(card_path, model_directory):
    """Create `model_directory` with the card at `card_path`. Its weights are valid, but of another network."""
    model_directory.mkdir(parents=True)
    shutil.copyfile(card_path, model_directory / "card.json")
    shutil.copyfile(FIXTURES / "models" / "format-1" / "model.safetensors", model_directory / "model.safetensors")
    return model_directory


def flatten_values(value, path=""):
    """Return the scalars and empty containers in the JSON value `value`, by their key paths."""
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, child in children for key, leaf in flatten_values(child, f"{path}/{name}").items()}


def assert_contains(actual, expected):
    """Assert that `actual`, encoded with its stored keys, has every value of `expected`. It may have more keys."""
    encoded = json.dumps(msgspec.to_builtins(actual, enc_hook=lambda array: array.tolist()))
    actual_values = flatten_values(json.loads(encoded))
    expected_values = flatten_values(expected)
    assert {path: actual_values.get(path, "(missing)") for path in expected_values} == expected_values
