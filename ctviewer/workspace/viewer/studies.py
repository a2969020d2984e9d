"""The open studies, and the files that were skipped."""

from collections import defaultdict
from collections.abc import Callable

from psygnal import Signal

from ctviewer.readers.discovery import ScanResult
from ctviewer.readers.files import SkippedFile
from ctviewer.readers.segmentations.file import SegmentationFile
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.readers.studies import Study, group_studies


class OpenStudies:
    """The content of the series browser. It holds headers and no pixels."""

    changed = Signal()

    def __init__(self) -> None:
        self.studies: list[Study] = []
        self.skipped_files: list[SkippedFile] = []
        self.segmentation_files: dict[SeriesReader, dict[str, SegmentationFile]] = defaultdict(dict)
        """The segmentation files of each series, by path."""

    @property
    def sources(self) -> list[SeriesReader]:
        return [source for study in self.studies for source in study.sources]

    def get_sibling_sources(self, source: SeriesReader) -> list[SeriesReader]:
        """Return the other open series of the study of `source`."""
        metadata = source.header.metadata
        return [
            candidate
            for candidate in self.sources
            if metadata.study_uid
            and candidate.key != source.key
            and candidate.header.metadata.patient == metadata.patient
            and candidate.header.metadata.study_uid == metadata.study_uid
        ]

    def add_sources(self, sources: list[SeriesReader], skipped_files: list[SkippedFile]) -> None:
        """Add `sources` and `skipped_files`. A series that is already listed is replaced."""
        unique_sources = {
            (source.key, source.header.files, source.header.metadata.patient): source
            for source in (*self.sources, *sources)
        }
        self.studies = group_studies(unique_sources.values())
        self.skipped_files = list(dict.fromkeys(skipped_files + self.skipped_files))
        self.changed.emit()

    def add_scan_result(self, scan_result: ScanResult) -> None:
        """Add the series, segmentation files and skipped files of `scan_result`."""
        for source, files in scan_result.segmentation_files.items():
            self.segmentation_files[source].update({file.path: file for file in files})
        self.add_sources(scan_result.sources, scan_result.skipped)

    def remove_sources(self, predicate: Callable[[SeriesReader], bool]) -> None:
        """Remove each series that satisfies `predicate`, and clear the list of skipped files."""
        self.studies = group_studies(source for source in self.sources if not predicate(source))
        self.skipped_files = []
        for source in self.segmentation_files.keys() - set(self.sources):
            del self.segmentation_files[source]
        self.changed.emit()

    def get_adjacent_sources(
        self, current_source: SeriesReader | None, step_count: int, by_study: bool
    ) -> list[SeriesReader]:
        """Return the series `step_count` entries after `current_source`, or [] past either end of the list.

        If `by_study` is True, step through studies and return all series of the resulting study.
        """
        groups = [study.sources for study in self.studies] if by_study else [[source] for source in self.sources]
        current_index = next((index for index, group in enumerate(groups) if current_source in group), -1)
        target_index = current_index + step_count
        return groups[target_index] if 0 <= target_index < len(groups) else []
