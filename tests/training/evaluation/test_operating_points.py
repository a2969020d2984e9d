import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.training.evaluation.binary_scores import BinaryScores, compute_operating_point, select_threshold


@given(
    st.lists(st.tuples(st.integers(1, 20).map(lambda step: step / 20), st.booleans()), min_size=1, max_size=12),
    st.floats(0.5, 1),
)
def test_threshold_is_highest_with_requested_sensitivity(cases, requested_sensitivity):
    scores, is_positive = map(np.array, zip(*cases, strict=True))
    binary_scores = BinaryScores(scores, is_positive, np.zeros(len(cases)), np.arange(len(cases)))
    threshold = select_threshold(binary_scores, requested_sensitivity)
    assert (threshold is None) == (not is_positive.any())
    if threshold:
        assert compute_operating_point(binary_scores, threshold).sensitivity[0] >= requested_sensitivity - 1e-4
        assert (scores[is_positive] > scores[scores >= threshold].min()).mean() < requested_sensitivity


def test_operating_point_matches_hand_computed_rates():
    binary_scores = BinaryScores(np.array([0.9, 0.8, 0.1, 0.7, 0.2, 0.3]), np.arange(6) < 3, np.arange(6), np.arange(6))
    point = compute_operating_point(binary_scores, 0.75)
    assert [value for value, _ in (point.sensitivity, point.specificity, point.ppv, point.npv)] == [0.6667, 1, 1, 0.75]
