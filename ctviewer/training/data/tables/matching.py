"""Matches the rows of a label table to images, by file, study UID, accession number, or patient ID and date."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from ctviewer.imaging.series import DicomMetadata
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.training.data.findings import normalize_label
from ctviewer.training.data.tables.headings import KEY_ROLES
from ctviewer.training.data.tables.rows import Row

type _SourcesByEntity = dict[object, dict[SeriesReader, None]]
"""The ordered set of sources of each entity (a path, a study or a patient) that a key may refer to."""


@dataclass(frozen=True)
class RowMatch:
    """A row of a label table, and the sources that it identifies."""

    row: Row
    key: str
    """The cell by which the row was matched."""
    status: Literal["matched", "unmatched", "ambiguous"]
    sources: tuple[SeriesReader, ...] = ()
    reason: str = ""
    """The reason why `status` is not "matched"."""

    @property
    def error_message(self) -> str:
        return f"{self.row.location} ({self.key}) is {self.status}: {self.reason}."


def _normalize_key(key: str) -> str:
    return unicodedata.normalize("NFC", key).casefold().replace("\\", "/").removeprefix("./").strip("/")


def _strip_zeros(key: str) -> str:
    """Return a numeric `key` without leading zeros or a zero fraction, since Excel turns 00123 into 123 or 123.0."""
    match = re.fullmatch(r"0*([0-9]+)([.,]0+)?", key)
    return match[1] if match else key


class _SourceIndex:
    """Finds sources by key: by exact match first, and otherwise by fuzzy match."""

    def __init__(self) -> None:
        self._exact: dict[str, _SourcesByEntity] = defaultdict(dict)
        self._fuzzy: dict[str, _SourcesByEntity] = defaultdict(dict)

    def add_key(self, key: str, entity: object, source: SeriesReader, fuzzy_only: bool = False) -> None:
        """Record that `key` refers to `entity`, to which `source` belongs."""
        if not key:
            return
        key = _normalize_key(key)
        if not fuzzy_only:
            self._exact[key].setdefault(entity, {})[source] = None
        self._fuzzy[_strip_zeros(key)].setdefault(entity, {})[source] = None

    def add_paths(self, source: SeriesReader, root_directories: list[str]) -> None:
        """Add as keys the files of `source`, and each of their parent directories below `root_directories`."""
        for path in dict.fromkeys(source.header.files):
            root = next((root for root in root_directories if path.startswith(root + os.sep)), "")
            root_name = root.rpartition(os.sep)[2]
            components = path.removeprefix(root).lstrip(os.sep).split(os.sep)
            self.add_key(path, path, source)
            for depth in range(1, len(components) + 1):
                prefix = components[:depth]
                entity = (root, *prefix)
                self.add_key("/".join(prefix), entity, source)
                self.add_key("/".join([root_name, *prefix]), entity, source, fuzzy_only=True)
                self.add_key(prefix[-1], entity, source, fuzzy_only=True)
            stem = re.sub(r"(\.nii)?\.[a-zA-Z]+$", "", components[-1])
            self.add_key(stem, (root, *components), source, fuzzy_only=True)

    def find_sources(self, key: str) -> _SourcesByEntity:
        """Return the sources of each entity that `key` may refer to."""
        key = _normalize_key(key)
        # 123 may be 0123 without its leading zero, even if another patient has the ID 123.
        may_lack_zeros = key.isdecimal() and key[0] != "0"
        if not may_lack_zeros and (exact_matches := self._exact.get(key)):
            return exact_matches
        return self._fuzzy.get(_strip_zeros(key), {})


def match_rows(rows: list[Row], sources: list[SeriesReader], root_directories: list[str]) -> list[RowMatch]:
    """Match each of `rows` to `sources` by its most specific key. Rows with conflicting labels are ambiguous."""
    indexes = {role: _SourceIndex() for role in KEY_ROLES}
    has_file_keys = any("file" in row.keys for row in rows)
    for source in sources:
        details = source.header.metadata
        if has_file_keys:
            indexes["file"].add_paths(source, root_directories)
        indexes["study"].add_key(details.study_uid, (details.study_uid, details.patient), source)
        indexes["accession"].add_key(details.accession, (details.accession, details.patient), source)
        indexes["patient"].add_key(details.patient_id, details.patient, source)
        if not details.patient_id:  # For raster images and volumes, the ID may be a file or directory name.
            indexes["patient"].add_paths(source, root_directories)
    matches = [_match_row(row, indexes) for row in rows]
    labels_by_source: dict[SeriesReader, set[str]] = defaultdict(set)
    for match in matches:
        for source in match.sources:
            labels_by_source[source].add(normalize_label(match.row.label))
    return [
        RowMatch(match.row, match.key, "ambiguous", reason="another row gives it a different label")
        if any(len(labels_by_source[source]) > 1 for source in match.sources)
        else match
        for match in matches
    ]


def _is_same_patient(patient_key: str, details: DicomMetadata) -> bool:
    """Return whether `patient_key` is consistent with the patient ID or the patient name in `details`."""
    key = _normalize_key(patient_key)
    if not details.patient_id or _strip_zeros(key) == _strip_zeros(_normalize_key(details.patient_id)):
        return True
    return set(re.findall(r"\w+", key)) <= set(re.findall(r"\w+", _normalize_key(details.patient_name)))


def _match_row(row: Row, indexes: dict[str, _SourceIndex]) -> RowMatch:
    role, key = next(iter(row.keys.items()), ("", ""))
    if row.error_message:
        return RowMatch(row, key, "unmatched", reason=row.error_message)
    candidates = [list(sources) for sources in indexes[role].find_sources(key).values()]
    if not candidates:
        is_rounded = re.fullmatch(r"[0-9]([.,][0-9]+)?E\+[0-9]+", key, re.IGNORECASE)
        note = "the spreadsheet rounded it; format the column as text" if is_rounded else "no image has it"
        return RowMatch(row, key, "unmatched", reason=note)
    if role in ("study", "accession") and "patient" in row.keys:
        candidates = [
            sources for sources in candidates if _is_same_patient(row.keys["patient"], sources[0].header.metadata)
        ]
        if not candidates:
            return RowMatch(row, key, "unmatched", reason="its patient ID is not that of the image")
    if len(candidates) > 1:
        noun = "files" if role == "file" else "patients"
        return RowMatch(row, key, "ambiguous", reason=f"it matches {len(candidates)} different {noun}")
    (sources,) = candidates
    if role == "patient" and row.dates is not None:
        sources = [source for source in sources if source.header.metadata.study_date in ("", *row.dates)]
        if not sources:
            note = "the patient has no study on that date" if row.dates else "its date cannot be read"
            return RowMatch(row, key, "unmatched", reason=note)
        if len({source.header.metadata.study_date for source in sources} - {""}) > 1:
            return RowMatch(row, key, "ambiguous", reason="its date matches two studies; write dates as 2024-03-31")
    return RowMatch(row, key, "matched", tuple(sources))
