"""Uses the labels that were assigned in the viewer: as a dataset, or to override the labels of another dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctviewer.readers.discovery import ProgressCallback, scan_paths
from ctviewer.readers.files import SkippedFile
from ctviewer.readers.identity import identify_series
from ctviewer.records.series import StoredSeries
from ctviewer.records.store import RecordStore
from ctviewer.storage import get_user_data_directory
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import LabeledDataset, unify_label_spelling
from ctviewer.training.data.findings import ABNORMAL
from ctviewer.training.data.negative import is_negative_label
from ctviewer.training.data.validation import map_cases


def load_user_labeled_cases(
    search_directories: Sequence[str] = (), project: str | None = None, progress: ProgressCallback | None = None
) -> LabeledDataset:
    """Find each series labeled in `project` at its stored path or in `search_directories`, and verify its pixels."""
    cases = []
    skipped = []
    with RecordStore(get_user_data_directory(), project=project) as records:
        records.confirm_labels(progress)
        if search_directories:  # Consuming the iterator updates the stored paths of the series that it finds.
            list(records.find_labeled_series(scan_paths(search_directories, progress=progress)))
        series_by_id = {stored.id: stored for stored, _ in records.labels.list_labels()}
        for index, stored in enumerate(series_by_id.values()):
            if progress:
                progress(index, len(series_by_id))
            if series_cases := _load_series_cases(records, stored):
                cases += series_cases
            elif stored.fingerprint:
                reason = "the labelled series has moved or changed; add the folder that holds it now"
                skipped.append(SkippedFile(stored.source, reason))
            else:
                skipped.append(SkippedFile(stored.source, "its label is unconfirmed; open it and label it again"))
    return LabeledDataset(unify_label_spelling(cases), skipped)


def _load_series_cases(records: RecordStore, stored: StoredSeries) -> list[Case]:
    """Return a case for each label of `stored`, or none if its paths no longer hold the same series."""
    if not stored.fingerprint:
        return []
    for source in scan_paths(stored.paths).sources:
        series = source.try_read_series([]) if source.header.metadata.patient == stored.patient else None
        if series and records.is_same_series(stored, identity := identify_series(source, series)):
            return [
                Case(source, label.label, slice_index=None if index is None else identity.source_indices[index])
                for index, label in records.labels.get_labels(identity).items()
            ]
    return []


def _override_label(case: Case, label: str, dataset: LabeledDataset) -> Case:
    """Return `case` with `label`. A label that is not a class or finding of `dataset` is unrelated, and is ignored."""
    if not case.label:
        return replace(case, label=label)
    classes = {name.casefold(): name for name in dataset.classes}
    findings = {name.casefold(): name for name in dataset.findings}
    if finding := findings.get(label.casefold()):
        return replace(case, label=ABNORMAL, findings={**case.findings, finding: True})
    negative_names = [name for name in classes.values() if is_negative_label(name) and is_negative_label(label)]
    class_name = classes.get(label.casefold()) or next(iter(negative_names), case.label)
    if class_name == case.label:
        return case
    new_findings = dict.fromkeys(dataset.findings, False) if negative_names else {}
    return replace(case, label=class_name, findings=new_findings, boxes=())


def apply_user_labels(dataset: LabeledDataset, project: str | None, new_names: Mapping[str, str]) -> LabeledDataset:
    """Override each label in `dataset` by the label of the same pixels in `project`, renamed by `new_names`."""
    with RecordStore(get_user_data_directory(), project=project) as records:
        labels_by_pixels = records.labels.index_by_slice()
    labeled_patients = {patient for patient, _ in labels_by_pixels}

    def find_user_label(case: Case) -> str | None:
        patient = case.source.header.metadata.patient
        if patient not in labeled_patients:
            return None
        is_single_slice = case.slice_count == 1
        slice_hash = case.source.read_preview(case.slice_index).fingerprint.slices[0]
        for stored, label in labels_by_pixels.get((patient, slice_hash), ()):
            if label.slice is not None or len(stored.slices) == 1:
                if is_single_slice:
                    return label.label
            elif not is_single_slice and stored.is_same_series(case.source.read_series().fingerprint):
                return label.label
        return None

    cases = list(dataset.cases)
    if labels_by_pixels:
        for index, label in enumerate(map_cases(dataset.cases, find_user_label, None)):
            if isinstance(label, str):
                cases[index] = _override_label(cases[index], new_names.get(label.casefold(), label), dataset)
    correction_count = sum(new.label_key != old.label_key for new, old in zip(cases, dataset.cases, strict=True))
    return replace(dataset, cases=cases, correction_count=correction_count)
