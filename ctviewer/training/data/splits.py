"""Stratified group splits: every group is in one split, and every split has similar class proportions."""

import numpy as np

from ctviewer.errors import InputError

SPLIT_NAMES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, UNUSED = range(4)


def count_unique(values: np.ndarray) -> int:
    """Return the number of distinct `values`."""
    return len(set(values.tolist()))


def assign_groups_to_splits(
    labels: np.ndarray, group_ids: np.ndarray, split_fractions: list[float], seed: int, min_group_count: int = 1
) -> np.ndarray:
    """Return the split index of each case, stratified by `labels`. Cases with equal `group_ids` share a split.

    Each split receives at least `min_group_count` groups of each class that has enough groups.
    """
    _, group_indices = np.unique(group_ids, return_inverse=True)
    class_counts = np.zeros((group_indices.max() + 1, labels.max() + 1))  # (groups, classes)
    np.add.at(class_counts, (group_indices, labels), 1)
    target_counts = np.outer(split_fractions, np.maximum(class_counts.sum(0), 1))  # (splits, classes)
    assigned_counts = np.zeros_like(target_counts)
    required_group_counts = np.full(target_counts.shape, min_group_count)
    remaining_group_counts = (class_counts > 0).sum(0)
    group_splits = np.zeros(len(class_counts), int)
    # Large groups tend to be assigned first, so that small ones can correct the balance. `seed` perturbs the order.
    priorities = class_counts.sum(1) * np.random.default_rng(seed).uniform(0.2, 1, len(class_counts))
    for group_index in np.argsort(-priorities):
        group_counts = class_counts[group_index]
        has_class = group_counts > 0
        deficits = required_group_counts.clip(0) * has_class
        is_scarce_class = deficits.sum(0) >= remaining_group_counts
        urgency = (deficits[:, is_scarce_class] > 0).sum(1)
        fill_levels = ((assigned_counts + group_counts / 2) / target_counts) @ group_counts
        split_index = np.lexsort((fill_levels, -urgency))[0]
        group_splits[group_index] = split_index
        assigned_counts[split_index] += group_counts
        required_group_counts[split_index] -= has_class
        remaining_group_counts -= has_class
    return group_splits[group_indices]


def create_splits(
    labels: np.ndarray,
    group_ids: np.ndarray,
    classes: tuple[str, ...],
    fold_count: int,
    seed: int,
    holdout_fraction: float = 0.15,
) -> list[np.ndarray]:
    """Return the split index of each case, for each fold. Raises InputError if there are too few groups.

    A `fold_count` of 1 gives a hold-out split. With more folds, each case is in the test split of exactly one.
    """
    min_group_count = 3 if fold_count == 1 else max(fold_count, 4)
    for label, class_name in enumerate(classes):
        group_count = count_unique(group_ids[labels == label])
        if group_count < min_group_count:
            noun = "patient" if group_count == 1 else "patients"
            raise InputError(
                f"The class {class_name} comes from {group_count} {noun}; at least {min_group_count} are "
                "needed for separate training, validation and test sets."
            )
    if fold_count == 1:
        fractions = [1 - 2 * holdout_fraction, holdout_fraction, holdout_fraction]
        folds = [assign_groups_to_splits(labels, group_ids, fractions, seed)]
    else:
        folds = _create_cross_validation_folds(labels, group_ids, fold_count, seed, holdout_fraction)
    for split_indices in folds:
        if count_unique(labels[split_indices == TRAIN]) < len(classes) or count_unique(split_indices) < len(
            SPLIT_NAMES
        ):
            raise InputError(
                f"There are too few patients ({count_unique(group_ids)}): the training set needs all {len(classes)} "
                "classes, and the validation and test sets must not be empty."
            )
    return folds


def _create_cross_validation_folds(
    labels: np.ndarray, group_ids: np.ndarray, fold_count: int, seed: int, validation_fraction: float
) -> list[np.ndarray]:
    # With two folds, one fold alone must supply both a training and a validation group of each class.
    min_group_count = 2 if fold_count == 2 else 1
    fold_indices = assign_groups_to_splits(labels, group_ids, [1 / fold_count] * fold_count, seed, min_group_count)
    folds = []
    for fold_index in range(fold_count):
        is_development = fold_indices != fold_index
        split_indices = np.full(len(labels), TEST)
        split_indices[is_development] = assign_groups_to_splits(
            labels[is_development], group_ids[is_development], [1 - validation_fraction, validation_fraction], seed
        )
        folds.append(split_indices)
    return folds
