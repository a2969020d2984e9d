"""Plans the training, validation and test splits of a run: at random by patient, or around a locked test set."""

import datetime
from dataclasses import dataclass

import numpy as np

from ctviewer.errors import InputError
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.training.data.groups import Grouping
from ctviewer.training.data.leakage import match_signatures, read_training_signatures
from ctviewer.training.data.splits import TEST, TRAIN, UNUSED, assign_groups_to_splits, count_unique, create_splits
from ctviewer.training.data.validation import DatasetSummary
from ctviewer.training.training_config import TrainingConfig


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The split index of each case, for each fold."""

    folds: list[np.ndarray]
    description: str
    """It is stored in the model card, so it must not contain a site name or a path."""


@dataclass(frozen=True, eq=False)
class _LockedTestSet:
    case_mask: np.ndarray
    description: str


def find_training_overlap(model: ModelBundle | None, summary: DatasetSummary, grouping: Grouping) -> np.ndarray:
    """Return whether `model` was trained on each case of `summary`, or on another case of the same patient."""
    if model is None:
        return np.zeros(len(summary.cases), bool)
    case_signatures = [statistics.signatures for statistics in summary.case_statistics]
    return grouping.expand_to_patients(match_signatures(case_signatures, read_training_signatures(model.directory)))


def plan_splits(
    summary: DatasetSummary, grouping: Grouping, config: TrainingConfig, overlap_mask: np.ndarray
) -> SplitPlan:
    """Assign the cases of `summary` to splits. Raises InputError if there are too few patients.

    `overlap_mask` marks the training cases of the initial model, which are never validated or tested on.
    """
    unit_ids = grouping.get_split_units(config.split_by)
    overlap_mask = np.isin(unit_ids, unit_ids[overlap_mask])
    if config.split_by == "image":
        method = "By image, as in the papers: one patient's images are in several splits, so the metrics are optimistic"
    else:
        method = f"By group, {grouping.origin}"
    if test_set := _find_locked_test_set(summary, config):
        split_indices = _split_around_test_set(summary, unit_ids, config, overlap_mask, test_set)
        return SplitPlan([split_indices], f"{method}; the test is {test_set.description}")
    folds = _split_randomly(summary, unit_ids, config, overlap_mask)
    if config.fold_count > 1:
        return SplitPlan(folds, f"{method}; {config.fold_count} folds")
    holdout_percent = round(100 * config.holdout_fraction)
    return SplitPlan(folds, f"{method}; {100 - 2 * holdout_percent}/{holdout_percent}/{holdout_percent}")


def _find_locked_test_set(summary: DatasetSummary, config: TrainingConfig) -> _LockedTestSet | None:
    """Return the test set that a test directory, a site or a start date defines, in that order of precedence."""
    if any(case.is_test_only for case in summary.cases):
        return _LockedTestSet(np.array([case.is_test_only for case in summary.cases]), "a separate folder")
    if config.test_site:
        sites = [case.metadata.get("site", "") for case in summary.cases]
        case_mask = np.array([site.casefold() == config.test_site.casefold() for site in sites])
        if not case_mask.any():
            available = ", ".join(sorted(set(sites) - {""})) or "none is known"
            raise InputError(f"No case is from the site {config.test_site}. The sites are: {available}.")
        return _LockedTestSet(case_mask, "one site")
    if config.test_from:
        try:
            start_date = datetime.date.fromisoformat(config.test_from)
        except ValueError:
            raise InputError(
                f"The start date of the test set must be written like 2024-03-31, not {config.test_from}."
            ) from None
        dates = [case.metadata.get("date", "") for case in summary.cases]
        if undated_count := dates.count(""):
            raise InputError(
                f"The test set cannot be selected by date: {undated_count:,} cases have a missing or ambiguous date."
            )
        case_mask = np.array([date >= f"{start_date:%Y%m%d}" for date in dates])
        return _LockedTestSet(case_mask, f"the studies from {start_date} on")
    return None


def _split_around_test_set(
    summary: DatasetSummary,
    unit_ids: np.ndarray,
    config: TrainingConfig,
    overlap_mask: np.ndarray,
    test_set: _LockedTestSet,
) -> np.ndarray:
    if config.fold_count > 1:
        raise InputError(
            f"A locked test set cannot be cross-validated in {config.fold_count} folds; use one or the other."
        )
    labels = summary.labels
    class_count = len(summary.dataset.classes)
    split_indices = np.where(test_set.case_mask & ~overlap_mask, TEST, UNUSED)
    # The other studies of a test patient stay unused.
    is_development = ~test_set.case_mask & ~np.isin(unit_ids, unit_ids[split_indices == TEST])
    is_assignable = is_development & ~overlap_mask
    if not (split_indices == TEST).any() or count_unique(labels[is_assignable]) < class_count:
        raise InputError(
            f"With {test_set.description} locked, either the test set is empty or a class is missing from training."
        )
    split_indices[is_development] = TRAIN
    split_indices[is_assignable] = assign_groups_to_splits(
        labels[is_assignable],
        unit_ids[is_assignable],
        [1 - config.holdout_fraction, config.holdout_fraction],
        config.seed,
    )
    split_count = count_unique(split_indices[split_indices != UNUSED])
    if split_count < 3 or count_unique(labels[split_indices == TRAIN]) < class_count:
        raise InputError(f"With {test_set.description} locked, too few patients remain for training and validation.")
    return split_indices


def _split_randomly(
    summary: DatasetSummary, unit_ids: np.ndarray, config: TrainingConfig, overlap_mask: np.ndarray
) -> list[np.ndarray]:
    classes = summary.dataset.classes
    is_assignable = ~overlap_mask
    labels = summary.labels[is_assignable]
    unit_ids = unit_ids[is_assignable]
    min_unit_count = min(count_unique(unit_ids[labels == label]) for label in range(len(classes)))
    if overlap_mask.any() and min_unit_count < max(config.fold_count, 3):
        raise InputError(
            f"{overlap_mask.sum():,} of these cases were seen in training by the starting model; "
            "too few remain for a test set."
        )
    folds = []
    for assigned_indices in create_splits(
        labels, unit_ids, classes, config.fold_count, config.seed, config.holdout_fraction
    ):
        split_indices = np.full(len(overlap_mask), TRAIN)
        split_indices[is_assignable] = assigned_indices
        folds.append(split_indices)
    return folds
