"""Evaluates a radiograph model on the public datasets, through the viewer's pipeline."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs
from radiograph_datasets import CRITICAL_SUBGROUPS, OTHER_SUBGROUPS, Radiograph, create_cases

from ctviewer.analysis.resampling import resample_map
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.metrics import FindingMetrics, NegativePredictionCount
from ctviewer.inference.pipeline import Pipeline
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.training.data.dataset import read_case
from ctviewer.training.evaluation.metrics import FINDING_STATUSES, summarize_finding
from ctviewer.training.evaluation.report import EvaluationReport
from ctviewer.training.evaluation.scoring import score_cases


@dataclass(frozen=True)
class Reading:
    """The result for one accepted radiograph, without its arrays."""

    radiograph: Radiograph
    result: SeriesResult
    is_peak_in_mask: bool | None = None
    """Whether the maximum of Grad-CAM++ for pneumothorax is inside the radiologists' mask. None without a mask."""
    outline_dice: float | None = None
    """None without a mask or an outline."""


def read_radiograph(pipeline: Pipeline, radiograph: Radiograph) -> Reading:
    """Return the result of `pipeline` for `radiograph`, compared with its pneumothorax mask if it has one."""
    series = read_case(*create_cases([radiograph]))
    result = pipeline.analyze_series(series, ["gradcam++"] if radiograph.pneumothorax_runs else [])
    reading = Reading(radiograph, replace(result, slice_results=(), segmentations={}))
    if not (radiograph.pneumothorax_runs and "pneumothorax" in result.findings):
        return reading
    heatmap = result.get_heatmap(series, 0, "gradcam++", "pneumothorax")
    mask = radiograph.decode_pneumothorax_mask() > 0
    reading = replace(reading, is_peak_in_mask=bool(mask.flat[resample_map(heatmap, mask.shape).argmax()]))
    segment = next((segment for segment in result.segments if segment.description.name == "pneumothorax"), None)
    if segment is None:
        return reading
    outline = resample_map(segment.get_slice(0, mask.shape), mask.shape) > 0.5
    return replace(reading, outline_dice=2 * (outline & mask).sum() / (outline.sum() + mask.sum()))


def _get_group_ids(radiographs: list[Radiograph]) -> np.ndarray:
    return np.unique([radiograph.patient for radiograph in radiographs], return_inverse=True)[1]


def summarize_findings(readings: list[Reading], *sources: str) -> dict[str, FindingMetrics]:
    """Print and return the metrics of each reported finding that `sources` label."""
    readings = [reading for reading in readings if reading.radiograph.source in sources]
    metrics = {}
    for name in readings[0].result.findings:
        if labeled := [reading for reading in readings if name in reading.radiograph.findings]:
            rows = [
                (reading.radiograph.findings[name], prediction.probability, FINDING_STATUSES.index(prediction.status))
                for reading in labeled
                for prediction in [reading.result.findings[name]]
            ]
            metrics[name] = summarize_finding(np.array(rows), _get_group_ids([item.radiograph for item in labeled]))
            print(*sources, name, metrics[name])
    statuses = [prediction.status for reading in readings for prediction in reading.result.findings.values()]
    print(*sources, f"unsure: {statuses.count('unsure')} of {len(statuses)} calls")
    return metrics


def print_localization(readings: list[Reading]) -> None:
    """Print how well the heatmap and the outline of a pneumothorax agree with its mask."""
    hits = [reading.is_peak_in_mask for reading in readings if reading.is_peak_in_mask is not None]
    outlined = [reading for reading in readings if reading.outline_dice is not None]
    print(f"Pneumothorax peak inside the mask: {sum(hits)} of {len(hits)}")
    print(f"Of the {len(outlined)} that were outlined: {sum(bool(reading.is_peak_in_mask) for reading in outlined)}")
    print(f"Their mean Dice: {np.mean([reading.outline_dice for reading in outlined]):.3f}")


def count_negative_predictions(card: ModelCard, readings: list[Reading]) -> tuple[NegativePredictionCount, ...]:
    """Print and return the number of negative predictions in each subgroup of `readings`."""
    rows = []
    for title, predicate in (CRITICAL_SUBGROUPS | OTHER_SUBGROUPS).items():
        results = [reading.result for reading in readings if predicate(reading.radiograph)]
        negative_count = sum(result.predicted_label == card.classification.negative_class for result in results)
        present_count = sum(bool(result.present_findings) for result in results)
        print(f"{title}: {len(results)} radiographs, {negative_count} negative, {present_count} with a finding present")
        rows.append(NegativePredictionCount(title, len(results), negative_count))
    return tuple(rows)


def _evaluate_classes(model: ModelBundle, radiographs: list[Radiograph], source: str) -> EvaluationReport:
    subset = [radiograph for radiograph in radiographs if radiograph.source == source]
    report = EvaluationReport.from_test_split(
        model.card, score_cases(model, create_cases(subset), _get_group_ids(subset))
    )
    print(f"{source}: {len(subset)} radiographs, opacity AUC {report.case_metrics.format_metric('abnormal_auc')}")
    return report


def evaluate_model(model: ModelBundle, radiographs: list[Radiograph]) -> ModelCard:
    """Print the metrics of `model` on the test split `radiographs`, and return its card with them."""
    pipeline = Pipeline.from_model(model)
    readings = [read_radiograph(pipeline, radiograph) for radiograph in radiographs]
    readings = [reading for reading in readings if reading.result.is_analyzed]
    print(f"{len(radiographs) - len(readings)} of {len(radiographs)} radiographs were rejected.")
    metrics = summarize_findings(readings, "nih-expert") | summarize_findings(readings, "siim")
    print_localization(readings)
    internal = _evaluate_classes(model, radiographs, "xray")
    findings = tuple(structs.replace(item, test_metrics=metrics.get(item.name)) for item in model.card.findings)
    return model.card.with_findings(findings).with_classification(
        test_metrics=internal.case_metrics,
        group_test_metrics=internal.group_metrics,
        external_test_metrics=_evaluate_classes(model, radiographs, "xray-other").case_metrics,
        negative_prediction_counts=count_negative_predictions(model.card, readings),
    )
