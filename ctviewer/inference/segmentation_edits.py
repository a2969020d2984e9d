"""Brings a result into agreement with a lung segmentation that the user has edited."""

from dataclasses import replace

import numpy as np

from ctviewer.analysis.coverage import estimate_coverage
from ctviewer.analysis.lungs import CT_SEGMENTS, LUNGS, Lungs
from ctviewer.imaging.segmentation import Segmentation
from ctviewer.imaging.series import Series
from ctviewer.inference.models.segmentation import OPACITY, CtSegmentationConfig
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.tasks.classification import ClassificationTask
from ctviewer.inference.tasks.ct_segmentation import LUNG_MASK, LungMask, add_lungs
from ctviewer.inference.tasks.findings import FINDINGS
from ctviewer.inference.tasks.task import SeriesContext


def replace_lung_labels(result: SeriesResult, series: Series, labels: np.ndarray) -> SeriesResult:
    """Return `result` for the edited lung `labels` of the CT `series`. No network is run.

    It recomputes the lung and opacity measurements, the opacity finding, and the classification of the model that
    segmented the lungs, which is pooled over the opacity. Without any lung, that classification is removed.
    """
    model = next(model for model in result.models if model.card.ct_segmentation)
    coverage = result.coverage or estimate_coverage(series.header, series.get_windowed_slice)
    lungs = Lungs(series, labels)
    segmentations = result.segmentations | {LUNGS: Segmentation(labels, CT_SEGMENTS)}
    result = replace(result, segmentations=segmentations, is_edited=True)
    result, opacity = add_lungs(result, model.card.get_task(CtSegmentationConfig), lungs, coverage)
    other_findings = {name: finding for name, finding in result.findings.items() if name != OPACITY}
    findings = result.findings | {OPACITY: opacity} if opacity and OPACITY in result.findings else other_findings
    classifications = []
    for classification in result.classifications:
        if classification.model_name != model.name:
            classifications.append(classification)
        elif opacity:
            model_index = result.models.index(model)
            context = SeriesContext(
                series,
                [slice_result.model_results[model_index] for slice_result in result.slice_results],
                result.included_slice_indices,
                rejection_reason=None,
                provided={LUNG_MASK: LungMask(model, lungs, opacity), FINDINGS: other_findings},
                get_coverage=lambda: coverage,
            )
            classifications.append(ClassificationTask(model, model.card.classification).classify_series(context))
    return replace(result, findings=findings, classifications=tuple(classifications))
