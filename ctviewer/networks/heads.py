"""Classifiers on feature vectors.

Those that scikit-learn fits are stored as plain tensors and evaluated here, so that a model file never
contains a pickle, and an SVM or a logistic regression has a gradient for Grad-CAM.
"""

import torch
from torch import Tensor, nn


def create_dense_head(feature_count: int, class_count: int) -> nn.Sequential:
    """Return a classifier with one hidden layer."""
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(feature_count, 256), nn.ReLU(), nn.Linear(256, class_count))


class FittedHead(nn.Module):
    """Standardizes the features with `mean` and `scale`, then gives logits."""

    is_differentiable = True

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)

    def forward(self, features: Tensor) -> Tensor:
        return self.compute_logits((features - self["mean"]) / self["scale"])

    def compute_logits(self, x: Tensor) -> Tensor:
        """Return the logits for the standardized features `x`."""
        return x @ self["weight"].T + self["bias"]


class Svm(FittedHead):
    """One-vs-rest SVM. `degree` 0 is the radial kernel; others are (1 + x.v / len(x)) ** degree."""

    def compute_logits(self, x: Tensor) -> Tensor:
        vectors = self["vectors"]
        degree = int(self["degree"])
        dot_products = x @ vectors.T / x.shape[1]
        if degree:
            return super().compute_logits((1 + dot_products) ** degree)
        return super().compute_logits(
            (2 * dot_products - x.square().mean(1, keepdim=True) - vectors.square().mean(1)).exp()
        )


class Forest(FittedHead):
    """All trees' nodes in one table. A leaf is its own left and right child."""

    is_differentiable = False

    def compute_logits(self, x: Tensor) -> Tensor:
        nodes = self["roots"].expand(len(x), -1)
        for _ in range(min(int(self["depth"]), 1000)):
            goes_left = x.gather(1, self["feature"][nodes]) <= self["threshold"][nodes]
            nodes = torch.where(goes_left, self["left"][nodes], self["right"][nodes])
        return (self["shares"][nodes].mean(1) + 0.01).log()


class NearestNeighbors(FittedHead):
    """A k-nearest-neighbors classifier."""

    is_differentiable = False

    def compute_logits(self, x: Tensor) -> Tensor:
        nearest_indices = torch.cdist(x, self["vectors"]).topk(int(self["count"]), largest=False).indices
        return (self["votes"][nearest_indices].mean(1) + 0.01).log()


FITTED_HEADS: dict[str, type[FittedHead]] = {
    "logistic": FittedHead,
    **dict.fromkeys(("svm", "svm-linear", "svm-quadratic", "svm-cubic"), Svm),
    "forest": Forest,
    "tree": Forest,
    "knn": NearestNeighbors,
}
