"""The tables of an evaluation: operating points, metrics by subgroup, and the cohort of each split."""

import bisect
import re
from collections import Counter

import numpy as np

from ctviewer.training.evaluation.binary_scores import (
    OperatingPoint,
    compute_operating_point,
    extract_binary_scores,
    get_binary_targets,
    select_threshold,
)
from ctviewer.training.evaluation.intervals import estimate_auc, format_estimate
from ctviewer.training.evaluation.report import CaseReference, EvaluationReport

TableRows = list[tuple[str, ...]]
"""A table whose first row is the header."""
_SUBGROUP_ATTRIBUTES = ("sex", "age", "view", "scanner", "site")
_MAX_VALUES_PER_ATTRIBUTE = 12
_AGE_GROUPS = ("under 18", "18 to 39", "40 to 64", "65 and over")
_AGE_GROUP_BOUNDARIES = (18, 40, 65)
_SEX_BY_INITIAL = {"m": "male", "f": "female", "w": "female", "o": "other"}


def compute_operating_points(
    report: EvaluationReport, sensitivity: float, split_name: str = "test"
) -> dict[str, OperatingPoint]:
    """Return each binary target's rates on `split_name`, by title, at `sensitivity` on the validation split."""
    if "validation" not in report.development_splits:
        return {}
    points = {}
    for target, title in get_binary_targets(report.card).items():
        validation_scores = extract_binary_scores(report.development_splits["validation"], report.card, target)
        if threshold := select_threshold(validation_scores, sensitivity):
            scores = extract_binary_scores(report.splits[split_name], report.card, target)
            points[title] = compute_operating_point(scores, threshold)
    return points


def build_operating_point_table(report: EvaluationReport, sensitivity: float) -> TableRows:
    """Return the operating points for `sensitivity` on the validation split and on the test split."""
    points_by_split = {name: compute_operating_points(report, sensitivity, name) for name in ("validation", "test")}
    rows: TableRows = [("", "Part", "Threshold", "Sensitivity", "Specificity", "PPV", "NPV")]
    for title in points_by_split["test"]:
        for split_name, points in points_by_split.items():
            point = points[title]
            rows.append((title, split_name.capitalize(), f"{point.threshold:.3g}", *point.format_rates()))
    return rows


def build_subgroup_table(report: EvaluationReport, sensitivity: float) -> TableRows:
    """Return each binary target's metrics in each subgroup of the test split.

    The rates are at the operating point for `sensitivity` or, without a validation split, at a probability of 0.5.
    """
    cases = report.test_split.case_references
    points = compute_operating_points(report, sensitivity)
    subgroup_masks = {
        _format_subgroup(attribute, value): _get_subgroup_mask(cases, attribute, value)
        for attribute, value in _list_subgroups(cases)
    }
    rows: TableRows = [("", "Subgroup", "Positive", "AUC", "Sensitivity", "Specificity")]
    for target, title in get_binary_targets(report.card).items():
        test_scores = extract_binary_scores(report.test_split, report.card, target)
        if not test_scores.is_positive.any():
            continue
        threshold = points[title].threshold if title in points else 0.5
        for subgroup_title, mask in subgroup_masks.items():
            subgroup = test_scores.select_cases(mask)
            auc_text = format_estimate(estimate_auc(subgroup.scores, subgroup.is_positive, subgroup.group_ids), ".2f")
            rates = compute_operating_point(subgroup, threshold).format_rates()[:2]
            rows.append((title, subgroup_title, subgroup.format_positive_count(), auc_text, *rates))
    return rows


def build_cohort_table(report: EvaluationReport) -> TableRows:
    """Return the size, the labels and the demographics of each split of `report`."""
    cases_by_split = [split.case_references for split in report.splits.values()]
    predictions_by_split = [split.predictions for split in report.splits.values()]
    group_counts = [len(np.unique(predictions.group_ids)) for predictions in predictions_by_split]
    rows: TableRows = [
        ("", *map(str.capitalize, report.splits)),
        ("Cases", *(f"{len(cases):,}" for cases in cases_by_split)),
        (report.group_noun.capitalize(), *(f"{count:,}" for count in group_counts)),
        ("Age, median (quartiles)", *map(_format_age_quartiles, cases_by_split)),
    ]
    for class_index, name in enumerate(report.card.classification.classes):
        masks = [predictions.labels == class_index for predictions in predictions_by_split]
        rows.append(_format_count_row(f"Class: {name}", masks))
    finding_arrays = [predictions.findings for predictions in predictions_by_split if predictions.findings is not None]
    for finding_index, finding in enumerate(report.card.findings):
        rows.append(_format_count_row(finding.title, [array[:, finding_index, 0] == 1 for array in finding_arrays]))
    for attribute, value in _list_subgroups([case for cases in cases_by_split for case in cases]):
        masks = [_get_subgroup_mask(cases, attribute, value) for cases in cases_by_split]
        rows.append(_format_count_row(_format_subgroup(attribute, value), masks))
    return rows


def _parse_age_years(case: CaseReference) -> int | None:
    match = re.match(r"[0-9]{1,3}", case.metadata.get("age", ""))
    return int(match[0]) if match else None


def _get_subgroup_value(case: CaseReference, attribute: str) -> str:
    """Return the normalized value of `attribute` for `case`, or an empty string if it is unknown."""
    value = case.metadata.get(attribute, "")
    if attribute == "age":
        age_years = _parse_age_years(case)
        return "" if age_years is None else _AGE_GROUPS[bisect.bisect_right(_AGE_GROUP_BOUNDARIES, age_years)]
    if attribute == "sex":
        return _SEX_BY_INITIAL.get(value[:1].casefold(), value)
    return value.upper() if attribute == "view" else value


def _list_subgroups(cases: list[CaseReference]) -> list[tuple[str, str]]:
    """Return each attribute with each of its most frequent values among `cases`, in display order."""
    subgroups = []
    for attribute in _SUBGROUP_ATTRIBUTES:
        counts = Counter(filter(None, (_get_subgroup_value(case, attribute) for case in cases)))
        values = [value for value, _ in counts.most_common(_MAX_VALUES_PER_ATTRIBUTE)]
        values.sort(key=lambda value: (value != _AGE_GROUPS[0], value))
        subgroups += [(attribute, value) for value in values]
    return subgroups


def _get_subgroup_mask(cases: list[CaseReference], attribute: str, value: str) -> np.ndarray:
    return np.array([_get_subgroup_value(case, attribute) == value for case in cases])


def _format_subgroup(attribute: str, value: str) -> str:
    return f"{attribute.capitalize()}: {value}"


def _format_count_row(title: str, masks: list[np.ndarray]) -> tuple[str, ...]:
    return title, *(f"{mask.sum():,} ({mask.mean():.0%})" for mask in masks)


def _format_age_quartiles(cases: list[CaseReference]) -> str:
    ages = [age for age in map(_parse_age_years, cases) if age is not None]
    if not ages:
        return "not known"
    lower, median, upper = np.percentile(ages, [25, 50, 75])
    return f"{median:.0f} ({lower:.0f} to {upper:.0f})"
