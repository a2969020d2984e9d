"""Fits the probabilities and the thresholds of the model `xray` to the validation split."""

from dataclasses import replace

import numpy as np
from radiograph_datasets import CRITICAL_SUBGROUPS, Radiograph

from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.training.engine.loop import BagDataset
from ctviewer.training.evaluation.calibration import calibrate_multilabel_card
from ctviewer.training.evaluation.thresholds import calibrate_findings, select_rule_out_threshold

_FINDING_SOURCES = ("nih", "nih-via-rsna")
"""The sources that label every finding, at a useful resolution. Others would bias the prevalence."""


def calibrate_card(
    card: ModelCard, logits: np.ndarray, validation_set: BagDataset, radiographs: list[Radiograph]
) -> ModelCard:
    """Return `card` calibrated on `validation_set`, for each of whose `radiographs` there is a row of `logits`."""
    assert validation_set.findings is not None and validation_set.cardiothoracic_ratios is not None
    is_selected = np.array([radiograph.source in _FINDING_SOURCES for radiograph in radiographs])
    ground_truth = np.where(is_selected[:, None], validation_set.findings, np.nan)
    ratios = validation_set.cardiothoracic_ratios[np.concatenate(validation_set.bags)]
    is_normal = np.array([radiograph.is_radiologist_normal for radiograph in radiographs])
    findings = calibrate_findings(card.findings, logits[:, len(card.class_names) :], ground_truth, ratios, is_normal)
    card = calibrate_multilabel_card(card, logits, replace(validation_set, findings=ground_truth))
    card = apply_default_text(card.with_findings(findings))
    return card.with_classification(negative_threshold=_select_negative_threshold(card, radiographs, logits, ratios))


def _select_negative_threshold(
    card: ModelCard, radiographs: list[Radiograph], logits: np.ndarray, ratios: np.ndarray
) -> float:
    """Return the lowest threshold on P(normal) with at most 5% false negatives in each of `CRITICAL_SUBGROUPS`."""
    config = card.classification
    abnormal = np.array([1 - config.compute_probabilities(row)[config.negative_index] for row in logits])
    for finding, column in zip(card.findings, logits.T[len(config.classes) :], strict=True):
        statuses = list(map(finding.predict_status, map(finding.compute_probability, column, ratios, strict=True)))
        abnormal[np.equal(statuses, "present") & finding.is_reported] = 1
    thresholds = {
        title: round(1 - select_rule_out_threshold(abnormal[list(map(predicate, radiographs))]), 4)
        for title, predicate in CRITICAL_SUBGROUPS.items()
    }
    print("Required threshold by subgroup:", thresholds)
    return max(thresholds.values())
