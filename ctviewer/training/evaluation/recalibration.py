"""Recalibrates a model on a site's cases, or changes its operating threshold, without changing its weights."""

import shutil
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.optimize import minimize

from ctviewer.errors import InputError
from ctviewer.inference.decision_rules import compute_abnormality_score, select_predicted_label
from ctviewer.inference.models.bundle import WEIGHTS_FILENAME, ModelBundle, open_model, write_card
from ctviewer.inference.models.classification import Calibration, ClassificationConfig
from ctviewer.inference.models.tensors import compute_weights_checksum, read_verified_tensors
from ctviewer.storage import create_atomically
from ctviewer.training.data.leakage import add_training_signatures
from ctviewer.training.data.splits import assign_groups_to_splits, count_unique
from ctviewer.training.evaluation.binary_scores import ANY_ABNORMALITY, extract_binary_scores, select_threshold
from ctviewer.training.evaluation.metrics import Predictions
from ctviewer.training.evaluation.report import EvaluationReport, ScoredSplit
from ctviewer.training.evaluation.scoring import get_class_membership
from ctviewer.training.evaluation.thresholds import select_rule_out_threshold

_MIN_GROUPS_PER_LABEL = 5
_TARGET_ACCURACY = 0.93
_FOLD_COUNT = 5


def recalibrate_model(model: ModelBundle, report: EvaluationReport, output_directory: Path) -> ModelBundle:
    """Save a copy of `model` in `output_directory`, calibrated to the cases on which `report` evaluated it.

    The metrics in the new card are cross-validated: each case is scored by a calibration that was fitted without it.
    """
    config = model.card.classification
    scoring_config = report.card.classification
    predictions = report.test_split.predictions
    probabilities = predictions.unmerged_probabilities
    if probabilities is None:
        probabilities = predictions.probabilities
    membership = get_class_membership(scoring_config, config)
    class_labels = np.array(config.class_labels)
    target_mask = membership[predictions.labels] @ (class_labels[:, None] == class_labels)
    for class_index, label in enumerate(class_labels):
        group_count = count_unique(predictions.group_ids[target_mask[:, class_index]])
        if group_count < _MIN_GROUPS_PER_LABEL:
            raise InputError(
                f"Refitting needs at least {_MIN_GROUPS_PER_LABEL} patients for each label, and {label} has "
                f"{group_count}."
            )
    if output_directory.exists():
        raise InputError(f"{output_directory} already exists; choose a new name for the model.")

    out_of_fold = _calibrate_out_of_fold(config, probabilities, target_mask, predictions)
    negative_threshold = 0.0
    if config.negative_threshold:  # The previous threshold does not apply to the new probabilities.
        is_abnormal = predictions.labels != scoring_config.negative_index
        abnormal_scores = compute_abnormality_score(out_of_fold, config.negative_index)[is_abnormal]
        negative_threshold = round(1 - select_rule_out_threshold(abnormal_scores), 4)
    config = structs.replace(config, operating_threshold=0)
    config = structs.replace(
        config,
        site_calibration=_fit_calibration(config, probabilities, target_mask).compose_with(config.site_calibration),
        confidence_threshold=select_confidence_threshold(config, out_of_fold, target_mask),
        negative_threshold=negative_threshold,
        test_metrics=None,
        negative_prediction_counts=(),
        external_test_metrics=None,  # They were measured at the previous thresholds, and this copy is for one site.
    )
    note = (
        f"Calibration and threshold were refitted to {len(out_of_fold):,} local cases. The test metrics are on those "
        "cases, with the calibration cross-validated; the threshold was fitted to all of them."
    )
    card = model.card.with_training(notes=(*model.card.training.notes, note)).with_task(config)
    new_report = EvaluationReport.from_test_split(
        card.with_task(config.with_classes(scoring_config.classes, scoring_config.class_groups)),
        ScoredSplit(Predictions(out_of_fold @ membership.T, predictions.labels, predictions.group_ids), [], 0),
    )
    card = card.with_classification(test_metrics=new_report.case_metrics, group_test_metrics=new_report.group_metrics)
    # A model of an earlier format has no checksum yet.
    card = structs.replace(card, weights_checksum=compute_weights_checksum(read_verified_tensors(model)))
    with create_atomically(output_directory) as temporary_directory:
        write_card(temporary_directory, card)
        shutil.copyfile(model.directory / WEIGHTS_FILENAME, temporary_directory / WEIGHTS_FILENAME)
        add_training_signatures(temporary_directory, [report.signatures])
    return open_model(output_directory)


