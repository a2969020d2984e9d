"""Grouping of series by patient and study."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctviewer.imaging.series import DicomMetadata
from ctviewer.readers.files import get_natural_sort_key
from ctviewer.readers.series_reader import SeriesReader


@dataclass(frozen=True, eq=False)
class Study:
    """The series that share a patient and a Study Instance UID, or a single series without that UID."""

    sources: list[SeriesReader]

    @property
    def metadata(self) -> DicomMetadata:
        return self.sources[0].header.metadata

    @property
    def paths(self) -> tuple[str, ...]:
        """The files or archives to scan in order to discover all its series again."""
        return tuple(dict.fromkeys(path for source in self.sources for path in source.paths))

    @property
    def primary_source(self) -> SeriesReader:
        """The representative series of the study, selected by header alone."""
        return max(self.sources, key=lambda source: source.header.priority)


def _get_series_sort_key(source: SeriesReader) -> tuple:
    header = source.header
    return (
        header.is_screen_capture,
        get_natural_sort_key(header.metadata.series_number),
        get_natural_sort_key(header.files[0]),
    )


def _get_study_timestamp(metadata: DicomMetadata) -> tuple[str, str]:
    return metadata.study_date, metadata.study_time


def group_studies(sources: Iterable[SeriesReader]) -> list[Study]:
    """Group `sources` into studies, sorted by patient and then newest first.

    A series without a Study Instance UID forms a separate study.
    """
    sources_by_study: dict[object, list[SeriesReader]] = {}
    for source in sorted(sources, key=_get_series_sort_key):
        metadata = source.header.metadata
        study_key = (metadata.patient, metadata.study_uid) if metadata.study_uid else source
        sources_by_study.setdefault(study_key, []).append(source)
    studies = [Study(study_sources) for study_sources in sources_by_study.values()]
    studies.sort(key=lambda study: _get_study_timestamp(study.metadata), reverse=True)
    studies.sort(key=lambda study: (get_natural_sort_key(study.metadata.patient_name), study.metadata.patient))
    return studies


def find_comparison_series(source: SeriesReader, candidates: Iterable[SeriesReader]) -> list[SeriesReader]:
    """Return the `candidates` to compare with `source`: another study of the patient, else the same study's series."""
    metadata = source.header.metadata
    studies = group_studies(
        candidate
        for candidate in candidates
        if candidate is not source and candidate.header.metadata.patient == metadata.patient
    )

    def rank_study(study: Study) -> tuple:
        priority = study.primary_source.header.priority
        return priority.ct_stack, study.metadata.study_uid != metadata.study_uid, priority[:-1]

    return max(studies, key=rank_study).sources if studies and any(metadata.patient) else []


def is_prior(candidate: DicomMetadata, current: DicomMetadata) -> bool:
    """Return whether `candidate` is a different, dated study of the same patient, earlier than `current`."""
    return (
        candidate.patient == current.patient
        and candidate.study_uid != current.study_uid
        and bool(candidate.study_date)
        and _get_study_timestamp(candidate) < _get_study_timestamp(current)
    )
