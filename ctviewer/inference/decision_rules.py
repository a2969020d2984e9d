"""From class probabilities to a predicted label, or to the reason for abstaining."""

from collections.abc import Sequence

import numpy as np

from ctviewer.inference.models.classification import ClassificationConfig


def compute_abnormality_score(probabilities: np.ndarray, negative_index: int | None) -> np.ndarray:
    """Return 1 minus the probability at `negative_index` or, if that is None, the maximum probability."""
    return probabilities.max(-1) if negative_index is None else 1 - probabilities[..., negative_index]


def sum_by_label(config: ClassificationConfig, probabilities: Sequence[float] | np.ndarray) -> dict[str, float]:
    """Return the probability of each label, which is the sum of `probabilities` over its classes."""
    totals: dict[str, float] = {}
    for class_name, probability in zip(config.classes, probabilities, strict=True):
        label = config.get_label(class_name)
        totals[label] = totals.get(label, 0) + float(probability)
    return totals


def select_predicted_label(config: ClassificationConfig, probabilities: np.ndarray) -> tuple[str, float]:
    """Return the most probable label, or the one that `config.operating_threshold` selects, and its probability."""
    totals = sum_by_label(config, probabilities)
    if config.operating_threshold and config.negative_class:
        negative_probability = totals.pop(config.negative_class)
        if 1 - negative_probability < config.operating_threshold:
            return config.negative_class, negative_probability
    return max(totals.items(), key=lambda item: item[1])


def get_abstention_reason(config: ClassificationConfig, probabilities: np.ndarray) -> str | None:
    """Return why no label is predicted at `probabilities`, or None if one is."""
    if config.probabilities_only_reason:
        return config.probabilities_only_reason
    if config.operating_threshold:
        return None
    label, probability = select_predicted_label(config, probabilities)
    if probability < config.confidence_threshold:
        return f"Uncertain: no pattern reaches a probability of {config.confidence_threshold:.0%}."
    if label == config.negative_class and probability < config.negative_threshold:
        return f"Uncertain: nothing stands out, but saying so needs a probability of {config.negative_threshold:.0%}."
    return None
