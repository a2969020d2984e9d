"""Retrieval of a study, with one directory for each series that is marked incomplete until every instance is stored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.dataset import Dataset

from ctviewer.errors import InputError, format_error_message
from ctviewer.imaging.fingerprint import PatientKey
from ctviewer.imaging.series import RADIOGRAPH_MODALITIES
from ctviewer.pacs.connection import Connection
from ctviewer.pacs.queries import QueryMatch, find_series
from ctviewer.readers.dicom.attributes import get_code_string, read_metadata
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.readers.files import INCOMPLETE_MARKER_NAME
from ctviewer.storage import write_bytes

_SUPPORTED_MODALITIES = ("CT", "CR", "DX", "RG", "OT", "SC", "", "SEG", "RTSTRUCT")
_MIN_VOLUME_INSTANCE_COUNT = 20


@dataclass
class RetrievalResult:
    """The result of retrieving one study."""

    directory: Path
    instance_count: int = 0
    error_messages: list[str] = field(default_factory=list)
    """A message for each series that is incomplete."""


def _hash_uid(uid: str) -> str:
    """Return a file name for `uid`. It is hashed so that a value from the server never becomes a path."""
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:20]


def _mark_incomplete(directory: Path) -> None:
    marker_path = directory / INCOMPLETE_MARKER_NAME
    if not marker_path.exists():
        write_bytes(marker_path, b"Only part of this series was retrieved.\n")


def _get_retrieval_priority(match: QueryMatch) -> tuple[bool, bool, int]:
    """Return a sort key: CT volumes (smallest first, so that one opens early), radiographs, then other series."""
    instance_count = match.instance_count or 0
    is_ct_volume = match.modalities == "CT" and (instance_count >= _MIN_VOLUME_INSTANCE_COUNT or not instance_count)
    return not is_ct_volume, match.modalities not in RADIOGRAPH_MODALITIES, instance_count


def retrieve_study(
    connection: Connection,
    study_uid: str,
    output_directory: Path,
    progress: ProgressCallback | None = None,
    on_series: Callable[[Path], object] = lambda directory: None,
    patient: PatientKey | None = None,
) -> RetrievalResult:
    """Retrieve the CT, radiograph and segmentation series of `study_uid` into `output_directory`.

    `on_series` is called with the directory of each series as soon as it is complete. If `patient` is not None,
    instances of any other patient are rejected.
    """
    series_matches = find_series(connection, study_uid)
    matches = [match for match in series_matches.matches if match.modalities in _SUPPORTED_MODALITIES]
    matches.sort(key=_get_retrieval_priority)
    if not (study_uid and matches):
        raise InputError(f"{connection.server.name} has no CT or X-ray series in that study.")
    result = RetrievalResult(output_directory / _hash_uid(study_uid))
    total_count = sum(match.instance_count or 0 for match in matches)
    directories = [result.directory / _hash_uid(match.metadata.series_uid) for match in matches]

    def report_progress() -> None:
        if progress:
            progress(result.instance_count, total_count)

    # A series whose transfer never starts must also appear as missing. One that is already stored is not marked.
    for directory in directories:
        if not any(directory.glob("*.dcm")):
            _mark_incomplete(directory)
    for match, directory in zip(matches, directories, strict=True):
        try:
            _SeriesTransfer(study_uid, match, directory, patient, result).receive_instances(connection, report_progress)
        except InputError as error:
            result.error_messages.append(str(error))
        else:
            on_series(directory)
    if not result.instance_count:
        raise InputError(result.error_messages[0])
    if series_matches.warning:
        result.error_messages.append(series_matches.warning)
    return result


@dataclass
class _SeriesTransfer:
    """The state of the retrieval of one series."""

    study_uid: str
    match: QueryMatch
    directory: Path
    expected_patient: PatientKey | None
    result: RetrievalResult
    received_paths: set[Path] = field(default_factory=set)

    def _store_instance(self, dataset: Dataset, content: bytes) -> None:
        requested_uids = (self.study_uid, self.match.metadata.series_uid)
        if (
            get_code_string(dataset, "StudyInstanceUID"),
            get_code_string(dataset, "SeriesInstanceUID"),
        ) != requested_uids:
            raise InputError("The server sent an image whose study or series UID was not requested; it was rejected.")
        if self.expected_patient and read_metadata(dataset).patient != self.expected_patient:
            raise InputError("Its images have another ID, name or birth date than the open patient, and were rejected.")
        path = self.directory / f"{_hash_uid(get_code_string(dataset, 'SOPInstanceUID'))}.dcm"
        try:
            if not path.exists():
                _mark_incomplete(self.directory)
            # Rewriting identical content would update the modification time, so an open series would appear changed.
            if not path.exists() or path.read_bytes() != content:
                write_bytes(path, content)
        except OSError as error:
            raise InputError(format_error_message(error)) from None
        if path not in self.received_paths:
            self.received_paths.add(path)
            self.result.instance_count += 1

    def receive_instances(self, connection: Connection, on_progress: Callable[[], None]) -> None:
        """Store the series from `connection` and remove its marker. Raises InputError if it is incomplete."""
        match = self.match
        # The count in `match` may include deleted or rejected instances, so the final status takes precedence.
        is_complete = connection.retrieve_series(
            self.study_uid, match.metadata.series_uid, match.modalities, self._store_instance, on_progress
        )
        if not (self.received_paths and is_complete):
            total_text = f"{match.instance_count:,} images" if match.instance_count else "images"
            received_count = len(self.received_paths)
            raise InputError(f"{connection.server.name} sent only {received_count:,} of a series' {total_text}.")
        (self.directory / INCOMPLETE_MARKER_NAME).unlink(missing_ok=True)
