import numpy as np
import pytest

from ctviewer.inference.models.repository import find_model
from ctviewer.training.evaluation.calibration import calibrate_classes


def calibrate_synthetic_logits(fit_bias):
    """Calibrate the model xray on logits with a temperature of 3 and a bias of 1.5."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 4000, p=[0.5, 0.2, 0.3])
    true_log_odds = rng.normal(np.where(labels == 1, -2, 2), 2)
    logits = np.column_stack([3 * true_log_odds + 1.5, np.zeros(4000), np.full(4000, -99)])
    return calibrate_classes(find_model("xray").card, logits, labels, fit_bias).classification


def test_calibration_recovers_true_parameters():
    config = calibrate_synthetic_logits(fit_bias=True)
    assert (config.temperature, config.bias) == pytest.approx((3, 1.5), rel=0.15)


def test_calibration_without_bias_leaves_bias_zero():
    assert calibrate_synthetic_logits(fit_bias=False).bias == 0
