"""Labels CT scans with their nodules: from outline files, and from the reader's lesions and decisions."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ctviewer.analysis.stored_masks import project_mask, restore_mask
from ctviewer.errors import InputError
from ctviewer.imaging.series import SeriesHeader
from ctviewer.inference.selection import select_series
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.readers.files import SkippedFile
from ctviewer.readers.identity import identify_series
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.readers.volumes.reader import VolumeReader
from ctviewer.records.series import StoredSeries
from ctviewer.records.store import RecordStore
from ctviewer.reporting.study_report import SeriesReference, StudyReport
from ctviewer.storage import get_user_data_directory
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import LabeledDataset, find_sources
from ctviewer.training.data.nodule_labels import NoduleLabels
from ctviewer.training.data.nodule_outlines import compute_sphere, merge_spheres, read_outlined_nodules

_MIN_OUTLINED_DIAMETER_MM = 3
_IGNORED_DIAMETER_MM = 10
"""As in LUNA16, a smaller outline is no nodule, and detections in a sphere of this diameter around it are ignored."""


@dataclass(frozen=True, eq=False)
class _ReaderMarks:
    """The reader's lesions and dismissals that lie on one series, as spheres."""

    nodules: list[np.ndarray] = field(default_factory=list)
    nodule_types: list[str] = field(default_factory=list)
    other_lesions: list[np.ndarray] = field(default_factory=list)
    """Those that are not known to be lung nodules."""
    dismissed: list[np.ndarray] = field(default_factory=list)
    confirmed_count: int = 0
    local_count: int = 0
    """The number of marks that were made on this series, and not on another of its study."""


def _collect_marks(report: StudyReport, header: SeriesHeader) -> _ReaderMarks:
    frame_of_reference = header.metadata.frame_of_reference

    def is_on_series(series: SeriesReference) -> bool:
        return series.id is None or bool(frame_of_reference and series.frame_of_reference == frame_of_reference)

    entries = [entry for entry in report.entries if entry.annotation.lesion_mask and is_on_series(entry.series)]
    decisions = [entry for entry in report.nodule_decisions if is_on_series(entry.series)]
    spheres = {}
    nodule_types: dict[str, str] = {}
    for entry in entries:
        mask = entry.annotation.lesion_mask
        description = entry.annotation.lesion_description
        convert_mask = restore_mask if entry.is_local else project_mask
        if mask and (region := convert_mask(mask, header)):
            spheres[entry.id] = compute_sphere(region, header)
            if description and description.nodule_type:
                nodule_types[entry.id] = description.nodule_type
    dismissals = [entry.decision for entry in decisions if entry.decision.lesion_id is None]
    marked_series = [entry.series for entry in entries] + [entry.series for entry in decisions]
    return _ReaderMarks(
        nodules=[spheres[lesion_id] for lesion_id in nodule_types],
        nodule_types=list(nodule_types.values()),
        other_lesions=[sphere for lesion_id, sphere in spheres.items() if lesion_id not in nodule_types],
        dismissed=[np.array([*decision.position_mm, decision.diameter_mm]) for decision in dismissals],
        confirmed_count=len(nodule_types.keys() & {entry.decision.lesion_id for entry in decisions}),
        local_count=sum(series.id is None for series in marked_series),
    )


def _read_marks(source: SeriesReader, records: RecordStore, read_series: list[StoredSeries]) -> _ReaderMarks | None:
    """Return the marks on `source`, or None unless its pixels are those of one of `read_series`."""
    candidates = [stored for stored in read_series if stored.patient == source.header.metadata.patient]
    if not (candidates and (series := source.try_read_series([]))):
        return None
    identity = identify_series(source, series)
    if not any(records.is_same_series(stored, identity) for stored in candidates):
        return None
    return _collect_marks(records.reports.load_report(identity), series.header)


def _create_labels(outlines: list[np.ndarray], marks: _ReaderMarks) -> NoduleLabels:
    large_outlines = [sphere for sphere in outlines if sphere[3] >= _MIN_OUTLINED_DIAMETER_MM]
    ignored = [(*sphere[:3], _IGNORED_DIAMETER_MM) for sphere in outlines if sphere[3] < _MIN_OUTLINED_DIAMETER_MM]
    nodules = merge_spheres(large_outlines + marks.nodules)
    types_by_sphere = dict(zip(map(tuple, marks.nodules), marks.nodule_types, strict=True))
    return NoduleLabels(
        nodules,
        np.reshape([*ignored, *marks.other_lesions], (-1, 4)),
        merge_spheres(marks.dismissed),
        is_outlined=bool(outlines),
        confirmed_count=marks.confirmed_count,
        nodule_types=tuple(types_by_sphere.get(tuple(sphere), "") for sphere in nodules),
    )


