"""Evaluates the runs of `train_ct_model.py` on the patients that each run held out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from ct_datasets import FOLDS, HELD_OUT_PREDICATES
from msgspec import structs

from ctviewer import load
from ctviewer.analysis.lungs import LUNGS
from ctviewer.inference.models.bundle import ModelBundle, open_model
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.metrics import FindingMetrics, NegativePredictionCount
from ctviewer.inference.models.segmentation import OPACITY, CtSegmentationConfig
from ctviewer.inference.pipeline import Pipeline
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import DEFAULT_SALIENCY_METHOD
from ctviewer.readers.discovery import scan_paths
from ctviewer.training.data.case import Case
from ctviewer.training.data.masks import find_mask
from ctviewer.training.evaluation.intervals import compute_auc
from ctviewer.training.evaluation.metrics import FINDING_STATUSES, compute_metrics
from ctviewer.training.evaluation.report import ScoredSplit
from ctviewer.training.evaluation.scoring import score_cases
from ctviewer.training.evaluation.segmentation_metrics import (
    compute_segmentation_metrics,
    count_overlap,
    sum_by_patient,
)

_SEGMENTATION_TEST_RUNS = {
    "Cross-validated by patient": tuple(FOLDS),
    "Coronacases, never seen": ("without-coronacases",),
    "Radiopaedia, never seen": ("without-radiopaedia",),
}
_EXTERNAL_SCAN_NAMES = ("chest-covid", "chest-tumour.zip", "nrrd-chest/ct-64.nrrd")


def _print_result(name: str, result: SeriesResult) -> None:
    fraction_outside_lungs = result.compute_saliency_outside_lungs(DEFAULT_SALIENCY_METHOD) or 0
    finding = result.findings[OPACITY]
    opacity_percent = result.lung_measurements.opacities["both"].percent
    print(
        f"  {name}: {result.predicted_label}; {finding.status}, {opacity_percent:.2f}%; "
        f"{1 - fraction_outside_lungs:.1%} of saliency in the lungs"
    )


def _analyze_full_scans(model: ModelBundle, cases: list[Case]) -> list[tuple[Case, SeriesResult, Sequence[str]]]:
    """Return the first case, the result of `model` and the file paths of each full scan in `cases`."""
    cases_by_scan = defaultdict(list)
    results = []
    for case in (case for case in cases if case.group.startswith(("ct-outlined", "ct-lidc"))):
        cases_by_scan[case.source.header.files[0].rpartition("-")[0]].append(case)
    for name, scan_cases in sorted(cases_by_scan.items()):
        series = scan_paths(sorted(case.source.header.files[0] for case in scan_cases)).sources[0].read_series()
        results.append(
            (
                scan_cases[0],
                Pipeline.from_model(model).analyze_series(series, [DEFAULT_SALIENCY_METHOD]),
                series.header.files,
            )
        )
        _print_result(Path(name).name, results[-1][1])
    return results


def _score_images(models: dict[str, ModelBundle], cases: list[Case], subdirectory: str) -> ScoredSplit:
    """Score each image in `subdirectory` individually, with the run in `models` that held it out."""
    groups = {name: index for index, name in enumerate(dict.fromkeys(case.group for case in cases))}
    scored_splits = []
    for run, model in models.items():
        held_out_cases = [
            case for case in cases if HELD_OUT_PREDICATES[run](case.group) and subdirectory in case.files[0]
        ]
        scored_splits.append(
            score_cases(model, held_out_cases, np.array([groups[case.group] for case in held_out_cases]))
        )
    scored = ScoredSplit.concatenate_splits(scored_splits)
    positive_mask = scored.predictions.has_predicted_label & (scored.predictions.probabilities[:, 0] > 0.5)
    print(
        f"{subdirectory}, by {', '.join(models)}: "
        f"{positive_mask.sum()} of {len(positive_mask)} images were classified as COVID-like"
    )
    return scored


def evaluate_runs(card: ModelCard, cases: list[Case], data_directory: Path, work_directory: Path) -> ModelCard:
    """Return `card` with the test metrics of the runs in `work_directory`, and print the per-scan results."""
    models = {run: open_model(work_directory / run) for run in HELD_OUT_PREDICATES}
    scans = {}
    segmentation_metrics = []
    for run, model in models.items():
        print(run)
        scans[run] = _analyze_full_scans(model, [case for case in cases if HELD_OUT_PREDICATES[run](case.group)])
    for name in _EXTERNAL_SCAN_NAMES:
        _print_result(
            name,
            Pipeline.from_model(models["all"]).analyze_series(
                load(data_directory / "dicom" / name)[0], [DEFAULT_SALIENCY_METHOD]
            ),
        )
    for title, runs in _SEGMENTATION_TEST_RUNS.items():
        segmented_scans = [
            (case, result.segmentations[LUNGS], files)
            for run in runs
            for case, result, files in scans[run]
            if case.label != card.classification.negative_class
        ]
        group_names = sorted({case.group for case, *_ in segmented_scans})
        overlaps = [
            (group_names.index(case.group), count_overlap(partial(find_mask, file), labels))
            for case, lungs, files in segmented_scans
            for file, labels in zip(files, lungs.labels, strict=True)
        ]
        patients = sum_by_patient(overlaps)
        segmentation_metrics.append(compute_segmentation_metrics(title, list(patients.values())))
        print(
            structs.astuple(segmentation_metrics[-1]),
            {
                group_names[index][-3:]: compute_segmentation_metrics("", [counts]).opacity_dice
                for index, counts in patients.items()
            },
        )
    labeled_results = [
        (case.label != card.classification.negative_class, result) for run in FOLDS for case, result, _ in scans[run]
    ]
    ground_truth = np.array([is_positive for is_positive, _ in labeled_results])
    findings = [result.findings[OPACITY] for _, result in labeled_results]
    status_counts = (
        Counter(
            finding.status
            for finding, is_positive in zip(findings, ground_truth, strict=True)
            if is_positive == expected
        )
        for expected in (True, False)
    )
    opacity_auc = round(compute_auc(np.array([finding.probability for finding in findings]), ground_truth), 4)
    folds = {run: models[run] for run in FOLDS}
    for subdirectory in ("ct-cancer/normal", "ct-cancer/malignant"):
        _score_images(folds, cases, subdirectory)
    internal_predictions = _score_images(folds, cases, "ct-covid/").predictions
    external_predictions = _score_images(
        {"without-coronacases": models["without-coronacases"]}, cases, "ct-covid/"
    ).predictions
    opacity_metrics = FindingMetrics(
        opacity_auc, None, *(tuple(counts[status] for status in FINDING_STATUSES) for counts in status_counts)
    )
    opacity = structs.replace(card.get_task(CtSegmentationConfig).opacity, test_metrics=opacity_metrics)
    return card.with_task(
        CtSegmentationConfig(opacity=opacity, test_metrics=tuple(segmentation_metrics))
    ).with_classification(
        negative_prediction_counts=tuple(
            NegativePredictionCount(
                title,
                int((ground_truth == is_positive).sum()),
                sum(
                    result.predicted_label == card.classification.negative_class
                    for label, result in labeled_results
                    if label == is_positive
                ),
            )
            for title, is_positive in (("Whole scans with COVID-19", True), ("Whole scans from before COVID-19", False))
        ),
        test_metrics=compute_metrics(internal_predictions, card),
        group_test_metrics=compute_metrics(internal_predictions.average_by_group(), card),
        external_test_metrics=compute_metrics(external_predictions, card),
    )
