import numpy as np
import pytest

from ctviewer.training.evaluation.intervals import estimate_auc, estimate_proportion

LOWER_BOUND_FOR_FOUR_OF_FOUR = 0.3976


def test_proportion_interval_is_wide_for_four_of_four():
    value, interval = estimate_proportion(np.ones(4, bool), np.arange(4))
    assert value == 1
    assert interval == (pytest.approx(LOWER_BOUND_FOR_FOUR_OF_FOUR), 1)


def test_proportion_interval_counts_groups_if_all_cases_agree():
    _, (lower_bound, _) = estimate_proportion(np.ones(400, bool), np.arange(400) // 100)
    assert lower_bound == pytest.approx(LOWER_BOUND_FOR_FOUR_OF_FOUR)


def test_auc_interval_is_wide_for_perfect_small_sample():
    _, (lower_bound, _) = estimate_auc(np.arange(8.0), np.arange(8) > 3, np.arange(8))
    assert 0.5 < lower_bound < 0.7


def test_proportion_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    group_ids = np.arange(60) // 3
    covers_truth = []
    for _ in range(60):
        _, (lower_bound, upper_bound) = estimate_proportion((rng.random(20) < 0.9)[group_ids], group_ids)
        covers_truth.append(lower_bound <= 0.9 <= upper_bound)
    assert np.mean(covers_truth) >= 0.93