def _is_volume_in_hu(header: SeriesHeader) -> bool:
    return bool(header.hounsfield and header.geometry and header.pixel_mm and header.shape[0] > 1)


def _select_case(study_cases: list[tuple[Case, int]]) -> Case:
    """Return the preferred series among those of `study_cases` with the greatest `_ReaderMarks.local_count`."""
    max_count = max(count for _, count in study_cases)
    cases_by_source = {case.source: case for case, count in study_cases if count == max_count}
    return cases_by_source[select_series(list(cases_by_source))[0]]


def find_read_sources(directories: Sequence[Path], progress: ProgressCallback | None = None) -> LabeledDataset:
    """Return the images in `directories`, and the series that the reader has read, at their stored paths."""
    with RecordStore(get_user_data_directory()) as records:
        read_series = records.reviews.list_read_series()
    present_series = [stored for stored in read_series if any(map(os.path.exists, stored.paths))]
    paths = dict.fromkeys(Path(path) for stored in present_series for path in stored.paths if os.path.exists(path))
    dataset = find_sources([*directories, *paths], progress=progress)
    patients = {source.header.metadata.patient for source in dataset.unlabeled_sources}
    dataset.skipped += [
        SkippedFile(stored.source, "the series has moved; add the folder that holds it now")
        for stored in read_series
        if stored not in present_series and not (directories and stored.patient in patients)
    ]
    return dataset


def label_nodule_sources(
    discovered: LabeledDataset, root_directory: str = "", progress: ProgressCallback | None = None
) -> LabeledDataset:
    """Return a case for each study of `discovered` that has nodule outlines, or that the reader has read.

    Paths in reports are relative to `root_directory`. Raises InputError if there is no such study.
    """
    sources = discovered.unlabeled_sources
    skipped = list(discovered.skipped)
    unlabeled_sources = []
    non_hu_count = 0
    cases_by_study: dict[object, list[tuple[Case, int]]] = defaultdict(list)
    with RecordStore(get_user_data_directory()) as records:
        read_series = records.reviews.list_read_series()
        for index, source in enumerate(sources):
            if progress:
                progress(index, len(sources))
            # Only the values of a volume file tell whether it is in HU, and reading them updates its header.
            if isinstance(source, VolumeReader) and source.try_read_series(skipped) is None:
                continue
            header = source.header
            if not _is_volume_in_hu(header):
                skipped.append(SkippedFile(header.source, "it is not a CT volume in HU"))
                non_hu_count += 1
                continue
            outlines = read_outlined_nodules(discovered.segmentation_files.get(source, []), header, skipped)
            marks = _read_marks(source, records, read_series)
            if not (outlines or marks):
                unlabeled_sources.append(source)
                continue
            marks = marks or _ReaderMarks()
            labels = _create_labels(outlines, marks)
            case = Case(source, labels.class_name, root_directory, nodule_labels=labels)
            study_key = (header.metadata.patient, header.metadata.study_uid) if header.metadata.study_uid else source
            cases_by_study[study_key].append((case, marks.local_count))
    if not cases_by_study:
        raise InputError(_format_missing_labels(len(unlabeled_sources), non_hu_count))
    cases = list(map(_select_case, cases_by_study.values()))
    return replace(discovered, cases=cases, skipped=skipped, unlabeled_sources=unlabeled_sources)


def _format_missing_labels(unlabeled_count: int, non_hu_count: int) -> str:
    if unlabeled_count:
        return (
            f"None of the CT scans ({unlabeled_count:,}) has nodule labels. Put their outlines beside them as SEG, "
            "RTSTRUCT or label map files, or confirm and dismiss their nodules in the viewer."
        )
    if non_hu_count:
        return (
            "The nodule detector needs CT volumes in HU, such as DICOM or NIfTI, "
            f"and none of these images ({non_hu_count:,}) is one."
        )
    return "No CT scan was found that has nodule outlines, or that has been read in the viewer."


def format_nodule_counts(cases: Sequence[Case]) -> str:
    """Return a sentence with the numbers of nodules and of dismissals in `cases`."""
    labels = [case.get_nodule_labels() for case in cases]
    nodule_count = sum(len(scan.nodules) for scan in labels)
    dismissed_count = sum(len(scan.dismissed) for scan in labels)
    return f"Nodules: {nodule_count:,}. Dismissed detections: {dismissed_count:,}."
