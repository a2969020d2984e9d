"""Calibrates the nodule detector on LIDC's validation split, and scores it by LUNA16's rules on its test split.

Whole scans go through the product's pipeline. Blocks have no lungs to segment and too little lung to count false
positives, so they give only the sensitivity at the threshold, for many more nodules.
"""

from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lidc_datasets import LidcCase, list_lidc_cases
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from ctviewer.analysis.lung_fields import RIGHT
from ctviewer.analysis.lungs import Lungs
from ctviewer.analysis.nodules.detection import find_candidates
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.detection_metrics import DetectionMetrics
from ctviewer.inference.predictor import NetworkRequest, PredictorCache
from ctviewer.inference.tasks.nodules import NoduleDetectionConfig, create_detector
from ctviewer.training.evaluation import froc
from ctviewer.training.evaluation.detection_scoring import ScanAnalyzer, get_detection_rows

_MIN_LOGIT = -0.5
"""Low enough for more than 8 false positives a scan."""


@dataclass(frozen=True)
class SplitScores:
    """The detector's logits on the whole scans and on the blocks of a split."""

    scans: list[froc.ScanScores]
    blocks: list[froc.ScanScores]


def _match_case(case: LidcCase, candidates: list[tuple[float, ...]]) -> froc.ScanScores:
    nodules = case.scored_nodules
    return froc.match_candidates(
        np.array(candidates),
        np.array([(*nodule.center_mm, nodule.diameter_mm) for nodule in nodules]),
        case.ignored_findings,
        int(case.patient[-4:]),
        ["solid" if nodule.is_solid else "subsolid" for nodule in nodules],
    )


def _score_scans(model: ModelBundle, cases: Iterable[LidcCase]) -> list[froc.ScanScores]:
    """A mass gets the logit that has its probability in the calibration of `model`."""
    config = model.card.get_task(NoduleDetectionConfig)
    run = PredictorCache().run
    scores = []
    for case in cases:
        analyzer = ScanAnalyzer(case.series, run, lambda: None)
        rows = get_detection_rows(analyzer.analyze_scan(model, config.compute_probability(_MIN_LOGIT)))
        assert rows is not None, f"The pipeline rejected {case.patient}."
        logits = (logit(rows[:, 3].clip(max=1 - 1e-15)) - config.intercept) / config.slope
        scores.append(_match_case(case, np.column_stack([rows[:, :3], logits]).tolist()))
    return scores


def _score_blocks(model: ModelBundle, cases: Iterable[LidcCase]) -> list[froc.ScanScores]:
    predictors = PredictorCache()
    detector = create_detector(model, _MIN_LOGIT, 1, lambda *arguments: predictors.run(NetworkRequest(*arguments)))
    scores = []
    for case in cases:
        lungs = Lungs(case.series, (case.series.pixels < -500) * np.uint8(RIGHT))
        candidates = find_candidates(lungs, [detector])
        scores.append(_match_case(case, [(*item.position_mm, item.peak.logit) for item in candidates]))
    return scores


def score_split(model: ModelBundle, data_directory: Path, dataset_directory: Path, split: str) -> SplitScores:
    """Return the logits of the detector `model` on `split`."""
    return SplitScores(
        _score_scans(model, list_lidc_cases(data_directory, dataset_directory, "lidc-scans", split)),
        _score_blocks(model, list_lidc_cases(data_directory, dataset_directory, "lidc-blocks", split)),
    )


def calibrate_detector(validation: SplitScores) -> NoduleDetectionConfig:
    """Return the configuration with one false positive a scan, and with probabilities fitted by Platt scaling.

    The nodules of the blocks are weighted to LUNA16's prevalence, which is 1,186 in 888 scans.
    """
    scans = validation.scans
    positives = np.array([score for scan in scans + validation.blocks for score in scan.nodule_scores])
    negatives = np.array([score for scan in scans for score in scan.false_positive_scores])
    return fit_detection_config(positives, negatives, 1186 / 888 * len(scans), froc.find_threshold(scans, 1))


def fit_detection_config(
    positives: np.ndarray, negatives: np.ndarray, expected_count: float, threshold_logit: float
) -> NoduleDetectionConfig:
    """Return the Platt scaling of the logits `positives` and `negatives`, with the threshold at `threshold_logit`.

    `positives` are weighted to `expected_count`, the number of lesions that the scans of `negatives` would have.
    """
    positive_weight = expected_count / len(positives)
    positives = positives[np.isfinite(positives)]
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    logits = np.concatenate([positives, negatives])[:, None]
    regression = LogisticRegression(alpha=0.01).fit(logits, labels, np.where(labels, positive_weight, 1))
    config = NoduleDetectionConfig(
        slope=round(regression.coef_.item(), 4), intercept=round(regression.intercept_.item(), 4)
    )
    threshold = config.compute_probability(threshold_logit)
    return replace(config, probability_threshold=float(np.ceil(threshold * 1000) / 1000))


def compute_test_metrics(config: NoduleDetectionConfig, scores: list[froc.ScanScores]) -> DetectionMetrics:
    """Return the metrics of the logits `scores` at the threshold of `config`."""

    def to_probabilities(scan: froc.ScanScores) -> froc.ScanScores:
        nodule_scores = (config.compute_probability(score) or -np.inf for score in scan.nodule_scores)
        false_positive_scores = map(config.compute_probability, scan.false_positive_scores)
        return replace(scan, nodule_scores=tuple(nodule_scores), false_positive_scores=tuple(false_positive_scores))

    scans = list(map(to_probabilities, scores))
    return froc.compute_detection_metrics("LIDC-IDRI, test split", scans, config.probability_threshold)
