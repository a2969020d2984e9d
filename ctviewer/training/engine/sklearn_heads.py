"""Fits scikit-learn classifiers, and converts them to the tensors that `networks.heads` evaluates."""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ctviewer.networks.heads import FITTED_HEADS, FittedHead

_SVM_DEGREES = {"svm": 0, "svm-linear": 1, "svm-quadratic": 2, "svm-cubic": 3}
"""The degree of each polynomial kernel. 0 selects the RBF kernel."""
_MAX_SVM_SAMPLES = 12_000  # The kernel matrix is quadratic in the number of samples.
_NEIGHBOR_COUNT = 7


def fit_head(name: str, features: np.ndarray, labels: np.ndarray, seed: int = 0) -> FittedHead:
    """Fit the classifier `name` to `features`. `labels` are class indices, and must include every class."""
    mean = features.mean(0)
    std = features.std(0)
    # Without the lower bound, a feature that is almost always zero would be amplified when it is not.
    scale = np.maximum(std, 0.1 * std.mean() + 1e-6)
    standardized = (features - mean) / scale
    if name in _SVM_DEGREES:
        sample_indices = np.random.default_rng(seed).permutation(len(standardized))[:_MAX_SVM_SAMPLES]
        arrays = _fit_svm(standardized[sample_indices], labels[sample_indices], _SVM_DEGREES[name])
    elif name == "logistic":
        arrays = _fit_logistic_regression(standardized, labels)
    elif name == "forest":
        forest = RandomForestClassifier(200, min_samples_leaf=2, class_weight="balanced", random_state=seed, n_jobs=-1)
        arrays = flatten_trees(forest.fit(standardized, labels).estimators_)
    elif name == "tree":
        tree = DecisionTreeClassifier(min_samples_leaf=3, class_weight="balanced", random_state=seed)
        arrays = flatten_trees([tree.fit(standardized, labels)])
    else:
        arrays = _fit_nearest_neighbors(standardized, labels)
    return create_fitted_head(name, arrays | {"mean": mean, "scale": scale})


def create_fitted_head(name: str, arrays: dict[str, Any]) -> FittedHead:
    """Return the torch module for the `arrays` of the fitted classifier `name`."""
    tensors = {}
    for key, array in arrays.items():
        tensor = torch.as_tensor(np.array(array))
        tensors[key] = tensor.float() if tensor.is_floating_point() else tensor
    return FITTED_HEADS[name](tensors)


def _fit_logistic_regression(features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    model = LogisticRegression(alpha=33, class_weight="balanced", max_iter=500).fit(features, labels)
    if len(model.coef_) > 1:
        return {"weight": model.coef_, "bias": model.intercept_}
    # A binary model has one logit, which is divided between the two classes.
    return {"weight": model.coef_ * [[-0.5], [0.5]], "bias": model.intercept_ * [-0.5, 0.5]}


def _fit_svm(features: np.ndarray, labels: np.ndarray, degree: int) -> dict[str, Any]:
    """Fit a one-vs-rest SVM for each class, on one shared kernel matrix."""
    kernel = polynomial_kernel(features, degree=degree, coef0=1) if degree else rbf_kernel(features)
    class_count = int(labels.max()) + 1
    weight = np.zeros((class_count, len(features)))
    bias = np.zeros(class_count)
    for label in range(class_count):
        svm = SVC(C=3, kernel="precomputed", class_weight="balanced").fit(kernel, labels == label)
        weight[label, svm.support_] = svm.dual_coef_[0]
        bias[label] = svm.intercept_[0]
    is_support_vector = weight.any(0)
    return {
        "vectors": features[is_support_vector],
        "weight": weight[:, is_support_vector],
        "bias": bias,
        "degree": degree,
    }


def _fit_nearest_neighbors(features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    class_counts = np.bincount(labels)
    votes = np.diag(class_counts.mean() / class_counts)[labels]
    return {"vectors": features, "votes": votes, "count": min(_NEIGHBOR_COUNT, len(features))}


def flatten_trees(estimators: list[Any]) -> dict[str, Any]:
    """Return the nodes of the scikit-learn decision trees `estimators` as flat arrays. A leaf is its own child."""
    trees = [estimator.tree_ for estimator in estimators]
    root_indices = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

    def concatenate_children(children_by_tree: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [
                root_index + np.where(children < 0, np.arange(len(children)), children)
                for root_index, children in zip(root_indices, children_by_tree, strict=True)
            ]
        )

    class_weights = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "roots": root_indices,
        "depth": max(tree.max_depth for tree in trees),
        "left": concatenate_children([tree.children_left for tree in trees]),
        "right": concatenate_children([tree.children_right for tree in trees]),
        "feature": np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "shares": class_weights / class_weights.sum(1, keepdims=True),
    }
