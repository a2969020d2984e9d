"""Scores a saved model on labeled cases, with the same pipeline as the viewer."""

from dataclasses import replace
from functools import partial

import numpy as np

from ctviewer.analysis.lungs import resample_labels_to_slice
from ctviewer.errors import InputError
from ctviewer.imaging.series import Series
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.pipeline import AnalysisObserver, Pipeline
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.training.data.case import Case
from ctviewer.training.data.dataset import read_case
from ctviewer.training.data.findings import ABNORMAL
from ctviewer.training.data.masks import load_case_mask
from ctviewer.training.data.negative import is_negative_label
from ctviewer.training.evaluation.metrics import FINDING_STATUSES, Predictions
from ctviewer.training.evaluation.report import CaseReference, ScoredSplit
from ctviewer.training.evaluation.segmentation_metrics import OverlapCounts, count_overlap


def get_scoring_card(card: ModelCard, cases: list[Case]) -> ModelCard:
    """Return `card` with the classes that the labels of `cases` distinguish.

    These are its class groups if the labels name those, and only abnormal and negative for finding lists.
    """
    config = card.classification
    unmatched_labels = {case.label.casefold() for case in cases} - {name.casefold() for name in config.classes}
    if config.negative_class and ABNORMAL in unmatched_labels:
        return apply_default_text(card.with_task(config.with_classes((ABNORMAL, config.negative_class), {})))
    if unmatched_labels & config.class_groups.keys():
        return card.with_task(config.with_classes(tuple(dict.fromkeys(config.class_labels)), {}))
    return card


def get_class_membership(scoring_config: ClassificationConfig, model_config: ClassificationConfig) -> np.ndarray:
    """Return whether each class of `scoring_config` (rows) contains each class of `model_config` (columns)."""
    scoring_names = []
    for name in model_config.classes:
        candidates = (name, model_config.get_label(name))
        scoring_names.append(next((item for item in candidates if item in scoring_config.classes), ABNORMAL))
    return np.array(scoring_config.classes)[:, None] == np.array(scoring_names)


def score_cases(
    model: ModelBundle, cases: list[Case], group_ids: np.ndarray, progress: ProgressCallback | None = None
) -> ScoredSplit:
    """Run the pipeline with `model` on each of `cases`. Rejected cases are counted, but not scored."""
    card = get_scoring_card(model.card, cases)
    model_config = model.card.classification
    pipeline = Pipeline.from_model(model, optional_tasks=False)
    class_indices = _get_class_indices(card.classification, model_config, cases)
    accepted_indices = []
    results = []
    rejection_reasons = []
    overlaps = []
    for case_index, case in enumerate(cases):
        if progress:
            progress(case_index, len(cases))
        try:
            series = read_case(case)
        except Exception:
            rejection_reasons.append("It cannot be read.")
            continue
        result, slice_results = _analyze_series(pipeline, series)
        if model.card.ct_segmentation:
            group_id = int(group_ids[case_index])
            overlaps += [(group_id, counts) for counts in _count_overlaps(case, series, slice_results)]
        if result.probabilities:
            accepted_indices.append(case_index)
            results.append(replace(result, slice_results=(), segmentations={}))  # Releases their arrays.
        else:
            rejection_reasons.append(result.reason or "")
    if not results:
        first_reason = rejection_reasons[0] if rejection_reasons else ""
        raise InputError(f"The model could not be run on any of these images. {first_reason}")

    accepted_cases = [cases[index] for index in accepted_indices]
    probabilities = np.array([list((result.probabilities or {}).values()) for result in results])
    findings = [_get_finding_rows(card, case, result) for case, result in zip(accepted_cases, results, strict=True)]
    predictions = Predictions(
        probabilities @ get_class_membership(card.classification, model_config).T,
        np.array([class_indices[case.label.casefold()] for case in accepted_cases]),
        group_ids[accepted_indices],
        has_predicted_label=np.array([result.predicted_label in model_config.class_labels for result in results]),
        findings=np.array(findings),
        unmerged_probabilities=None if card is model.card else probabilities,
    )
    return ScoredSplit(
        predictions, list(map(CaseReference.from_case, accepted_cases)), len(rejection_reasons), overlaps
    )


def _get_class_indices(
    scoring_config: ClassificationConfig, model_config: ClassificationConfig, cases: list[Case]
) -> dict[str, int]:
    """Return the index in `scoring_config` of each case-folded label. Raises InputError for an unknown label."""
    member_indices = get_class_membership(scoring_config, model_config).argmax(0).tolist()
    class_indices = dict(zip(map(str.casefold, model_config.classes), member_indices, strict=True))
    class_indices |= {name.casefold(): index for index, name in enumerate(scoring_config.classes)}
    for label in {case.label.casefold() for case in cases} - class_indices.keys():
        if scoring_config.negative_index is None or not is_negative_label(label):
            raise InputError(f"The model has no class {label}; its classes are {', '.join(model_config.classes)}.")
        class_indices[label] = scoring_config.negative_index
    return class_indices


def _analyze_series(pipeline: Pipeline, series: Series) -> tuple[SeriesResult, list[SliceResult]]:
    """Return the result of `series`, and the result of each slice with its label map."""
    slice_results: list[SliceResult] = []
    # The default observer visits the slices in order.
    observer = AnalysisObserver(on_batch=lambda _indices, batch: slice_results.extend(batch))
    return pipeline.analyze_series(series, observer=observer), slice_results


def _count_overlaps(case: Case, series: Series, slice_results: list[SliceResult]) -> list[OverlapCounts]:
    """Return the pixel counts of each slice of `case` whose lesions are annotated."""
    overlaps = []
    for index, slice_result in enumerate(slice_results):
        labels = series.header.canonical_transform.apply(
            resample_labels_to_slice(series, index, slice_result.label_map)
        )
        if counts := count_overlap(partial(load_case_mask, case, series, index), labels):
            overlaps.append(counts)
    return overlaps


def get_finding_ground_truth(case: Case, finding_name: str) -> float:
    """Return 1, 0 or NaN for `finding_name` in `case`, whose table may use synonyms or several narrower findings."""
    if finding_name in TERMINOLOGY.findings:
        names = [name for name in case.findings if TERMINOLOGY.get_canonical_name(name) == finding_name]
    else:
        names = [name for name in case.findings if name.casefold() == finding_name.casefold()]
    return float(any(case.findings[name] for name in names)) if names else np.nan


def _get_finding_rows(card: ModelCard, case: Case, result: SeriesResult) -> np.ndarray:
    """Return the item of `Predictions.findings` for `case`."""
    rows = np.full((len(card.findings), 3), np.nan)
    for row, finding in zip(rows, card.findings, strict=True):
        row[0] = get_finding_ground_truth(case, finding.name)
        if prediction := result.findings.get(finding.name):
            row[1] = prediction.probability
            row[2] = FINDING_STATUSES.index(prediction.status)
    return rows
