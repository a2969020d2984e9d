from copy import replace

import numpy as np
import pytest

from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.series import DicomMetadata, Series
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.input_validation import select_lung_slices
from ctviewer.inference.models.classification import Calibration
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.tasks.classification import ClassificationTask
from ctviewer.inference.tasks.task import SeriesContext

MODEL = find_model("ct-covid")
CONFIG = replace(MODEL.card.classification, top_k_fraction=0.6, stack_calibration=Calibration(1.5, (-0.55, 0)))


@pytest.fixture
def classify_scores(phantom):
    """Classifies slices `step_mm` apart with these COVID `scores`, without a lung mask. None means no lungs."""

    def classify(scores, step_mm):
        geometry = Geometry(phantom.header.directions, np.outer(np.arange(len(scores)), [0, 0, step_mm]))
        header = replace(phantom.header, geometry=geometry, synthetic=False, metadata=DicomMetadata())
        slice_results = [
            SliceResult(BoundingBox(0, 0, 1, 1), probabilities=None if score is None else np.array([score, 1 - score]))
            for score in scores
        ]
        indices = select_lung_slices(header, [score is not None for score in scores])
        series = Series(header, np.zeros((len(scores), 1, 1), np.int16))
        context = SeriesContext(series, slice_results, indices, None, {}, lambda: None, None)
        result = SeriesResult(included_slice_indices=tuple(indices))
        return ClassificationTask(MODEL, CONFIG).process_series(context, result)

    return classify


def test_classification_ignores_isolated_thin_slices(classify_scores):
    assert classify_scores(([0.02] * 11 + [0.99]) * 30, 0.7).predicted_label == "non-covid"


def test_classification_detects_consecutive_abnormal_slices(classify_scores):
    result = classify_scores([0.02] * 160 + [0.99] * 200, 0.7)
    assert result.predicted_label == "covid"
    assert min(result.key_slice_indices) >= 160


@pytest.mark.parametrize(("scores", "step_mm"), [([0.02] * 330 + [0.99] * 30, 0.7), ([0.3] * 46 + [0.9] * 4, 5)])
def test_classification_abstains_on_focal_abnormality(classify_scores, scores, step_mm):
    assert "the key slices do not" in classify_scores(scores, step_mm).reason


def test_classification_abstains_at_chance(classify_scores):
    assert classify_scores([0.5] * 50, 5).reason.startswith("Uncertain")


@pytest.mark.parametrize(
    ("slice_count", "step_mm", "expected_label"), [(50, 5, "non-covid"), (1, 5, None), (7, 20, None), (30, 1, None)]
)
def test_stack_calibration_requires_long_series(classify_scores, slice_count, step_mm, expected_label):
    assert classify_scores([0.35] * slice_count, step_mm).predicted_label == expected_label


@pytest.mark.parametrize(("score", "expected_label"), [(0.74, None), (0.76, "covid")])
def test_classification_applies_confidence_threshold(classify_scores, score, expected_label):
    assert classify_scores([score] * 50, 5).predicted_label == expected_label


def test_classification_excludes_bowel_gas(classify_scores):
    result = classify_scores([0.99] * 8 + [None] * 10 + [0.02] * 40 + [None] * 5, 5)
    assert (result.predicted_label, result.included_slice_indices) == ("non-covid", tuple(range(18, 58)))
