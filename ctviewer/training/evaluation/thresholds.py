"""Calibrates each finding on the validation split, and selects its present and absent thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import binom

from ctviewer.inference.models.findings import FindingConfig, compute_ratio_feature
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.training.evaluation.intervals import compute_auc

_MAX_FALSE_NEGATIVE_RATE = 0.05
"""The limit for a prediction of the negative class."""
_CONFIDENCE = 2 / 3
_MIN_CASE_COUNT = 3
_MIN_AUC = 0.8
_MIN_BAND_WIDTH = 0.4
"""In calibrated logits, so that even a well separated finding has a borderline band."""
_SEARCH_STEP_COUNT = 201


@dataclass(frozen=True)
class OperatingTargets:
    """The rates on the validation cases from which the thresholds are selected."""

    sensitivity: float = 0.85
    """The fraction of each finding's positive cases that are present or unsure. The limits below take precedence."""
    max_normal_flagged_fraction: float = 0.07
    """The fraction of the normal cases in which any finding is present."""
    max_false_positive_rate: float = 0.1
    """The fraction of each finding's negative cases, normal or not, in which it is present."""
    max_unsure_fraction: float = 0.12
    """The fraction of all calls that are unsure."""


DEFAULT_TARGETS = OperatingTargets()


def select_rule_out_threshold(positive_scores: np.ndarray) -> float:
    """Return a threshold that gives at least 95% sensitivity on new cases, with 67% confidence.

    It is the k-th lowest of the n `positive_scores`, for the greatest k with P(Binomial(n, 0.05) < k) <= 1/3. That
    requires n >= 22; for fewer scores it is 0.
    """
    count = len(positive_scores)
    rank = int((binom.cdf(np.arange(count), count, _MAX_FALSE_NEGATIVE_RATE) <= 1 - _CONFIDENCE).sum())
    return float(np.sort(positive_scores)[rank - 1]) if rank else 0.0


def calibrate_findings(
    findings: Sequence[FindingConfig],
    logits: np.ndarray,
    ground_truth: np.ndarray,
    ratios: np.ndarray,
    is_normal: np.ndarray,
    targets: OperatingTargets = DEFAULT_TARGETS,
) -> tuple[FindingConfig, ...]:
    """Return `findings` with Platt scaling fitted to `logits` and the cardiothoracic `ratios`, and with thresholds.

    `logits` and `ground_truth`, which is 1, 0 or NaN, have the shape (cases, findings). A case without any ground truth
    is ignored. A finding with too few cases, or an AUC below 0.8, is not reported.
    """
    is_labeled = ~np.isnan(ground_truth).all(1)
    logits = logits[is_labeled]
    ground_truth = ground_truth[is_labeled]
    ratios = ratios[is_labeled]
    calibrated = [
        _fit_finding(finding, logits[:, index], ground_truth[:, index], ratios)
        for index, finding in enumerate(findings)
    ]
    indices = [index for index, finding in enumerate(calibrated) if finding.is_reported]
    if not indices:
        return tuple(calibrated)

    probabilities = np.column_stack(
        [_compute_probabilities(calibrated[index], logits[:, index], ratios) for index in indices]
    )
    ground_truth = ground_truth[:, indices]
    has_finding = (ground_truth == 1).any(1)
    present_thresholds = _select_present_thresholds(
        probabilities, ground_truth, is_normal[is_labeled] & ~has_finding, targets
    )
    absent_thresholds = _select_absent_thresholds(probabilities, ground_truth, present_thresholds, targets)
    for index, present, absent in zip(indices, present_thresholds, absent_thresholds, strict=True):
        calibrated[index] = structs.replace(
            calibrated[index], present_threshold=float(f"{present:.4g}"), absent_threshold=float(f"{absent:.4g}")
        )
    return tuple(calibrated)


