"""95% confidence intervals that are clustered by patient, and that keep their coverage for small samples."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from ctviewer.inference.models.metrics import format_with_interval

Interval = tuple[float, float]
Estimate = tuple[float, Interval]
"""A value and its confidence interval."""
_BOOTSTRAP_SAMPLE_COUNT = 400


def iter_bootstrap_samples(group_ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the case indices of each cluster bootstrap sample of `group_ids`. A single group yields none."""
    group_sizes = np.unique(group_ids, return_counts=True)[1]
    if len(group_sizes) < 2:
        return
    sorted_indices = np.argsort(group_ids, kind="stable")
    group_starts = np.cumsum(group_sizes) - group_sizes
    rng = np.random.default_rng(0)
    for _ in range(_BOOTSTRAP_SAMPLE_COUNT):
        sampled_groups = rng.integers(len(group_sizes), size=len(group_sizes))
        sizes = group_sizes[sampled_groups]
        offsets = group_starts[sampled_groups] - (np.cumsum(sizes) - sizes)
        yield sorted_indices[np.repeat(offsets, sizes) + np.arange(sizes.sum())]


def compute_percentile_interval(bootstrap_values: Sequence[float]) -> Interval | None:
    """Return the central 95% of `bootstrap_values`, ignoring NaN, or None if there is no value."""
    values = [value for value in bootstrap_values if not np.isnan(value)]
    if not values:
        return None
    lower, upper = np.percentile(values, [2.5, 97.5]).tolist()
    return lower, upper


def _widen_to_bootstrap(interval: Interval, bootstrap_values: Sequence[float]) -> Interval:
    lower, upper = compute_percentile_interval(bootstrap_values) or interval
    return round(min(lower, interval[0]), 4), round(max(upper, interval[1]), 4)


def compute_proportion_interval(
    proportion: float, group_ids: np.ndarray, bootstrap_values: Sequence[float]
) -> Interval:
    """Return the interval of `proportion` among the cases in `group_ids`.

    It is the Clopper-Pearson interval for the effective sample size that the variance of `bootstrap_values` implies
    (Korn and Graubard 1998). If that variance is 0, as when all predictions are correct, the size is the group count.
    """
    values = np.array([value for value in bootstrap_values if not np.isnan(value)])
    variance = values.var() if len(values) else 0
    if variance > 1e-12:
        effective_count = min(proportion * (1 - proportion) / variance, len(group_ids))
    else:
        effective_count = len(np.unique(group_ids))
    successes = proportion * effective_count
    failures = (1 - proportion) * effective_count
    lower = float(betaincinv(successes, failures + 1, 0.025)) if successes > 0 else 0.0
    upper = float(betaincinv(successes + 1, failures, 0.975)) if failures > 0 else 1.0
    return _widen_to_bootstrap((lower, upper), bootstrap_values)


def compute_auc_interval(
    observed_auc: float, positive_count: int, negative_count: int, bootstrap_values: Sequence[float]
) -> Interval:
    """Return the union of the bootstrap interval and Newcombe's (2006, method 5), which is valid at an AUC of 1 too."""
    mean_count = (positive_count + negative_count) / 2

    def compute_residual(true_auc: float) -> float:
        correction = (1 - true_auc) / (2 - true_auc) + true_auc / (1 + true_auc)
        variance = true_auc * (1 - true_auc) * (1 + (mean_count - 1) * correction) / (positive_count * negative_count)
        return abs(observed_auc - true_auc) - 1.96 * np.sqrt(variance)

    clipped_auc = min(max(observed_auc, 1e-9), 1 - 1e-9)
    interval = (brentq(compute_residual, 0, clipped_auc), brentq(compute_residual, clipped_auc, 1))
    return _widen_to_bootstrap(interval, bootstrap_values)


def compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the area under the ROC curve of `scores`, with ties counted as half. It is NaN without both classes."""
    if is_positive.all() or not is_positive.any():
        return np.nan
    negative_scores = np.sort(scores[~is_positive])
    rank_sum = sum(np.searchsorted(negative_scores, scores[is_positive], side).mean() for side in ("left", "right"))
    return float(rank_sum / 2 / len(negative_scores))


def estimate_auc(scores: np.ndarray, is_positive: np.ndarray, group_ids: np.ndarray) -> Estimate | None:
    """Return the AUC of `scores` with its interval, or None unless there are positive and negative cases."""
    value = compute_auc(scores, is_positive)
    if np.isnan(value):
        return None
    bootstrap_values = [
        compute_auc(scores[indices], is_positive[indices]) for indices in iter_bootstrap_samples(group_ids)
    ]
    interval = compute_auc_interval(value, int(is_positive.sum()), int((~is_positive).sum()), bootstrap_values)
    return round(value, 4), interval


def estimate_proportion(outcomes: np.ndarray, group_ids: np.ndarray) -> Estimate | None:
    """Return the proportion of True in `outcomes` with its interval, or None if `outcomes` is empty."""
    if not len(outcomes):
        return None
    proportion = float(outcomes.mean())
    bootstrap_values = [float(outcomes[indices].mean()) for indices in iter_bootstrap_samples(group_ids)]
    return round(proportion, 4), compute_proportion_interval(proportion, group_ids, bootstrap_values)


def format_estimate(estimate: Estimate | None, format_spec: str) -> str:
    """Return `estimate` in `format_spec`, such as "84.2% (78.0% to 90.1%)", or "n/a" for None."""
    value, interval = estimate or (None, None)
    return format_with_interval(value, interval, format_spec)
