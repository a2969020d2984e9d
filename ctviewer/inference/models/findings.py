"""The configuration of the multi-label task: an independent probability for each of several findings."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ctviewer.inference.models.classification import MAX_CLASSES, Probability
from ctviewer.inference.models.metrics import FindingMetrics
from ctviewer.inference.models.task_config import TaskConfig, register_task_config
from ctviewer.inference.models.terminology import TERMINOLOGY

FindingStatus = Literal["present", "unsure", "absent"]
"""Detected, borderline and not detected. "absent" does not exclude a finding."""
PRESENT_SCORE = 0.5
UNSURE_SCORE = 0.4
DISPLAYED_SCORE_SCALE = 100
SCORE_NOTE = "Scores run from 0 to 100. Every finding is borderline from 40, and detected from 50."
_REFERENCE_RATIO = 0.5


def compute_ratio_feature(ratio: float | None) -> float:
    """Return the cardiothoracic `ratio` centered and clipped, so that a bad mask cannot outweigh the network."""
    if ratio is None or math.isnan(ratio):
        return 0
    return 10 * min(max(ratio - _REFERENCE_RATIO, -0.12), 0.15)


class FindingConfig(Struct, frozen=True):
    """One finding. Its probability is sigmoid(slope * logit + ratio_slope * ratio feature + intercept)."""

    name: str
    title: str
    is_localized: bool = field(default=True, name="located")
    """Whether a prediction has a laterality and a zone."""
    is_reported: bool = field(default=True, name="reported")
    """If False, the network has a logit for it, but it is listed as not assessed."""
    slope: float = field(default=1.0, name="gain")
    ratio_slope: float = field(default=0.0, name="ratio_gain")
    intercept: float = field(default=0.0, name="offset")
    present_threshold: Probability = field(default=0.5, name="present_from")
    absent_threshold: Probability = field(default=0.0, name="absent_below")
    """With 0, the finding is never predicted absent."""
    test_metrics: FindingMetrics | None = field(default=None, name="test")

    @classmethod
    def from_name(cls, name: str) -> FindingConfig:
        """Return an uncalibrated configuration for the finding `name`."""
        term = TERMINOLOGY.get_finding_term(name)
        title = term.title if name in TERMINOLOGY.findings else name.replace("_", " ")
        return cls(name, title, term.is_localized)

    @property
    def present_logit(self) -> float:
        """The network logit that corresponds to `present_threshold`, without the ratio term."""
        threshold = min(max(self.present_threshold, 1e-6), 1 - 1e-6)
        return (math.log(threshold / (1 - threshold)) - self.intercept) / max(self.slope, 1e-6)

    def compute_probability(self, logit: float, ratio: float | None) -> float:
        """Return the calibrated probability for the network's `logit` and a radiograph's cardiothoracic `ratio`."""
        calibrated_logit = self.slope * logit + self.ratio_slope * compute_ratio_feature(ratio) + self.intercept
        return (1 + math.tanh(calibrated_logit / 2)) / 2

    def compute_score(self, probability: float) -> float:
        """Return `probability` mapped piecewise linearly to 0 to 1, so that all findings have the same thresholds.

        `absent_threshold` maps to `UNSURE_SCORE`, and `present_threshold` to `PRESENT_SCORE`.
        """
        unsure_score = UNSURE_SCORE if self.absent_threshold else 0
        start, stop, start_score, stop_score = {
            "absent": (0, min(self.absent_threshold, self.present_threshold), 0, UNSURE_SCORE),
            "unsure": (self.absent_threshold, self.present_threshold, unsure_score, PRESENT_SCORE),
            "present": (self.present_threshold, 1, PRESENT_SCORE, 1),
        }[self.predict_status(probability)]
        return start_score + (stop_score - start_score) * (probability - start) / max(stop - start, 1e-12)

    def is_flagged(self, probability: float) -> bool:
        """Return whether `probability` is present or borderline. Without an `absent_threshold`, none is borderline."""
        return probability >= min(self.absent_threshold or 1, self.present_threshold)

    def predict_status(self, probability: float) -> FindingStatus:
        """Return the status for `probability`."""
        if probability >= self.present_threshold:
            return "present"
        return "absent" if probability < self.absent_threshold else "unsure"


@register_task_config
class FindingsConfig(TaskConfig, tag="findings", frozen=True, kw_only=True):
    """The last `len(findings)` values of the network output "logits", and the maps "cells", belong to this task."""

    findings: Annotated[tuple[FindingConfig, ...], Meta(min_length=1, max_length=MAX_CLASSES)]

    def get_network_arguments(self) -> dict[str, Any]:
        return {"finding_count": len(self.findings)}
