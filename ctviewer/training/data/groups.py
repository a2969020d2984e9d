"""Groups cases by patient, so that no patient occurs in two splits."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ctviewer.training.data.case import Case
from ctviewer.training.data.similarity import estimate_groups
from ctviewer.training.data.validation import DatasetSummary

_FALLBACK_ORIGINS = ("the file names", "folders")
"""Identifiers from these origins are used only for a case that has no other."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """The patient group of each case, and how the groups were determined."""

    group_ids: np.ndarray
    origin: str
    """The text that follows "By group, " in the description of a split."""
    estimated_mask: np.ndarray
    """Whether the group of each case was estimated from image similarity."""

    @property
    def is_estimated(self) -> bool:
        return bool(self.estimated_mask.any())

    @property
    def noun(self) -> str:
        """The plural noun for the groups in messages."""
        return "estimated groups" if self.is_estimated else "patients"

    def format_count(self, group_count: int) -> str:
        """Return `group_count` with its noun, such as "1 patient"."""
        return f"{group_count:,} {self.noun.removesuffix('s') if group_count == 1 else self.noun}"

    def expand_to_patients(self, case_mask: np.ndarray) -> np.ndarray:
        """Return `case_mask` extended to all cases of the same patients. Estimated groups are not extended."""
        is_identified = ~self.estimated_mask
        return case_mask | (np.isin(self.group_ids, self.group_ids[case_mask & is_identified]) & is_identified)

    def get_split_units(self, split_by: str) -> np.ndarray:
        """Return an ID for each case, such that cases with equal IDs share a split. `split_by` is group or image."""
        return self.group_ids if split_by == "group" else np.arange(len(self.group_ids))


def _parse_patients_from_file_names(cases: list[Case]) -> list[str]:
    """Return the patient prefix of each file name, as in 00000013_005.png, if the dataset follows that pattern."""
    stems = (Path(case.source.header.files[0]).stem.casefold() for case in cases)
    prefixes = [match[1] if (match := re.match(r"(\D*\d+)[-_ (]\D*\d", stem)) else "" for stem in stems]
    counts = Counter(filter(None, prefixes))
    max_count = max(counts.values(), default=0)
    if len(counts) > 5 and 1 < max_count <= counts.total() / 3:
        return prefixes
    return [""] * len(cases)


def _collect_patient_identifiers(summary: DatasetSummary) -> dict[str, list[str]]:
    """Return the identifier of each case, or an empty string, by origin. The most reliable origin is first."""
    cases = summary.cases
    metadata = [case.source.header.metadata for case in cases]
    identifiers = {
        "the table": [case.group for case in cases],
        "DICOM patient IDs": [details.patient_id.casefold() or details.patient_name.casefold() for details in metadata],
        "DICOM studies": [details.study_uid for details in metadata],
        "the file names": _parse_patients_from_file_names(cases),
        "folders": [case.patient_directory.casefold() for case in cases],
    }
    # One patient ID for many studies is the result of anonymization.
    if len(set(identifiers["DICOM patient IDs"]) - {""}) == 1 and len(set(identifiers["DICOM studies"])) > 5:
        del identifiers["DICOM patient IDs"]
    # A few directories per class (train, test, 2021) are not patients.
    directories = {(case.label, case.patient_directory) for case in cases if case.patient_directory}
    if len(directories) < 3 * len(summary.dataset.classes):
        del identifiers["folders"]
    return identifiers


def find_groups(summary: DatasetSummary) -> Grouping:
    """Group the cases of `summary` that share a patient identifier, and the others by similarity and file order."""
    cases = summary.cases
    identifiers = _collect_patient_identifiers(summary)
    indices_by_identifier: dict[object, list[int]] = defaultdict(list)
    descriptions = []
    unidentified_indices = []
    for index, case in enumerate(cases):
        origins = [origin for origin, values in identifiers.items() if values[index]]
        primary_origins = [origin for origin in origins if origin not in _FALLBACK_ORIGINS]
        for origin in primary_origins or origins:
            indices_by_identifier[origin, identifiers[origin][index]].append(index)
        if origins:
            descriptions.append(f"from {origins[0]}")
        elif case.slice_index is None and case.slice_count == 1:
            unidentified_indices.append(index)
        else:
            indices_by_identifier[case.source].append(index)
            descriptions.append("one for each series")
    clusters = list(indices_by_identifier.values())
    if unidentified_indices:
        descriptions.append("estimated from file order and similarity")
        thumbnails = [summary.case_statistics[index].thumbnail for index in unidentified_indices]
        directories = [str(Path(cases[index].source.header.files[0]).parent) for index in unidentified_indices]
        for group in estimate_groups(thumbnails, directories, is_ct=summary.image_type == "ct"):
            clusters.append([unidentified_indices[position] for position in group])
    return Grouping(
        _merge_clusters(clusters, len(cases)),
        " and ".join(dict.fromkeys(descriptions)),
        np.isin(np.arange(len(cases)), unidentified_indices),
    )


def _merge_clusters(clusters: list[list[int]], case_count: int) -> np.ndarray:
    """Return the group ID of each case, after merging the `clusters` of case indices that overlap."""
    disjoint_set = DisjointSet(range(case_count))
    for first_index, *remaining_indices in clusters:
        for index in remaining_indices:
            disjoint_set.merge(first_index, index)
    group_ids = np.zeros(case_count, int)
    for group_id, indices in enumerate(disjoint_set.subsets()):
        group_ids[list(indices)] = group_id
    return group_ids
