import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from ctviewer.training.engine.sklearn_heads import create_fitted_head, fit_head, flatten_trees

LABELS = np.arange(90) % 3
TRAIN_FEATURES, TEST_FEATURES = np.random.default_rng(0).normal(LABELS[:, None] * 0.6, 1, (2, 90, 5)).astype(np.float32)


def standardize_features(features):
    return (features - TRAIN_FEATURES.mean(0)) / TRAIN_FEATURES.std(0)


def predict_probabilities(head):
    return head(torch.from_numpy(TEST_FEATURES)).exp() - 0.01


@pytest.mark.parametrize(("name", "kernel_options"), [("svm-cubic", {"kernel": "poly", "coef0": 1}), ("svm", {})])
def test_svm_head_equals_scikit_learn(name, kernel_options):
    svm = SVC(C=3, gamma="auto", class_weight="balanced", **kernel_options)
    expected = svm.fit(standardize_features(TRAIN_FEATURES), LABELS == 1).decision_function(
        standardize_features(TEST_FEATURES)
    )
    logits = fit_head(name, TRAIN_FEATURES, LABELS)(torch.from_numpy(TEST_FEATURES))
    assert np.allclose(logits[:, 1], expected, atol=0.03)


def test_forest_head_equals_scikit_learn():
    forest = RandomForestClassifier(9, random_state=0).fit(TRAIN_FEATURES, LABELS)
    head = create_fitted_head("forest", flatten_trees(forest.estimators_) | {"mean": 0.0, "scale": 1.0})
    assert np.allclose(predict_probabilities(head), forest.predict_proba(TEST_FEATURES), atol=1e-5)


def test_knn_head_equals_scikit_learn():
    classifier = KNeighborsClassifier(7).fit(standardize_features(TRAIN_FEATURES), LABELS)
    expected = classifier.predict_proba(standardize_features(TEST_FEATURES))
    assert np.allclose(predict_probabilities(fit_head("knn", TRAIN_FEATURES, LABELS)), expected, atol=1e-5)
