"""The slice and the display window that were last shown for each series."""

import msgspec

from ctviewer.imaging.series import ImageType
from ctviewer.imaging.windows import Window
from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.database import Database, decode_json, encode_json
from ctviewer.records.series import find_series_id, store_series


class ViewState(msgspec.Struct, frozen=True):
    """The display state of one series."""

    slice_hash: int = msgspec.field(name="slice_hash")
    slice_index: int = msgspec.field(name="slice")
    window: Window = msgspec.field(name="window")
    inverted: bool = msgspec.field(default=False, name="inverted")
    image_type: ImageType | None = msgspec.field(default=None, name="kind")
    """The image type that the reader has assigned, if any."""


class ViewStateStore:
    """The `views` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_view(self, identity: SeriesIdentity) -> ViewState | None:
        """Return the stored view state of the series `identity`, or None."""
        row_id = find_series_id(self._database, identity)
        content = self._database.query_value("SELECT view FROM views WHERE series = ?", row_id)
        return decode_json(content, ViewState) if content else None

    def save_view(self, identity: SeriesIdentity, view: ViewState) -> None:
        """Store `view` for the series `identity`."""
        with self._database.transaction():
            row_id = store_series(self._database, identity)
            self._database.execute("INSERT OR REPLACE INTO views VALUES (?, ?)", row_id, encode_json(view))
