import numpy as np
import pytest
import sklearn.metrics

from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.inference.models.repository import find_model
from ctviewer.training.data.negative import infer_negative_class
from ctviewer.training.evaluation.metrics import Predictions, compute_metrics

GENERIC_CLASSES = [("Absent", "Present"), ("N", "Y"), ("0.0", "1.0"), ("Benign", "Malignant")]


def create_card(classes, **changes):
    config = ClassificationConfig.from_classes(classes, infer_negative_class(classes), {}, **changes)
    return apply_default_text(find_model("cov2net-xray").card.with_task(config))


@pytest.fixture(scope="module")
def predictions():
    """30 patients with 10 identical predictions each, for the classes of the model ct-covid."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 30).repeat(10)
    covid_probabilities = np.clip(0.65 - 0.3 * labels + rng.normal(0, 0.2, 30).repeat(10), 0, 1).round(1) * 0.99
    return Predictions(np.column_stack([covid_probabilities, 1 - covid_probabilities]), labels, np.arange(300) // 10)


@pytest.fixture(scope="module")
def grouped_metrics(predictions):
    return compute_metrics(predictions, find_model("ct-covid").card)


def test_metrics_equal_scikit_learn(predictions, grouped_metrics):
    targets = predictions.labels == 0
    scores = predictions.probabilities[:, 0]
    expected = {
        "auc": sklearn.metrics.roc_auc_score(targets, scores),
        "sensitivity": sklearn.metrics.recall_score(targets, scores > 0.5),
        "precision": sklearn.metrics.precision_score(targets, scores > 0.5),
        "f1": sklearn.metrics.f1_score(targets, scores > 0.5),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(targets, scores > 0.5),
    }
    assert {name: getattr(grouped_metrics, name) for name in expected} == pytest.approx(expected, abs=1e-4)


def test_metric_intervals_are_clustered_by_patient(predictions, grouped_metrics):
    independent_predictions = Predictions(predictions.probabilities, predictions.labels, np.arange(300))
    independent_metrics = compute_metrics(independent_predictions, find_model("ct-covid").card)
    assert np.ptp(grouped_metrics.intervals["accuracy"]) > 2 * np.ptp(independent_metrics.intervals["accuracy"])


@pytest.mark.parametrize("classes", GENERIC_CLASSES)
def test_sensitivity_is_zero_without_positive_predictions(classes):
    predictions = Predictions(np.tile([0.9, 0.1], (8, 1)), np.arange(8) // 4, np.arange(8))
    metrics = compute_metrics(predictions, create_card(classes))
    assert (metrics.sensitivity, metrics.specificity) == (0, 1)
    assert metrics.format_metric("sensitivity") == "0.0% (0.0% to 60.2%)"


@pytest.mark.parametrize("classes", GENERIC_CLASSES)
def test_display_text_of_generic_negative_class_is_not_diagnosis(classes):
    card = create_card(classes)
    assert card.classification.display_text[classes[0]] in (
        "No pattern like the positive cases found",
        "Benign-like pattern",
    )


def test_display_text_names_subject_of_yes_no_classes():
    card = create_card(("no", "yes"), subject="Effusion")
    assert card.classification.display_text == {"no": "No signs of effusion found", "yes": "Signs of effusion"}


def test_not_assessed_omits_finding_named_by_class():
    assert "effusion" not in create_card(("normal", "Left pleural effusion")).not_assessed


def test_not_assessed_omits_only_subject():
    card = create_card(("no", "yes"), subject="Effusion")
    assert "effusion" not in card.not_assessed
    assert "pneumothorax" in card.not_assessed
