"""The user's settings, one row each, so that a change to one never overwrites a change to another."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ctviewer.records.database import Database, decode_json, encode_json


class SettingsStore:
    """The `settings` table."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.transaction = database.transaction

    def read[Value](self, value_type: type[Value]) -> Value:
        """Return the Struct or dataclass `value_type`. A field that is absent or invalid has its default."""
        valid_values = {}
        for key, content in self._database.execute("SELECT name, value FROM settings"):
            with suppress(msgspec.ValidationError, ValueError):
                value = decode_json(content, object)
                msgspec.convert({key: value}, value_type)
                valid_values[key] = value
        return msgspec.convert(valid_values, value_type)

    def write(self, values: Mapping[str, Any]) -> None:
        """Store `values` by their stored keys. The remaining settings are not changed."""
        with self._database.transaction():
            for key, value in values.items():
                self._database.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", key, encode_json(value))
