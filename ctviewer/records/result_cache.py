"""The cache of analysis results. Its rows belong to a series, so they are deleted with the patient's records."""

from contextlib import suppress

from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.database import Database, DatabaseError
from ctviewer.records.series import delete_if_unreferenced, store_series

MAX_DISK_BYTES = 512 * 2**20
"""The result of a CT takes about 2 kB a slice, and that of a radiograph about 4 kB."""
MAX_MEMORY_BYTES = 256 * 2**20


class ResultCache:
    """The `analyses` table: encoded results by cache key, at most `max_bytes` in total, the oldest evicted first.

    A row's ID is its byte offset in the sequence of all stored results, so eviction needs no table scan.
    """

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes

    def get_result(self, cache_key: str) -> bytes | None:
        """Return the content stored under `cache_key`, or None if it is absent or unreadable."""
        with suppress(DatabaseError):
            return self._database.query_value("SELECT results FROM analyses WHERE basis = ?", cache_key)
        return None

    def store_result(self, identity: SeriesIdentity, cache_key: str, content: bytes) -> None:
        """Store `content` under `cache_key` for the series `identity`. Raises DatabaseError if the write fails."""
        if not 0 < len(content) <= self._max_bytes:
            return
        database = self._database
        with database.transaction():
            if self.get_result(cache_key) == content:
                return
            offset = database.query_value("SELECT id + length(results) FROM analyses ORDER BY id DESC LIMIT 1") or 0
            statement = "INSERT OR REPLACE INTO analyses (id, series, basis, results) VALUES (?, ?, ?, ?)"
            database.execute(statement, offset, store_series(database, identity), cache_key, content)
            min_offset = offset + len(content) - self._max_bytes
            for (series_id,) in database.execute("DELETE FROM analyses WHERE id < ? RETURNING series", min_offset):
                delete_if_unreferenced(database, series_id)
