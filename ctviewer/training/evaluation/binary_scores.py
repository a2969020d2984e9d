"""Reduces a model's predictions to binary targets, and computes their metrics at a threshold."""

import math
from dataclasses import dataclass

import numpy as np

from ctviewer.inference.models.card import ModelCard
from ctviewer.training.evaluation.intervals import Estimate, estimate_proportion, format_estimate
from ctviewer.training.evaluation.report import ScoredSplit

ANY_ABNORMALITY = ""
"""The binary target that is positive for every case outside the negative class."""


@dataclass(frozen=True, eq=False)
class BinaryScores:
    """The scores and the ground truth of one binary target, for the cases that have both."""

    scores: np.ndarray
    is_positive: np.ndarray
    group_ids: np.ndarray
    case_indices: np.ndarray
    """The index of each case in its split."""

    def select_cases(self, case_mask: np.ndarray) -> BinaryScores:
        """Return the scores of the cases in `case_mask`, which has an item for every case of the split."""
        mask = case_mask[self.case_indices]
        return BinaryScores(self.scores[mask], self.is_positive[mask], self.group_ids[mask], self.case_indices[mask])

    def format_positive_count(self) -> str:
        """Return the numbers of positive cases and of all cases, such as "10 of 20"."""
        return f"{self.is_positive.sum():,} of {len(self.case_indices):,}"


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold and the rates that it gives on one split. The field names are JSON keys of `train` and `runs`."""

    threshold: float
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None

    def format_rates(self) -> tuple[str, ...]:
        """Return the sensitivity, specificity, PPV and NPV as text."""
        return tuple(format_estimate(rate, ".0%") for rate in (self.sensitivity, self.specificity, self.ppv, self.npv))


def get_binary_targets(card: ModelCard) -> dict[str, str]:
    """Return the title of each binary target of `card`, by name.

    The targets are `ANY_ABNORMALITY` and each finding or, if there is no negative class, each class against the rest.
    """
    config = card.classification
    if not config.negative_class:
        class_names = config.classes[1:] if len(config.classes) == 2 else config.classes
        return {name: name for name in class_names}
    abnormal_classes = [name for name in config.classes if name != config.negative_class]
    title = "Any abnormality" if len(abnormal_classes) > 1 or card.findings else config.subject or abnormal_classes[0]
    return {ANY_ABNORMALITY: title} | {finding.name: finding.title for finding in card.findings}


def extract_binary_scores(scored_split: ScoredSplit, card: ModelCard, target: str) -> BinaryScores:
    """Return the scores in `scored_split` for `target`, which is a key of `get_binary_targets(card)`."""
    predictions = scored_split.predictions
    config = card.classification
    finding_names = [finding.name for finding in card.findings]
    if target == ANY_ABNORMALITY:
        scores = 1 - predictions.probabilities[:, config.negative_index]
        ground_truth = predictions.labels != config.negative_index
    elif target in finding_names and predictions.findings is not None:
        ground_truth, scores, _ = predictions.findings[:, finding_names.index(target)].T
    else:
        class_index = config.classes.index(target)
        scores = predictions.probabilities[:, class_index]
        ground_truth = predictions.labels == class_index
    indices = np.flatnonzero(~np.isnan(scores + ground_truth))
    return BinaryScores(scores[indices], ground_truth[indices] == 1, predictions.group_ids[indices], indices)


def select_threshold(validation: BinaryScores, sensitivity: float) -> float | None:
    """Return the most specific threshold with at least `sensitivity` on `validation`, or None without positives.

    It is the midpoint of two adjacent scores, since a threshold at a positive score would miss more new positives.
    """
    positive_scores = np.sort(validation.scores[validation.is_positive])[::-1]
    if not len(positive_scores):
        return None
    lowest_detected = float(positive_scores[math.ceil(sensitivity * len(positive_scores) - 1e-9) - 1])
    next_lower = float(validation.scores[validation.scores < lowest_detected].max(initial=0))
    return max((lowest_detected + next_lower) / 2, 1e-9)


def compute_operating_point(binary_scores: BinaryScores, threshold: float) -> OperatingPoint:
    """Return the rates of `binary_scores` if a score of at least `threshold` is predicted positive."""
    is_predicted_positive = binary_scores.scores >= threshold
    is_correct = is_predicted_positive == binary_scores.is_positive

    def estimate_accuracy(mask: np.ndarray) -> Estimate | None:
        return estimate_proportion(is_correct[mask], binary_scores.group_ids[mask])

    return OperatingPoint(
        threshold,
        sensitivity=estimate_accuracy(binary_scores.is_positive),
        specificity=estimate_accuracy(~binary_scores.is_positive),
        ppv=estimate_accuracy(is_predicted_positive),
        npv=estimate_accuracy(~is_predicted_positive),
    )
