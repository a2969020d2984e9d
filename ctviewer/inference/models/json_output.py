"""The schema of a card in the output of `ctviewer models --json`."""

from typing import Any

import msgspec

from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.findings import FindingConfig

_CARD_KEYS = ("title", "kind", "network", "preprocessing", "training", "not_assessed", "untested", "format", "tasks")
_CLASSIFICATION_KEYS = (
    *("classes", "negative", "temperature", "bias", "top_share", "sure_from", "clear_from", "abnormal_from", "subject"),
    *("merged", "wording", "stack_calibration", "calibration", "test", "test_by_group", "elsewhere", "cleared"),
)


def _encode_finding(finding: FindingConfig) -> dict[str, Any]:
    sensitivity = finding.test_metrics.sensitivity if finding.test_metrics else None
    return msgspec.to_builtins(finding) | {"sensitivity": sensitivity}


def build_card_json(card: ModelCard) -> dict[str, Any]:
    """Return the public keys of `card`. Those of a task that it lacks are null or empty."""
    stored_card = msgspec.to_builtins(card)
    stored_classification = msgspec.to_builtins(card.find_task(ClassificationConfig)) or {}
    segmentation = card.ct_segmentation
    return {
        **{key: stored_card[key] for key in _CARD_KEYS},
        **{key: stored_classification.get(key) for key in _CLASSIFICATION_KEYS},
        "findings": list(map(_encode_finding, card.findings)),
        "opacity": msgspec.to_builtins(segmentation.opacity) if segmentation else None,
        "outline_tests": msgspec.to_builtins(segmentation.test_metrics) if segmentation else [],
    }
