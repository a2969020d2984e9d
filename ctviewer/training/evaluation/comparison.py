"""The paired comparison of two models on the same cases."""

from dataclasses import dataclass

import numpy as np

from ctviewer.errors import InputError
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.training.evaluation.binary_scores import (
    ANY_ABNORMALITY,
    BinaryScores,
    extract_binary_scores,
    get_binary_targets,
)
from ctviewer.training.evaluation.intervals import (
    Estimate,
    compute_auc,
    compute_percentile_interval,
    estimate_auc,
    format_estimate,
    iter_bootstrap_samples,
)
from ctviewer.training.evaluation.report import EvaluationReport, ScoredSplit
from ctviewer.training.evaluation.report_tables import TableRows


@dataclass(frozen=True, eq=False)
class PairedScores:
    """The scores of both models for one binary target."""

    title: str
    scores: tuple[BinaryScores, BinaryScores]
    aucs: tuple[Estimate | None, ...]
    difference: Estimate
    """The second model's AUC minus the first's, with an interval from a paired bootstrap over patients."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of two models on the cases that both accept and that neither was trained on."""

    names: tuple[str, str]
    reports: tuple[EvaluationReport, EvaluationReport]
    pairs: list[PairedScores]

    @property
    def table(self) -> TableRows:
        rows: TableRows = [("AUC", "Positive", *self.names, "Difference")]
        for pair in self.pairs:
            auc_texts = [format_estimate(estimate, ".3f") for estimate in pair.aucs]
            difference_text = format_estimate(pair.difference, "+.3f")
            rows.append((pair.title, pair.scores[0].format_positive_count(), *auc_texts, difference_text))
        return rows


def compare_reports(names: tuple[str, str], first: EvaluationReport, second: EvaluationReport) -> Comparison:
    """Compare the reports `first` and `second` on their common cases, for each binary target of both models."""
    first_split, second_split = _select_common_cases(first.test_split, second.test_split)
    second_targets = {TERMINOLOGY.get_canonical_name(target): target for target in get_binary_targets(second.card)}
    pairs = []
    for target, title in get_binary_targets(first.card).items():
        canonical_name = TERMINOLOGY.get_canonical_name(target) if target else ANY_ABNORMALITY
        if canonical_name not in second_targets:
            continue
        first_scores = extract_binary_scores(first_split, first.card, target)
        second_scores = extract_binary_scores(second_split, second.card, second_targets[canonical_name])
        if pair := _pair_scores(title, first_scores, second_scores):
            pairs.append(pair)
    if not pairs:
        raise InputError(
            f"The models {names[0]} and {names[1]} have no class or finding in common for which these cases include "
            "both positives and negatives."
        )
    return Comparison(names, (first, second), pairs)


def _select_common_cases(first: ScoredSplit, second: ScoredSplit) -> tuple[ScoredSplit, ScoredSplit]:
    first_indices = {(case.series_key, case.slice_index): index for index, case in enumerate(first.case_references)}
    second_indices = {(case.series_key, case.slice_index): index for index, case in enumerate(second.case_references)}
    common_keys = [key for key in first_indices if key in second_indices]
    return (
        first.select_cases(np.array([first_indices[key] for key in common_keys], int)),
        second.select_cases(np.array([second_indices[key] for key in common_keys], int)),
    )


def _pair_scores(title: str, first: BinaryScores, second: BinaryScores) -> PairedScores | None:
    """Return None unless `first` and `second` cover the same cases, and these include both classes."""
    if not np.array_equal(first.case_indices, second.case_indices) or np.isnan(
        compute_auc(first.scores, first.is_positive)
    ):
        return None

    def compute_difference(indices: np.ndarray) -> float:
        second_auc = compute_auc(second.scores[indices], second.is_positive[indices])
        return second_auc - compute_auc(first.scores[indices], first.is_positive[indices])

    bootstrap_values = list(map(compute_difference, iter_bootstrap_samples(first.group_ids)))
    lower, upper = np.round(compute_percentile_interval(bootstrap_values) or (-1, 1), 4).tolist()
    difference = round(compute_difference(np.arange(len(first.case_indices))), 4)
    aucs = tuple(estimate_auc(model.scores, model.is_positive, model.group_ids) for model in (first, second))
    return PairedScores(title, (first, second), aucs, (difference, (lower, upper)))
