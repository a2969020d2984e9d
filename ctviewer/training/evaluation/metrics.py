"""Classification metrics with confidence intervals."""

import numpy as np
from msgspec import Struct, field, structs

from ctviewer.inference.decision_rules import get_abstention_reason, select_predicted_label
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.metrics import ClassificationMetrics, FindingMetrics
from ctviewer.training.evaluation.intervals import (
    Interval,
    compute_auc,
    compute_auc_interval,
    compute_proportion_interval,
    estimate_auc,
    iter_bootstrap_samples,
)

FINDING_STATUSES = ("present", "unsure", "absent")


class Predictions(Struct, frozen=True, eq=False):
    """A model's probabilities for labeled cases."""

    probabilities: np.ndarray = field(name="probabilities")
    labels: np.ndarray = field(name="labels")
    group_ids: np.ndarray = field(name="groups")
    has_predicted_label: np.ndarray | None = field(default=None, name="answered")
    """Whether the pipeline predicted a label for each case. If None, that is derived from `probabilities`."""
    findings: np.ndarray | None = field(default=None, name="findings")
    """(cases, findings, 3): the ground truth as 1, 0 or NaN, the probability, and the index of the status."""
    unmerged_probabilities: np.ndarray | None = field(default=None, name="by_class")
    """The probabilities of the model's classes, if the labels name class groups and `probabilities` are their sums."""

    def select_cases(self, indices: np.ndarray) -> Predictions:
        """Return the predictions for the cases at `indices`."""
        arrays = {name: array[indices] for name, array in structs.asdict(self).items() if array is not None}
        return Predictions(**arrays)

    def average_by_group(self) -> Predictions:
        """Return the mean probabilities of each group, or of each of its labels if it has several."""
        keys, key_indices = np.unique(np.column_stack([self.group_ids, self.labels]), axis=0, return_inverse=True)
        sums = np.zeros((len(keys), self.probabilities.shape[1]))
        np.add.at(sums, key_indices, self.probabilities)
        group_ids, labels = keys.T
        return Predictions(sums / np.bincount(key_indices)[:, None], labels, group_ids)


def compute_metrics(predictions: Predictions, card: ModelCard) -> ClassificationMetrics:
    """Return the metrics of `predictions` by the model with `card`, with their intervals."""
    config = card.classification
    probabilities = predictions.probabilities
    labels = predictions.labels
    negative_index = config.negative_index
    bootstrap_rates = [
        _compute_rates(probabilities[indices], labels[indices], negative_index)
        for indices in iter_bootstrap_samples(predictions.group_ids)
    ]
    rates = _compute_rates(probabilities, labels, negative_index)
    defined_rates = {name: round(float(value), 4) for name, value in rates.items() if not np.isnan(value)}
    intervals = {
        name: _compute_interval(name, value, [sample[name] for sample in bootstrap_rates], predictions, negative_index)
        for name, value in defined_rates.items()
    }
    is_covered = predictions.has_predicted_label
    if is_covered is None:
        is_covered = np.array([get_abstention_reason(config, row) is None for row in probabilities])
    errors = [
        select_predicted_label(config, row)[0] != config.get_label(config.classes[label])
        for row, label in zip(probabilities[is_covered], labels[is_covered], strict=True)
    ]
    return ClassificationMetrics(
        case_count=len(labels),
        group_count=len(np.unique(predictions.group_ids)),
        **{name: defined_rates.get(name) for name in rates},  # type: ignore[arg-type]
        coverage=round(len(errors) / len(labels), 4),
        selective_error_rate=round(float(np.mean(errors)), 4) if errors else None,
        confusion=tuple(map(tuple, _compute_confusion_matrix(probabilities, labels).tolist())),
        intervals=intervals,
    )


def compute_finding_metrics(predictions: Predictions, card: ModelCard) -> dict[str, FindingMetrics]:
    """Return the metrics of each reported finding of `card`, over the cases that have ground truth for it."""
    if predictions.findings is None:
        return {}
    metrics = {}
    for index, finding in enumerate(card.findings):
        valid_mask = ~np.isnan(predictions.findings[:, index]).any(1)
        if finding.is_reported and valid_mask.any():
            rows = predictions.findings[valid_mask, index]
            metrics[finding.name] = summarize_finding(rows, predictions.group_ids[valid_mask])
    return metrics


