"""The text that accompanies a prediction, on screen and in every export."""

from collections.abc import Sequence

import numpy as np

from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.detection import DetectionConfig
from ctviewer.inference.models.detection_metrics import DetectionMetrics
from ctviewer.inference.models.metrics import ClassificationMetrics, FindingMetrics, SegmentationMetrics

TableRow = tuple[str, ...]


def _is_split_by_image(card: ModelCard) -> bool:
    return card.training.settings.get("split") == "image"


def _get_metrics_by_test_set(card: ModelCard) -> dict[str, ClassificationMetrics]:
    config = card.find_task(ClassificationConfig)
    if config is None:
        return {}
    internal_title = "Unseen cases from its own source"
    if _is_split_by_image(card):
        internal_title = "Patients it was trained on (split by image)"
    test_sets = {internal_title: config.test_metrics, "Other hospitals": config.external_test_metrics}
    return {title: metrics for title, metrics in test_sets.items() if metrics}


def get_detection_metrics(card: ModelCard) -> tuple[DetectionMetrics, ...]:
    """Return the test metrics of the detection task of `card`, if it has one."""
    config = card.find_task(DetectionConfig)
    return config.test_metrics if config else ()


def _count_predictions(card: ModelCard, metrics: ClassificationMetrics) -> tuple[int, int]:
    """Return the number of cases in `metrics` with a predicted label, and the number of wrong labels."""
    if card.classification.probabilities_only_reason:
        return 0, 0
    prediction_count = round(metrics.coverage * metrics.case_count)
    return prediction_count, round(prediction_count * (metrics.selective_error_rate or 0))


def _format_test_outcome(card: ModelCard, metrics: ClassificationMetrics, case_noun: str) -> str:
    prediction_count, error_count = _count_predictions(card, metrics)
    verb = "was" if error_count == 1 else "were"
    outcome = f"{prediction_count:,}, of which {error_count:,} {verb} wrong" if prediction_count else "none"
    return f"on {metrics.case_count:,} {case_noun}: gave a prediction on {outcome}."


def format_error_rate(card: ModelCard) -> str:
    """Return one sentence on the errors in the external test of `card`, or else in its internal test."""
    config = card.find_task(ClassificationConfig)
    if config is None:
        return next((f"Tested {metrics.format_outcome()}" for metrics in get_detection_metrics(card)), "")
    if config.external_test_metrics:
        return f"Tested {_format_test_outcome(card, config.external_test_metrics, 'images from other hospitals')}"
    if config.test_metrics:
        case_noun = "images of patients that it was trained on" if _is_split_by_image(card) else "unseen cases"
        return f"Tested {_format_test_outcome(card, config.test_metrics, case_noun)}"
    return "It has not been tested."


def format_detection_outcomes(card: ModelCard) -> list[str]:
    """Return a sentence for each test set of the detection task of `card`, if it has one."""
    config = card.find_task(DetectionConfig)
    if config is None:
        return []
    return [f"{config.title} detector, tested {metrics.format_outcome()}" for metrics in config.test_metrics]


def format_validation_summary(card: ModelCard) -> list[str]:
    """Return a sentence for each test set of `card`, and one on its untested populations."""
    sentences = [
        f"{title}, tested {_format_test_outcome(card, metrics, 'images')}"
        for title, metrics in _get_metrics_by_test_set(card).items()
    ]
    sentences += format_detection_outcomes(card)
    return [*sentences, f"Not tested on {card.untested_populations}."]


def build_metric_tables(card: ModelCard) -> list[list[TableRow]]:
    """Return the test metrics of `card` as tables, each with a header row."""
    tables: dict[TableRow, Sequence[TableRow]] = {}
    tables["Classification", "AUC", "Tested on", "Predictions", "Wrong"] = [
        (
            title,
            metrics.format_metric("abnormal_auc"),
            *(f"{count:,}" for count in (metrics.case_count, *_count_predictions(card, metrics))),
        )
        for title, metrics in _get_metrics_by_test_set(card).items()
    ]
    segmentation = card.ct_segmentation
    findings = (*card.reported_findings, segmentation.opacity) if segmentation else card.reported_findings
    tables["Finding", *FindingMetrics.SUMMARY_HEADINGS] = [
        (finding.title, *finding.test_metrics.format_summary_row()) for finding in findings if finding.test_metrics
    ]
    if config := card.find_task(ClassificationConfig):
        tables["Cases", "Tested on", config.display_text.get(config.negative_class or "", "")] = [
            (row.title, f"{row.case_count:,}", f"{row.negative_count:,} ({row.negative_count / row.case_count:.0%})")
            for row in config.negative_prediction_counts
        ]
    if segmentation:
        tables["Segmentation", *SegmentationMetrics.HEADINGS] = [
            (metrics.title, *metrics.format_row()) for metrics in segmentation.test_metrics
        ]
    for detection_metrics in get_detection_metrics(card):
        values = detection_metrics.format_summary() | detection_metrics.format_subgroups()
        tables[detection_metrics.title, detection_metrics.format_counts()] = list(values.items())
    return [[header, *rows] for header, rows in tables.items() if rows]


def format_class_group_accuracy(card: ModelCard) -> str:
    """Return a sentence on the external accuracy among the grouped classes of `card`, or "" if it has none."""
    config = card.find_task(ClassificationConfig)
    if config is None:
        return ""
    class_names = [name for names in config.class_groups.values() for name in names if name in config.classes]
    if not class_names:
        return ""
    if not config.external_test_metrics:
        return "Telling these apart has not been tested at another hospital."
    indices = [config.classes.index(name) for name in class_names]
    confusion = np.array(config.external_test_metrics.confusion)[np.ix_(indices, indices)]
    balanced_accuracy = np.mean(confusion.diagonal() / np.maximum(confusion.sum(1), 1))
    return (
        f"At other hospitals it told {' from '.join(class_names)} {balanced_accuracy:.0%} of the time; "
        f"a guess gets {1 / len(indices):.0%}."
    )


def format_heat_outside_lungs(fraction: float | None) -> list[str]:
    """Return a sentence on the `fraction` of the heatmap that lies outside the lungs, or none for None."""
    return [] if fraction is None else [f"Here, {fraction:.0%} of the classifier's heat map lies outside the lungs."]
