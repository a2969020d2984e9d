from dataclasses import replace

import numpy as np
import pytest
from finding_factories import analyze_probabilities, copy_findings_model
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.analysis.cardiothoracic import get_projection_warning, measure_cardiothoracic_diameters
from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.imaging.series import DicomMetadata, SeriesHeader
from ctviewer.inference.models.findings import FindingConfig
from ctviewer.inference.models.metrics import FindingMetrics
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.scope import format_not_assessed, list_not_assessed
from ctviewer.inference.results.series_result import SeriesResult

from factories import run_cli_json

MODEL = find_model("xray")
CARD = MODEL.card
NAMES = [finding.name for finding in CARD.findings]
PROBABILITIES = st.floats(0, 1) | st.floats(0, 0.01)
LUNG_MASK = np.zeros((100, 100), np.uint8)
LUNG_MASK[20:80, 10:45] = RIGHT
LUNG_MASK[20:80, 55:90] = LEFT


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its oedema has no absent threshold."""
    return copy_findings_model(tmp_path_factory.mktemp("models") / "all", {"oedema": (0.2, 0)})


@given(st.floats(0, 1), st.dictionaries(st.sampled_from(NAMES), PROBABILITIES))
def test_negative_label_requires_threshold_without_present_finding(normal_probability, finding_probabilities):
    result = analyze_probabilities(MODEL, normal_probability, finding_probabilities)
    config = CARD.classification
    if result.predicted_label == "normal":
        assert not result.present_findings
        assert normal_probability >= max(config.negative_threshold, config.confidence_threshold) - 1e-6
    assert result.predicted_label or result.reason


def test_present_finding_withholds_negative_label(model):
    assert analyze_probabilities(model, 0.9999, {}).predicted_label == "normal"
    result = analyze_probabilities(model, 0.9999, {"cardiomegaly": 0.99})
    assert result.predicted_label is None
    assert result.reason == "Cardiomegaly detected."


def test_undetected_pneumothorax_and_nodule_are_not_excluded(model):
    result = analyze_probabilities(model, 0.9999, {})
    never_excluded_text = format_not_assessed(result).partition("never excluded")[2]
    for name in ("pneumothorax", "nodule-or-mass"):
        assert result.findings[name].status == "absent"
        assert result.findings[name].title.lower() in never_excluded_text


def test_finding_without_absent_threshold_is_never_borderline(model):
    assert analyze_probabilities(model, 0.9999, {"oedema": 0.19}).findings["oedema"].status_text == "unsure"


def test_radiograph_with_borderline_pneumothorax_represents_its_study(model):
    header = SeriesHeader("", "DX", (1, 1, 1), ("",))
    pneumothorax = analyze_probabilities(model, 0.9999, {"pneumothorax": 0.15})
    assert pneumothorax.get_rank(header) > analyze_probabilities(model, 0.01, {"effusion": 0.9}).get_rank(header)


def test_default_model_lists_exactly_its_unreported_findings_as_not_assessed():
    unreported_names = {finding.name for finding in CARD.findings if not finding.is_reported}
    assert set(list_not_assessed(SeriesResult((MODEL,)))) & set(NAMES) == unreported_names


@given(st.integers(1, 999), st.integers(1, 999), st.integers(0, 1000))
def test_score_thresholds_are_the_same_for_every_finding(present_permille, absent_permille, probability_permille):
    finding = FindingConfig(
        "effusion", "Effusion", present_threshold=present_permille / 1000, absent_threshold=absent_permille / 1000
    )
    probability = probability_permille / 1000
    expected_start, expected_stop = {"absent": (0, 40), "unsure": (40, 50), "present": (50, 101)}[
        finding.predict_status(probability)
    ]
    prediction = FindingPrediction("Effusion", probability, "unsure", score=finding.compute_score(probability))
    assert expected_start <= int(prediction.score_text) < expected_stop


def test_sensitivity_counts_present_and_unsure_positives():
    assert FindingMetrics(0.9, None, (6, 2, 2), (1, 1, 98)).sensitivity == 0.8


def test_present_logit_maps_to_present_threshold():
    for finding in CARD.reported_findings:
        assert finding.compute_probability(finding.present_logit, None) == pytest.approx(finding.present_threshold)


@given(st.integers(24, 55), st.integers(100, 3000), st.integers(100, 3000))
def test_cardiothoracic_ratio_is_independent_of_image_size(heart_width, row_count, column_count):
    heart_mask = np.zeros_like(LUNG_MASK)
    heart_mask[50:75, 35 : 35 + heart_width] = 1
    heart_mask[82:90, 5:40] = 1  # Below the lungs, where the border is not visible.
    diameters = measure_cardiothoracic_diameters(LUNG_MASK, heart_mask, (row_count, column_count))
    assert diameters.ratio == pytest.approx(heart_width / 80, rel=0.02)
    expected_columns = [0.1 * column_count, 0.9 * column_count]
    assert [x for x, _ in diameters.chest] == pytest.approx(expected_columns, abs=0.01 * column_count)


def test_cardiothoracic_diameters_require_heart_mask():
    assert measure_cardiothoracic_diameters(LUNG_MASK, np.zeros_like(LUNG_MASK), (100, 100)) is None


def test_projection_note_is_empty_only_for_pa_view():
    details = DicomMetadata()
    assert get_projection_warning(replace(details, view_position="PA")) == ""
    assert "is an AP radiograph" in get_projection_warning(replace(details, view_position="AP"))
    assert "is an AP radiograph" in get_projection_warning(replace(details, description="Chest portable"))
    assert "does not specify a PA projection" in get_projection_warning(details)


def test_default_model_detects_real_effusions(real_data_directory, capsys):
    rows = [line.split(",") for line in (real_data_directory / "xray-nih" / "labels.csv").read_text().splitlines()]
    results = {}
    present_counts = {}
    for label in ("Effusion", "No Finding"):
        paths_by_patient = {row[0][:8]: real_data_directory / "xray-nih" / row[0] for row in rows if row[1] == label}
        results[label] = run_cli_json(capsys, "predict", *list(paths_by_patient.values())[:40], "--each")["results"]
        statuses = [result["findings"].get("effusion", {}).get("call") for result in results[label]]
        present_counts[label] = statuses.count("present")
    assert present_counts["Effusion"] >= 15
    assert present_counts["No Finding"] <= 4
    assert sum(result["verdict"] == "normal" for result in results["Effusion"]) <= 3


@pytest.mark.parametrize(
    ("status", "expected_decision"), [("present", "accepted"), ("unsure", "accepted"), ("absent", "rejected")]
)
def test_decision_asserts_presence_according_to_status(status, expected_decision):
    finding = FindingPrediction("Effusion", 0.5, status)
    assert [decision for decision in ("accepted", "rejected", None) if finding.is_there(decision)] == [
        expected_decision
    ]
