from typing import NamedTuple

import numpy as np
import pytest

from ctviewer.inference.models.findings import FindingConfig
from ctviewer.training.evaluation.thresholds import calibrate_findings, select_rule_out_threshold

SEVEN_NAMES = ["effusion", "cardiomegaly", "consolidation", "oedema", "atelectasis", "nodule-or-mass", "pneumothorax"]


class CalibrationResult(NamedTuple):
    findings: tuple[FindingConfig, ...]
    is_present: np.ndarray
    probabilities: np.ndarray
    statuses: np.ndarray


def calibrate_synthetic_findings(separations, case_count=4000, illness_shift=0):
    """Calibrate logits that are scaled by 2 and biased. The prevalence is 10%, and 20% of the labels are unknown.

    `separations` has the distance between the class means, by finding name. `illness_shift` is added for every finding
    in a case that has any.
    """
    rng = np.random.default_rng(0)
    distances = np.array(list(separations.values()))
    is_present = rng.random((case_count, len(distances))) < 0.1
    is_abnormal = is_present.any(1)
    logits = 2 * distances * rng.normal(distances * is_present + illness_shift * is_abnormal[:, None], 1) + 1
    ground_truth = np.where(rng.random(logits.shape) < 0.2, np.nan, is_present)
    findings = calibrate_findings(
        list(map(FindingConfig.from_name, separations)), logits, ground_truth, np.full(case_count, np.nan), ~is_abnormal
    )
    probabilities = [
        [finding.compute_probability(logit, None) for logit in column]
        for finding, column in zip(findings, logits.T.tolist(), strict=True)
    ]
    statuses = [list(map(finding.predict_status, row)) for finding, row in zip(findings, probabilities, strict=True)]
    return CalibrationResult(findings, is_present, np.transpose(probabilities), np.transpose(statuses))


@pytest.fixture(scope="module")
def effusion():
    return calibrate_synthetic_findings({"effusion": 2})


@pytest.fixture(scope="module")
def seven_findings():
    separations = dict(zip(SEVEN_NAMES, [2, 2.4, 1.5, 2, 1.4, 1.3, 2], strict=True))
    return calibrate_synthetic_findings(separations, illness_shift=1)


@pytest.mark.parametrize("case_count", [22, 60, 400])
def test_rule_out_threshold_gives_95_percent_sensitivity_with_67_percent_confidence(case_count):
    rng = np.random.default_rng(0)
    # For uniform scores, the threshold equals the false negative rate.
    false_negative_rates = np.array([select_rule_out_threshold(rng.random(case_count)) for _ in range(1500)])
    assert 0.64 < (false_negative_rates <= 0.05).mean() < 0.85


def test_rule_out_threshold_is_zero_for_too_few_cases():
    assert select_rule_out_threshold(np.linspace(0.5, 1, 21)) == 0


def test_finding_calibration_recovers_slope(effusion):
    assert effusion.findings[0].slope == pytest.approx(0.5, abs=0.06)


def test_finding_calibration_matches_prevalence(effusion):
    assert effusion.probabilities.mean() == pytest.approx(effusion.is_present.mean(), abs=0.01)


def test_thresholds_reach_target_sensitivity(effusion):
    assert (effusion.statuses[effusion.is_present] != "absent").mean() == pytest.approx(0.85, abs=0.025)


def test_thresholds_limit_flagged_normal_cases_over_all_findings(seven_findings):
    normal_statuses = seven_findings.statuses[~seven_findings.is_present.any(1)]
    assert 0.03 < (normal_statuses == "present").any(1).mean() <= 0.072


def test_thresholds_limit_false_positives_in_abnormal_cases(seven_findings):
    false_positive_rates = (seven_findings.statuses == "present").mean(0, where=~seven_findings.is_present)
    assert false_positive_rates.max() <= 0.11


def test_unsure_limit_takes_precedence_over_sensitivity():
    result = calibrate_synthetic_findings(dict.fromkeys(SEVEN_NAMES, 1.4))
    assert (result.statuses == "unsure").mean() == pytest.approx(0.12, abs=0.006)


def test_every_finding_has_a_borderline_band(seven_findings):
    assert all(0 < finding.absent_threshold < finding.present_threshold for finding in seven_findings.findings)


def test_separable_finding_has_thresholds_between_its_classes():
    result = calibrate_synthetic_findings({"effusion": 12}, case_count=200)
    assert np.array_equal(result.statuses, np.where(result.is_present, "present", "absent"))


def test_finding_is_reported_only_from_auc_080():
    result = calibrate_synthetic_findings({"effusion": 1, "oedema": 1.4, "pneumothorax": 0.05})
    assert [finding.is_reported for finding in result.findings] == [False, True, False]


def test_finding_with_too_few_cases_is_not_reported():
    assert not calibrate_synthetic_findings({"effusion": 2}, case_count=5).findings[0].is_reported
