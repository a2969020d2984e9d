"""Discovers images, and labels them by their class directories or by a label table."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctviewer.errors import InputError
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.selection import select_series
from ctviewer.readers.discovery import ProgressCallback, scan_files
from ctviewer.readers.files import SkippedFile, find_files, get_natural_sort_key
from ctviewer.readers.raster_images import RasterReader
from ctviewer.readers.segmentations.file import SegmentationFile
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.training.data.case import Case
from ctviewer.training.data.findings import find_preferred_spellings
from ctviewer.training.data.negative import is_negative_label
from ctviewer.training.data.tables.matching import RowMatch, match_rows
from ctviewer.training.data.tables.rows import Table
from ctviewer.training.data.tables.sheets import TABLE_SUFFIXES

_SPLIT_DIRECTORY_NAMES = ("train", "training", "val", "valid", "validation", "test", "testing")
_MAX_LISTED_EXCLUSIONS = 10


@dataclass(frozen=True)
class ExcludedCase:
    """An excluded image, file or table row. The field names are JSON keys of `train --check`."""

    source: str
    reason: str


@dataclass
class LabeledDataset:
    """The labeled cases of a dataset, and the inputs that were excluded."""

    cases: list[Case]
    skipped: list[SkippedFile] = field(default_factory=list)
    matches: list[RowMatch] = field(default_factory=list)
    unlabeled_sources: list[SeriesReader] = field(default_factory=list)
    subject: str = ""
    """The condition that class names such as yes and no refer to."""
    correction_count: int = 0
    """The number of labels that were overridden by labels from the viewer."""
    segmentation_files: dict[SeriesReader, list[SegmentationFile]] = field(default_factory=dict)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({case.label for case in self.cases}, key=get_natural_sort_key))

    @property
    def finding_counts(self) -> Counter[str]:
        """The number of cases in which each finding is present."""
        return Counter(name for case in self.cases for name, is_present in case.findings.items() if is_present)

    @property
    def findings(self) -> tuple[str, ...]:
        """The findings that are present in at least one case. Empty unless the labels are finding lists."""
        return tuple(sorted(self.finding_counts, key=str.casefold))

    @property
    def _failed_matches(self) -> list[RowMatch]:
        return [match for match in self.matches if match.status != "matched"]

    @property
    def exclusions(self) -> list[ExcludedCase]:
        """The unmatched rows, the unusable files and the unlabeled images."""
        exclusions = [
            ExcludedCase(match.key or match.row.location, f"{match.row.location} is {match.status}: {match.reason}")
            for match in self._failed_matches
        ]
        exclusions += [ExcludedCase(file.path, file.reason) for file in self.skipped]
        exclusions += [ExcludedCase(Case(source, "").name, "it has no label") for source in self.unlabeled_sources]
        return exclusions

    def format_warnings(self) -> list[str]:
        """Return messages about the excluded rows and files, followed by the totals."""
        limit = _MAX_LISTED_EXCLUSIONS
        failed_matches = self._failed_matches
        messages = [match.error_message for match in failed_matches[:limit]]
        if len(failed_matches) > limit:
            messages.append(f"{len(failed_matches) - limit:,} more rows were not matched.")
        messages += [f"Left out {file.path}: {file.reason}." for file in self.skipped[:limit]]
        if len(self.skipped) > limit:
            messages.append(f"{len(self.skipped) - limit:,} more files were left out.")
        return messages + self.format_totals()

    def format_totals(self) -> list[str]:
        """Return the messages that give only counts, and identify no row or file."""
        messages = []
        if self.unlabeled_sources:
            messages.append(f"{len(self.unlabeled_sources):,} images have no label and were left out.")
        multi_study_count = sum(
            len({source.header.metadata.study_uid for source in match.sources}) > 1 for match in self.matches
        )
        if multi_study_count:
            messages.append(
                f"{multi_study_count:,} rows each label several studies; "
                "a column of study dates would distinguish them."
            )
        if self.correction_count:
            messages.append(f"{self.correction_count:,} labels were replaced by those given in the viewer.")
        return messages


def find_label_table(paths: list[Path]) -> Path | None:
    """Return the table named "labels" in `paths`, if `paths` is a single directory that contains one."""
    if len(paths) != 1 or not paths[0].is_dir():
        return None
    entries = sorted(paths[0].iterdir())
    return next(
        (path for path in entries if path.stem.lower() == "labels" and path.suffix.lower() in TABLE_SUFFIXES), None
    )


def find_sources(
    paths: Sequence[Path], study_level: bool = False, progress: ProgressCallback | None = None
) -> LabeledDataset:
    """Return the images under `paths`, unlabeled. With `study_level`, a directory of raster CT slices is one source."""
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no folder {path}.")
    skipped: list[SkippedFile] = []
    files = [file for file in find_files(paths, skipped) if not file.path.lower().endswith(TABLE_SUFFIXES)]
    scan_result = scan_files(files, skipped, progress=progress).match_segmentations()
    sources: list[SeriesReader] = []
    for source in scan_result.sources:
        if isinstance(source, RasterReader) and not study_level:
            sources.extend(source.split_by_file())
        else:
            sources.append(source)
    sources.sort(key=lambda source: get_natural_sort_key(source.header.files[0]))
    return LabeledDataset([], skipped, unlabeled_sources=sources, segmentation_files=scan_result.segmentation_files)


def label_sources(discovered: LabeledDataset, paths: Sequence[Path], table: Table | None) -> LabeledDataset:
    """Label the result of `find_sources` by `table` or, if it is None, by the class directories.

    `paths` is either the class directories or their parent directory.
    """
    sources = discovered.unlabeled_sources
    root_directories = list(map(str, paths))
    if table:
        matches = match_rows(table.rows, sources, root_directories)
        cases = _label_by_table(sources, matches, root_directories[0] if len(root_directories) == 1 else "")
    else:
        matches = []
        cases = _label_by_directory(sources, root_directories)
    labeled_sources = {case.source for case in cases}
    return replace(
        discovered,
        cases=unify_label_spelling(_select_series_per_study(cases)),
        matches=matches,
        unlabeled_sources=[source for source in sources if source not in labeled_sources],
        subject=table.subject if table else "",
    )


def _label_by_table(sources: list[SeriesReader], matches: list[RowMatch], root_directory: str) -> list[Case]:
    matches_by_source = {source: match for match in matches for source in match.sources}
    cases = []
    for source in sources:
        if not (match := matches_by_source.get(source)):
            continue
        row = match.row
        group = row.group or row.keys.get("patient") or (match.key if len(match.sources) > 1 else "")
        metadata = dict(row.metadata)
        if row.dates and len(row.dates) == 1:
            (metadata["date"],) = row.dates
        directory = os.path.dirname(source.header.files[0])
        cases.append(Case(source, row.label, root_directory, group.casefold(), directory, table_metadata=metadata))
    return cases


def _label_by_directory(sources: list[SeriesReader], root_directories: list[str]) -> list[Case]:
    cases = []
    for source in sources:
        files = source.header.files
        root = next((root for root in root_directories if files[0].startswith(root + os.sep)), None)
        if root is None:
            continue
        base_directory = root if len(root_directories) == 1 else root.rpartition(os.sep)[0]
        split_paths = [_split_relative_path(file, base_directory) for file in files]
        if len(split_paths[0]) < 2:
            continue
        # The slices of one series may be in different class directories.
        has_one_label = len({components[0] for components in split_paths}) == 1
        for index, components in enumerate(split_paths[:1] if has_one_label else split_paths):
            cases.append(
                Case(
                    source,
                    components[0].removesuffix(".zip"),
                    base_directory,
                    patient_directory=components[1] if len(components) > 2 else "",
                    slice_index=None if has_one_label else index,
                )
            )
    return cases


def _split_relative_path(path: str, base_directory: str) -> list[str]:
    """Return the components of `path` below `base_directory`, starting at the class directory."""
    components = path.removeprefix(base_directory + os.sep).split(os.sep)
    # The train and test directories of a published dataset are not classes, and are rarely split by patient.
    if len(components) > 2 and components[0].casefold() in _SPLIT_DIRECTORY_NAMES:
        return components[1:]
    return components


def has_patient_directories(cases: list[Case]) -> bool:
    """Return whether the labels of `cases` are the directories of a PACS export, each with one patient or study."""
    if any(case.label.casefold() in TERMINOLOGY.patterns or is_negative_label(case.label) for case in cases):
        return False
    patients_by_label = defaultdict(set)
    for case in cases:
        details = case.source.header.metadata
        patients_by_label[case.label].add(details.patient if any(details.patient) else details.study_uid)
    return len(patients_by_label) > 2 and all(
        len(patients) == 1 and all(patients) for patients in patients_by_label.values()
    )


def _select_series_per_study(cases: list[Case]) -> list[Case]:
    """Return, for each study and label in `cases`, the preferred CT series or all frontal radiographs."""
    cases_by_study: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        details = case.source.header.metadata
        if details.study_uid and case.slice_index is None:
            cases_by_study[details.study_uid, details.patient, case.label.casefold()].append(case)
        else:
            cases_by_study[case].append(case)
    selected_cases = set()
    for study_cases in cases_by_study.values():
        best_source = select_series([case.source for case in study_cases])[0]
        priority = best_source.header.priority
        for case in study_cases:
            has_equal_priority = case.source.header.priority[:3] == priority[:3]
            if has_equal_priority and (case.source is best_source or not priority.ct_stack):
                selected_cases.add(case)
    return [case for case in cases if case in selected_cases]


def unify_label_spelling(cases: list[Case]) -> list[Case]:
    """Return `cases` with labels that differ only in letter case replaced by the most frequent spelling."""
    spellings = find_preferred_spellings(Counter(case.label for case in cases))
    return [replace(case, label=spellings[case.label.casefold()]) for case in cases]
