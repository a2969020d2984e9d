"""Models and results for radiograph findings, which do not depend on what the bundled model reports."""

import shutil

import numpy as np
from msgspec import structs

from ctviewer.imaging.series import Series, SeriesHeader
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.models.bundle import open_model, write_card
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import AnalysisObserver, Pipeline
from ctviewer.inference.results.slice_result import SliceResult


def copy_findings_model(directory, thresholds=None, default_thresholds=(0.2, 0.1)):
    """Copy `xray` to `directory`, with every finding reported. `thresholds` has (present, absent) pairs by name."""
    model = find_model("xray")
    findings = []
    for finding in model.card.findings:
        present_threshold, absent_threshold = (thresholds or {}).get(finding.name, default_thresholds)
        findings.append(
            structs.replace(
                finding, is_reported=True, present_threshold=present_threshold, absent_threshold=absent_threshold
            )
        )
    shutil.copytree(model.directory, directory)
    write_card(directory, apply_default_text(model.card.with_findings(tuple(findings))))
    return open_model(directory)


def analyze_probabilities(model, normal_probability, finding_probabilities, marks=None, series=None):
    """Return the result of `model` if its network gives these probabilities, by name, and the canonical `marks`."""
    marks = marks or {}
    config = model.card.classification
    abnormal_probability = (1 - normal_probability) / (len(config.classes) - 1)
    is_normal = np.equal(config.classes, config.negative_class)
    names = [finding.name for finding in model.card.findings]
    locations = {name: (first.laterality, first.zone) for name, (first, *_) in marks.items()}
    box = BoundingBox.from_shape((1, 1))
    slice_result = SliceResult(
        box,
        probabilities=np.where(is_normal, normal_probability, abnormal_probability).astype(np.float32),
        finding_probabilities=tuple(finding_probabilities.get(name, 0) for name in names),
        finding_locations=tuple(locations.get(name, ("left", "lower")) for name in names),
        finding_marks=marks,
        secondary_results=(SliceResult(box),),
    )
    series = series or Series(SeriesHeader("", "DX", (1, 1, 1), ("",)), np.zeros((1, 1, 1), np.uint8))
    observer = AnalysisObserver(completed_slices={0: slice_result})
    return Pipeline.from_model(model).analyze_series(series, observer=observer)