def _fit_calibration(config: ClassificationConfig, probabilities: np.ndarray, target_mask: np.ndarray) -> Calibration:
    """Fit a slope, and an intercept for each label. `target_mask` marks the classes of each case's true label."""
    label_indices = np.unique(config.class_labels, return_inverse=True)[1]

    def create_calibration(parameters: np.ndarray) -> Calibration:
        return Calibration(float(np.exp(parameters[0])), tuple(parameters[1:][label_indices].tolist()))

    def compute_loss(parameters: np.ndarray) -> float:
        likelihoods = (create_calibration(parameters).calibrate_probabilities(probabilities) * target_mask).sum(1)
        # The penalty keeps a small sample from moving the parameters far.
        return -np.log(likelihoods + 1e-9).sum() + parameters @ parameters / 4

    return create_calibration(minimize(compute_loss, np.zeros(2 + label_indices.max())).x)


def _calibrate_out_of_fold(
    config: ClassificationConfig, probabilities: np.ndarray, target_mask: np.ndarray, predictions: Predictions
) -> np.ndarray:
    """Return `probabilities` with each fold calibrated on the remaining folds. Folds are split by patient."""
    fold_fractions = [1 / _FOLD_COUNT] * _FOLD_COUNT
    fold_indices = assign_groups_to_splits(predictions.labels, predictions.group_ids, fold_fractions, seed=0)
    calibrated = probabilities.copy()
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        calibration = _fit_calibration(config, probabilities[~is_test], target_mask[~is_test])
        calibrated[is_test] = calibration.calibrate_probabilities(probabilities[is_test])
    return calibrated


def select_confidence_threshold(
    config: ClassificationConfig, probabilities: np.ndarray, target_mask: np.ndarray
) -> float:
    """Return the lowest confidence from which the predictions reach `_TARGET_ACCURACY`, or 0.99 if none does."""
    predicted = [select_predicted_label(config, row) for row in probabilities]
    confidences = np.array([confidence for _, confidence in predicted])
    class_indices = [config.class_labels.index(label) for label, _ in predicted]
    is_correct = target_mask[np.arange(len(predicted)), class_indices]
    for threshold in np.arange(0.65, 0.995, 0.01).round(2).tolist():
        is_covered = confidences >= threshold
        if is_covered.any() and is_correct[is_covered].mean() >= _TARGET_ACCURACY:
            return threshold
    return 0.99


def set_operating_threshold(model: ModelBundle, report: EvaluationReport, sensitivity: float) -> EvaluationReport:
    """Store in `model` the threshold with `sensitivity` on the validation split, and return the updated `report`."""
    validation_scores = extract_binary_scores(report.development_splits["validation"], report.card, ANY_ABNORMALITY)
    card = model.card.with_training(settings=model.card.training.settings | {"sensitivity": sensitivity})
    card = card.with_classification(operating_threshold=select_threshold(validation_scores, sensitivity) or 0)
    predictions = structs.replace(report.test_split.predictions, has_predicted_label=None)
    new_report = EvaluationReport.from_test_split(card, structs.replace(report.test_split, predictions=predictions))
    card = card.with_classification(test_metrics=new_report.case_metrics, group_test_metrics=new_report.group_metrics)
    write_card(model.directory, card)
    return report.with_card(card)