def _compute_probabilities(finding: FindingConfig, logits: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    return np.array(list(map(finding.compute_probability, logits.tolist(), ratios.tolist(), strict=True)))


def _compute_quantiles(probabilities: np.ndarray, mask: np.ndarray, quantile: float) -> np.ndarray:
    """Return the `quantile` of each column of `probabilities`, over the rows in that column of `mask`."""
    return np.nanquantile(np.where(mask, probabilities, np.nan), quantile, axis=0)


def _select_present_thresholds(
    probabilities: np.ndarray, ground_truth: np.ndarray, is_normal: np.ndarray, targets: OperatingTargets
) -> np.ndarray:
    """Return the lowest thresholds within the false-positive limits. All findings have one rate on `is_normal`."""
    specific_thresholds = _compute_quantiles(probabilities, ground_truth == 0, 1 - targets.max_false_positive_rate)
    # A well separated finding reaches the sensitivity without using its false-positive allowance.
    sensitive_thresholds = _compute_quantiles(probabilities, ground_truth == 1, 1 - targets.sensitivity).clip(max=0.5)
    lower_bounds = np.maximum(specific_thresholds, sensitive_thresholds)
    if not is_normal.any():
        return lower_bounds
    normal_probabilities = probabilities[is_normal]
    for rate in np.linspace(targets.max_normal_flagged_fraction, 0, _SEARCH_STEP_COUNT):
        normal_thresholds = np.quantile(normal_probabilities, 1 - rate, axis=0)
        thresholds = np.maximum(lower_bounds, normal_thresholds)
        is_flagged = (normal_probabilities >= thresholds).any(1)
        if is_flagged.mean() <= targets.max_normal_flagged_fraction:
            break
    return thresholds


def _select_absent_thresholds(
    probabilities: np.ndarray, ground_truth: np.ndarray, present_thresholds: np.ndarray, targets: OperatingTargets
) -> np.ndarray:
    """Return the thresholds with `targets.sensitivity`, with the widest bands cut to meet the limit on unsure calls."""
    upper_bounds = expit(logit(present_thresholds) - _MIN_BAND_WIDTH)
    sensitive_thresholds = _compute_quantiles(probabilities, ground_truth == 1, 1 - targets.sensitivity)
    is_below_present = probabilities < present_thresholds
    unsure_fractions = (is_below_present & (probabilities >= sensitive_thresholds)).mean(0)
    limits = np.linspace(0, 1, _SEARCH_STEP_COUNT)
    mean_fractions = np.minimum(unsure_fractions, limits[:, None]).mean(1)
    limit = limits[mean_fractions <= targets.max_unsure_fraction].max()
    absent_fractions = (is_below_present.mean(0) - limit).clip(min=0)
    lower_bounds = np.array(list(map(np.quantile, probabilities.T, absent_fractions, strict=True)))
    return np.maximum(sensitive_thresholds, lower_bounds).clip(max=upper_bounds)


def _fit_finding(
    finding: FindingConfig, logits: np.ndarray, ground_truth: np.ndarray, ratios: np.ndarray
) -> FindingConfig:
    """Return `finding` with its Platt scaling and `is_reported`, from the cases whose `ground_truth` is not NaN."""
    valid_mask = ~np.isnan(ground_truth)
    logits = logits[valid_mask]
    ratios = ratios[valid_mask]
    is_present = ground_truth[valid_mask] == 1
    if min(is_present.sum(), (~is_present).sum()) < _MIN_CASE_COUNT:
        return structs.replace(finding, is_reported=False)

    uses_ratio = TERMINOLOGY.get_finding_term(finding.name).uses_cardiothoracic_ratio
    ratio_features = [compute_ratio_feature(ratio) if uses_ratio else 0 for ratio in ratios]
    features = np.column_stack([logits, ratio_features, np.ones(len(logits))])
    slope, ratio_slope, intercept = _fit_platt_scaling(features, is_present)
    finding = structs.replace(finding, slope=slope, ratio_slope=ratio_slope, intercept=intercept)
    auc = compute_auc(_compute_probabilities(finding, logits, ratios), is_present)
    return structs.replace(finding, is_reported=bool(auc >= _MIN_AUC))


def _fit_platt_scaling(features: np.ndarray, is_present: np.ndarray) -> list[float]:
    """Return the weights of the logit, the ratio and the constant in `features`, by penalized logistic regression."""

    def compute_loss(weights: np.ndarray) -> float:
        # The penalty keeps a small sample from moving the slopes far.
        penalty = ((weights - [1, 0, 0]) ** 2) @ [0.5, 0.5, 0.02]
        return float(np.logaddexp(0, (features @ weights) * np.where(is_present, -1, 1)).sum() + penalty)

    return minimize(compute_loss, [1, 0, 0], bounds=[(0.05, 4), (0, 4), (-12, 12)]).x.round(3).tolist()
