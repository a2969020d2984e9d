"""Ranks cases for review: unlabeled cases by a model's uncertainty, and labeled cases by its disagreement."""

from dataclasses import dataclass

import numpy as np

from ctviewer.errors import InputError
from ctviewer.inference.decision_rules import sum_by_label
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.pipeline import Pipeline
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import LabeledDataset
from ctviewer.training.data.dataset import read_case
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.findings import ABNORMAL
from ctviewer.training.data.negative import is_negative_label
from ctviewer.training.data.user_labels import apply_user_labels
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.evaluation.report import CaseReference


@dataclass(frozen=True)
class ReviewSuggestion:
    """A case to review."""

    case_reference: CaseReference
    label: str
    """Empty if the case is unlabeled."""
    prediction_text: str
    """The model's most probable label and its probability, as text."""
    priority: float
    """From 0 to 1."""


def rank_cases_for_review(
    model: ModelBundle, dataset_config: DatasetConfig, monitor: ProgressMonitor
) -> list[ReviewSuggestion]:
    """Return the unlabeled cases of `dataset_config` and then the labeled cases, each by decreasing priority."""
    monitor.begin_stage("Finding the images")
    cases = _load_cases(dataset_config, monitor)
    config = model.card.classification
    pipeline = Pipeline.from_model(model, optional_tasks=False)
    suggestions = []
    monitor.begin_stage("Running the model")
    for index, case in enumerate(cases):
        monitor.report_item_count(index, len(cases))
        try:
            result = pipeline.analyze_series(read_case(case))
        except InputError:
            continue
        if not result.probabilities:
            continue
        probabilities = sum_by_label(config, np.array(list(result.probabilities.values())))
        if case.label:
            priority = _compute_disagreement(config, result, probabilities, case.label)
        else:
            priority = _compute_uncertainty(probabilities)
        if priority is not None:
            top_label = max(probabilities, key=probabilities.__getitem__)
            prediction_text = f"{top_label}, {probabilities[top_label]:.0%}"
            suggestions.append(
                ReviewSuggestion(CaseReference.from_case(case), case.label, prediction_text, round(priority, 4))
            )
    if not suggestions:
        raise InputError(f"The model {model.name} accepts none of these images, or knows none of their labels.")
    return sorted(suggestions, key=lambda suggestion: (bool(suggestion.label), -suggestion.priority))


def _load_cases(dataset_config: DatasetConfig, monitor: ProgressMonitor) -> list[Case]:
    """Return a case for every image, with the label from the dataset or the viewer, or else an empty label."""
    discovered = dataset_config.find_images(progress=monitor.report_item_count)
    table = dataset_config.read_table()
    try:
        dataset = dataset_config.finalize_labels(
            dataset_config.assign_labels(discovered, table), bool(table and table.has_findings)
        )
    except InputError:
        dataset = discovered
    unlabeled_dataset = LabeledDataset([Case(source, "") for source in dataset.unlabeled_sources])
    return dataset.cases + apply_user_labels(unlabeled_dataset, dataset_config.project, {}).cases


def _compute_uncertainty(label_probabilities: dict[str, float]) -> float:
    """Return 1 minus the margin between the two highest `label_probabilities`."""
    highest, second_highest = sorted(label_probabilities.values(), reverse=True)[:2]
    return 1 - (highest - second_highest)


def _compute_disagreement(
    config: ClassificationConfig, result: SeriesResult, label_probabilities: dict[str, float], label: str
) -> float | None:
    """Return the model's probability that `label` is wrong, or None if it has no such class or finding."""
    model_labels = {name.casefold(): config.get_label(name) for name in (*config.classes, *label_probabilities)}
    if model_label := model_labels.get(label.casefold()):
        return 1 - label_probabilities[model_label]
    if config.negative_class and is_negative_label(label):
        return 1 - label_probabilities[config.negative_class]
    if config.negative_class and label == ABNORMAL:
        return label_probabilities[config.negative_class]
    findings = {TERMINOLOGY.get_canonical_name(name): finding for name, finding in result.findings.items()}
    finding = findings.get(TERMINOLOGY.get_canonical_name(label))
    return 1 - finding.probability if finding else None
