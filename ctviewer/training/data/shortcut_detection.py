"""Detects shortcuts: features other than the lungs, such as the scanner, that predict the label."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import recall_score

from ctviewer.training.data.splits import assign_groups_to_splits
from ctviewer.training.data.validation import DatasetSummary

_MAX_CASE_COUNT = 2500
_FOLD_COUNT = 4


@dataclass(frozen=True)
class Shortcut:
    """A feature other than the disease that predicts the label."""

    name: str
    balanced_accuracy: float
    chance_accuracy: float

    def __str__(self) -> str:
        return (
            f"The {self.name} alone predicts the label {self.balanced_accuracy:.0%} of the time (chance: "
            f"{self.chance_accuracy:.0%}). A model may learn that instead of the disease."
        )


def _encode_categories(values: list[str]) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1][:, None]


def _extract_features(summary: DatasetSummary, case_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return a (cases, features) array for each candidate shortcut."""
    statistics = [summary.case_statistics[index] for index in case_indices]
    metadata = [summary.cases[index].source.header.metadata for index in case_indices]
    thumbnails = np.stack([item.thumbnail for item in statistics])
    transposed = thumbnails.swapaxes(1, 2)
    border_strips = [thumbnails[:, :4], thumbnails[:, -4:], transposed[:, :4], transposed[:, -4:]]
    borders = np.concatenate(border_strips, 2)
    return {
        "image border": borders.reshape(len(statistics), 4, 32, -1).mean((1, 3)),
        "image size": np.array([item.image_shape for item in statistics]),
        "noise level": np.array([[item.noise_level] for item in statistics]),
        "scanner": _encode_categories([details.scanner for details in metadata]),
        "reconstruction kernel": _encode_categories([details.kernel for details in metadata]),
        "use of contrast": _encode_categories([details.contrast for details in metadata]),
        "study date": _encode_categories([details.study_date for details in metadata]),
    }


def _compute_balanced_accuracy(features: np.ndarray, labels: np.ndarray, fold_indices: np.ndarray) -> float:
    """Return the cross-validated balanced accuracy of predicting `labels` from `features`."""
    predictions = np.zeros_like(labels)
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        classifier = ExtraTreesClassifier(
            25, min_samples_leaf=max(len(labels) // 250, 1), class_weight="balanced", random_state=0
        )
        classifier.fit(features[~is_test], labels[~is_test])
        predictions[is_test] = classifier.predict(features[is_test])
    return float(recall_score(labels, predictions, average="macro"))


def find_shortcuts(summary: DatasetSummary, group_ids: np.ndarray) -> list[Shortcut]:
    """Return the shortcuts in `summary`, the most accurate first. Each is cross-validated by `group_ids`."""
    case_indices = np.random.default_rng(0).permutation(len(summary.cases))[:_MAX_CASE_COUNT]
    labels = summary.labels[case_indices]
    group_ids = group_ids[case_indices]
    group_count = len(set(group_ids.tolist()))
    chance = 1 / max(len(set(labels.tolist())), 1)
    if group_count < 2 * _FOLD_COUNT or chance == 1 or 1 / chance > group_count / 2:
        return []
    fold_indices = assign_groups_to_splits(labels, group_ids, [1 / _FOLD_COUNT] * _FOLD_COUNT, seed=0)
    # The margin over chance must be large, and must exceed the sampling error for `group_count` groups.
    standard_error = np.sqrt(chance * (1 - chance) / group_count)
    min_accuracy = chance + max(0.25 * (1 - chance), 2.3 * standard_error)
    shortcuts = []
    for name, features in _extract_features(summary, case_indices).items():
        if not (np.ptp(features, axis=0).any() and np.ptp(fold_indices)):
            continue
        accuracy = _compute_balanced_accuracy(features, labels, fold_indices)
        if accuracy >= min_accuracy:
            shortcuts.append(Shortcut(name, accuracy, chance))
    return sorted(shortcuts, key=lambda shortcut: -shortcut.balanced_accuracy)
