"""Fits the temperature and the bias of a new model to the validation split."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.training.engine.loop import ABNORMAL_LABEL, UNKNOWN_LABEL, BagDataset
from ctviewer.training.evaluation.thresholds import calibrate_findings, select_rule_out_threshold

_TEMPERATURE_RANGE = (0.5, 20)
"""The lower bound keeps a small sample from making the probabilities overconfident."""
_BIAS_RANGE = (-8, 8)


def calibrate_classes(card: ModelCard, logits: np.ndarray, labels: np.ndarray, fit_bias: bool) -> ModelCard:
    """Return `card` with a temperature and, if `fit_bias`, a bias that are fitted to `logits` and `labels`.

    Every predicted label has the same total weight, so a probability of 50% means a likelihood ratio of 1.
    """
    config = card.classification
    class_labels = np.array(config.class_labels)
    target_mask = class_labels[labels, None] == class_labels
    _, label_indices, label_counts = np.unique(class_labels[labels], return_inverse=True, return_counts=True)
    weights = len(labels) / (len(label_counts) * label_counts[label_indices])
    bias_mask = np.equal(config.classes, config.negative_class or "") & fit_bias

    def compute_loss(parameters: np.ndarray) -> float:
        log_temperature, bias = parameters
        log_probabilities = log_softmax((logits + bias * bias_mask) / np.exp(log_temperature), 1)
        # The penalty keeps a small sample from moving the bias far.
        return float(-weights @ logsumexp(log_probabilities, 1, target_mask) + bias**2 / 4)

    result = minimize(compute_loss, np.zeros(2), bounds=[np.log(_TEMPERATURE_RANGE), _BIAS_RANGE])
    log_temperature, bias = result.x.tolist()
    return card.with_classification(temperature=round(float(np.exp(log_temperature)), 3), bias=round(bias, 3))


def calibrate_multilabel_card(card: ModelCard, logits: np.ndarray, validation_set: BagDataset) -> ModelCard:
    """Return `card` with its classes, each of its findings and its negative threshold calibrated.

    `logits` has a row for each case of `validation_set`.
    """
    negative_index = card.classification.negative_index
    assert (
        validation_set.findings is not None
        and validation_set.cardiothoracic_ratios is not None
        and negative_index is not None
    )
    labels = validation_set.labels
    ratios = validation_set.cardiothoracic_ratios[np.concatenate(validation_set.bags)]
    class_logits, finding_logits = np.split(logits, [len(card.classification.classes)], 1)
    has_label = labels != UNKNOWN_LABEL
    # Cases labeled only as abnormal occur if the abnormal classes form one group, so any of them is equivalent.
    first_abnormal_index = 1 if negative_index == 0 else 0
    class_indices = np.where(labels == ABNORMAL_LABEL, first_abnormal_index, labels)
    card = calibrate_classes(card, class_logits[has_label], class_indices[has_label], fit_bias=True)

    is_negative = labels == negative_index
    findings = calibrate_findings(card.findings, finding_logits, validation_set.findings, ratios, is_negative)
    config = card.classification
    abnormal_scores = [
        1 - config.compute_probabilities(row)[negative_index] for row in logits[has_label & ~is_negative]
    ]
    card = card.with_classification(
        negative_threshold=round(1 - select_rule_out_threshold(np.array(abnormal_scores)), 4)
    )
    return apply_default_text(card.with_findings(findings))
