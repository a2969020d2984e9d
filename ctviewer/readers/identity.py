"""The identity and location of a series, as stored in the records."""

from dataclasses import dataclass

import xxhash

from ctviewer.imaging.fingerprint import Fingerprint
from ctviewer.imaging.series import DicomMetadata, Series
from ctviewer.readers.series_reader import SeriesReader


@dataclass(frozen=True, eq=False)
class SeriesIdentity:
    """A reference to a series. It has no pixel data, so it is cheap to retain and to send between processes."""

    fingerprint: Fingerprint
    metadata: DicomMetadata
    source: str
    paths: tuple[str, ...]
    source_key: str
    source_indices: tuple[int, ...]
    """The index of each slice in its reader, which differs from its series index if damaged slices were dropped."""
    instance_hashes: frozenset[int] = frozenset()
    """A hash of each slice's series UID, SOP Instance UID and frame, to detect UIDs that an anonymizer reused."""


def identify_series(source: SeriesReader, series: Series) -> SeriesIdentity:
    """Return the identity of the fully loaded `series`. Later reads from `source` are verified against it."""
    source.set_expected_hashes(series)
    header = series.header
    indices = tuple(map(header.get_original_index, range(len(series))))
    instance_hashes = frozenset(
        xxhash.xxh3_64_intdigest(ascii((header.metadata.series_uid, instance)).encode()) - 2**63
        for instance in source.instances
        if instance[0]
    )
    return SeriesIdentity(
        series.fingerprint, header.metadata, header.source, source.paths, source.key, indices, instance_hashes
    )