def summarize_finding(rows: np.ndarray, group_ids: np.ndarray) -> FindingMetrics:
    """Return the metrics of `rows`, each of which has a case's ground truth, probability and status index."""
    ground_truth, probabilities, statuses = rows.T
    is_positive = ground_truth == 1
    auc, interval = estimate_auc(probabilities, is_positive, group_ids) or (None, None)
    return FindingMetrics(
        auc, interval, _count_statuses(statuses[is_positive]), _count_statuses(statuses[~is_positive])
    )


def _count_statuses(status_indices: np.ndarray) -> tuple[int, int, int]:
    present_count, uncertain_count, absent_count = np.bincount(status_indices.astype(int), minlength=3).tolist()
    return present_count, uncertain_count, absent_count


def _compute_confusion_matrix(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    class_count = probabilities.shape[1]
    cell_indices = labels * class_count + probabilities.argmax(1)
    return np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, class_count)


def _compute_nanmean(values: np.ndarray) -> float:
    """Return `np.nanmean(values)` without its warning for an array that is all NaN."""
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))


def _compute_rates(probabilities: np.ndarray, labels: np.ndarray, negative_index: int | None) -> dict[str, float]:
    """Return the metrics by name: for the abnormal class if it is one of two, and otherwise as macro averages."""
    confusion = _compute_confusion_matrix(probabilities, labels)
    true_positives = confusion.diagonal()
    actual_counts = confusion.sum(1)
    predicted_counts = confusion.sum(0)
    is_binary = len(confusion) == 2
    if is_binary and negative_index is not None:
        class_indices = [1 - negative_index]
    else:
        class_indices = np.flatnonzero(actual_counts).tolist()
    with np.errstate(invalid="ignore"):
        recalls = true_positives / actual_counts
        specificities = 1 - (predicted_counts - true_positives) / (len(labels) - actual_counts)
        f1_scores = 2 * true_positives / (actual_counts + predicted_counts)
    precisions = true_positives / np.maximum(predicted_counts, 1)
    aucs = np.array([compute_auc(probabilities[:, index], labels == index) for index in class_indices])
    rates = {
        "accuracy": true_positives.sum() / len(labels),
        "balanced_accuracy": _compute_nanmean(recalls),
        "auc": _compute_nanmean(aucs),
        "abnormal_auc": np.nan,
        "sensitivity": _compute_nanmean(recalls[class_indices]),
        "specificity": _compute_nanmean(specificities[class_indices]),
        "precision": _compute_nanmean(precisions[class_indices]),
        "f1": _compute_nanmean(f1_scores[class_indices]),
    }
    if negative_index is not None:
        rates["abnormal_auc"] = compute_auc(-probabilities[:, negative_index], labels != negative_index)
    elif is_binary:  # Neither class is the positive one.
        rates["sensitivity"] = rates["specificity"] = np.nan
    return rates


def _compute_interval(
    name: str, value: float, bootstrap_values: list[float], predictions: Predictions, negative_index: int | None
) -> Interval:
    """Return the confidence interval of the metric `name`."""
    labels = predictions.labels
    if name.endswith("auc"):
        class_counts = np.bincount(labels)
        count = class_counts[negative_index] if name == "abnormal_auc" else class_counts[class_counts > 0].min()
        return compute_auc_interval(value, int(count), int(len(labels) - count), bootstrap_values)
    denominator_masks = {}
    if predictions.probabilities.shape[1] == 2 and negative_index is not None:
        denominator_masks = {
            "sensitivity": labels != negative_index,
            "specificity": labels == negative_index,
            "precision": predictions.probabilities.argmax(1) != negative_index,
        }
    group_ids = predictions.group_ids[denominator_masks[name]] if name in denominator_masks else predictions.group_ids
    return compute_proportion_interval(value, group_ids, bootstrap_values)
