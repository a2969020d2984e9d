"""Opens the user's records."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctviewer.imaging.series import Series
from ctviewer.readers.discovery import ProgressCallback, ScanResult
from ctviewer.readers.identity import SeriesIdentity, identify_series
from ctviewer.readers.raster_images import RasterReader
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.records import patients
from ctviewer.records.database import DatabaseError
from ctviewer.records.labels import Label, LabelStore
from ctviewer.records.migrations import format_1
from ctviewer.records.opening import create_memory_database, open_database
from ctviewer.records.reports import ReportStore
from ctviewer.records.result_cache import MAX_DISK_BYTES, MAX_MEMORY_BYTES, ResultCache
from ctviewer.records.reviews import ReviewStore
from ctviewer.records.runs import RunStore
from ctviewer.records.series import StoredSeries, find_series, matches_identity, update_series
from ctviewer.records.settings import SettingsStore
from ctviewer.records.view_states import ViewStateStore
from ctviewer.records.worklist import WorklistStore

DATABASE_FILENAME = "records.sqlite"


@dataclass(frozen=True)
class _ProjectSetting:
    project: str = ""


class RecordStore:
    """All that is stored for one user. Any number of windows and commands may have it open at once."""

    def __init__(self, directory: Path | None, shared_login: bool = False, project: str | None = None) -> None:
        """Open the records in `directory`, or in memory if it is None.

        With `shared_login`, only labels and settings are stored on disk. The labels are those of `project`, by
        default the one that was last used.
        """
        self._directory = directory
        self.error_messages: list[str] = []
        """The error messages from opening the records."""
        self.report_error: Callable[[str], None] = self.error_messages.append
        """Receives the message of a recovery, on any thread. Replace it after reading `error_messages`."""
        self._disk = (
            open_database(directory / DATABASE_FILENAME, lambda message: self.report_error(message))
            if directory
            else create_memory_database()
        )
        self._memory = create_memory_database()
        if directory:
            try:
                self.error_messages.extend(format_1.import_files(self._disk, directory))
            except DatabaseError as error:
                self.error_messages.append(str(error))
            if self._disk.path is None:  # What cannot be saved must fail, and not seem to work.
                self._disk.execute("PRAGMA query_only = ON")
        self.is_persistent = not shared_login and (directory is None or self._disk.path is not None)
        """Whether the reports and the worklist are stored on disk."""
        self._session_database = self._disk if self.is_persistent else self._memory
        self.settings = SettingsStore(self._disk)
        self.labels = LabelStore(self._disk)
        self.reports = ReportStore(self._session_database)
        self.worklist = WorklistStore(self._session_database)
        self.reviews = ReviewStore(self._session_database, self.labels)
        self.runs = RunStore(self._session_database, self._disk)
        self.labels.project = self.settings.read(_ProjectSetting).project if project is None else project

    def __enter__(self) -> RecordStore:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the databases."""
        for database in (self._disk, self._memory):
            database.close()

    @property
    def data_version(self) -> int:
        """A number that changes whenever another window or a command has written."""
        return self._disk.data_version

    def get_view_states(self, persistent: bool) -> ViewStateStore:
        """Return the view states on disk or, unless `persistent`, those in memory."""
        return ViewStateStore(self._session_database if persistent else self._memory)

    def get_result_cache(self, persistent: bool) -> ResultCache:
        """Return the cache of analysis results on disk or, unless `persistent`, the smaller one in memory."""
        database = self._session_database if persistent else self._memory
        return ResultCache(database, MAX_DISK_BYTES if database.path else MAX_MEMORY_BYTES)

    def update_series(self, identity: SeriesIdentity) -> None:
        """Update the location and study of the stored series of `identity`, if there is one. It adds no series."""
        with suppress(DatabaseError):  # Records that can only be read are still of use.
            format_1.confirm_records(self._disk, identity)
            if stored := find_series(self._disk, identity):
                update_series(self._disk, stored, identity)

    def is_same_series(self, stored: StoredSeries, identity: SeriesIdentity) -> bool:
        """Return whether the series of `identity`, which was just read, is the one that `stored` refers to."""
        if stored.fingerprint:
            return matches_identity(stored, identity)
        return format_1.matches_unconfirmed_series(stored, identity, self.worklist.get_analysis_time(stored))

    def confirm_labels(self, progress: ProgressCallback | None = None) -> None:
        """Finish the migration of labels, by reading their files."""
        with suppress(DatabaseError):
            format_1.confirm_labels(self._disk, progress)

    def find_labeled_series(self, catalogue: ScanResult) -> Iterator[tuple[SeriesReader, SeriesIdentity, list[Label]]]:
        """Read each series of `catalogue`, and yield those with labels. Raises InputError if none can be read."""
        for series_source, series in catalogue.read_all():
            candidates = [(series_source, identify_series(series_source, series))]
            # An image that was labeled on its own becomes a slice of a stack when its directory is read.
            if isinstance(series_source, RasterReader) and len(image_sources := series_source.split_by_file()) > 1:
                for index in range(len(series)):
                    image_source = image_sources[series.header.get_original_index(index)]
                    image = Series(image_source.header, series.get_slice(index)[None])
                    candidates.append((image_source, identify_series(image_source, image)))
            for source, identity in candidates:
                self.update_series(identity)
                if labels := self.labels.get_labels(identity):
                    yield source, identity, list(labels.values())

    def summarize_patients(self) -> dict[patients.Key, patients.PatientRecords]:
        """Return a summary of each patient's records."""
        return patients.list_patients((self._disk, self._memory))

    def delete_patients(self, keys: Iterable[patients.Key] | None) -> None:
        """Delete and overwrite the records of the patients `keys` or, if that is None, of every patient."""
        selected_keys = None if keys is None else list(keys)
        deleted_texts: set[str] = set()
        with self._disk.erase_deleted_data():
            for database in (self._memory, self._disk):
                if selected_keys is None:
                    patients.delete_all(database)
                for key in selected_keys or ():
                    deleted_texts |= patients.delete_patient(database, key)
        if self._directory:
            patients.redact_unreadable_files(self._directory, None if selected_keys is None else deleted_texts)
