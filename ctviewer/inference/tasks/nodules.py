"""Detects, segments and measures the lung nodules and masses in a CT."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.lesions.site_comparison import compute_centroid_mm
from ctviewer.analysis.lobes import assign_lobe, fit_lobes
from ctviewer.analysis.nodules.detection import Candidate, Detector, compute_saliency, find_candidates
from ctviewer.analysis.nodules.network_input import MASS_SCALE
from ctviewer.analysis.nodules.segmentation import LesionSeed
from ctviewer.analysis.nodules.selection import select_distinct_lesions
from ctviewer.analysis.reformat import can_reformat
from ctviewer.imaging.series import SeriesHeader
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.repository import get_mass_detector
from ctviewer.inference.models.task_config import register_task_config
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.parts import Detection, FindingPrediction, Quantity, SaliencyVolume
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.tasks.ct_segmentation import LUNG_MASK
from ctviewer.inference.tasks.detection import DetectionConfig, DetectionTask
from ctviewer.inference.tasks.lesion_segmentation import run_lesion_segmenter
from ctviewer.inference.tasks.task import ModelRunner, SeriesContext, register_task
from ctviewer.networks.registry import VOLUME_INPUT

NODULE_OR_MASS = "nodule-or-mass"
"""The finding that summarizes the detections."""
_MAX_THIN_SLICE_MM = 3.05
_MIN_PROBABILITY = 0.001
"""A lower threshold is raised to this, below which nearly every vessel is a candidate."""
_INITIAL_MASS_DIAMETER_MM = 45


@register_task_config
class NoduleDetectionConfig(DetectionConfig, tag="nodule_detection", frozen=True, kw_only=True):
    """The network is a `NoduleNet`. A candidate's probability is sigmoid(slope * logit + intercept)."""

    name: str = "nodules"
    title: str = "Nodule"
    plural_title: str = "Nodules"
    slope: Annotated[float, Meta(gt=0)] = 1.0
    intercept: float = 0.0

    def compute_probability(self, logit: float) -> float:
        """Return the calibrated probability for the network's `logit`."""
        return (1 + math.tanh((self.slope * logit + self.intercept) / 2)) / 2

    @property
    def threshold_logit(self) -> float:
        """The network's logit that corresponds to `probability_threshold`."""
        probability = min(max(self.probability_threshold, _MIN_PROBABILITY), 1 - 1e-9)
        return (math.log(probability / (1 - probability)) - self.intercept) / self.slope


def create_detector(model: ModelBundle, min_logit: float, scale: int, run_model: ModelRunner) -> Detector:
    """Return the detector that runs the network of `model` through `run_model`."""

    def run_network(volumes: np.ndarray, output_name: str) -> np.ndarray:
        return run_model(model, {VOLUME_INPUT: volumes[:, None]}, [output_name])[output_name][:, 0]

    return Detector(run_network, min_logit, scale)


def _describe_lesion(lesion: Lesion) -> tuple[tuple[Quantity, ...], dict[str, str | bool]]:
    """Return the measurements and the attributes of the detection of `lesion`."""
    measurements = lesion.measurements
    quantities = (
        Quantity("volume_ml", "Volume", measurements.volume_ml, "mL"),
        Quantity("long_axis_mm", "Long axis", measurements.long_axis_mm, "mm"),
        Quantity("short_axis_mm", "Short axis", measurements.short_axis_mm, "mm"),
        Quantity("mean_diameter_mm", "Mean diameter", measurements.mean_diameter_mm, "mm"),
        Quantity("solid_diameter_mm", "Solid part", measurements.solid_diameter_mm, "mm"),
    )
    return quantities, {"type": measurements.nodule_type, "calcified": measurements.is_calcified}


def _get_center_mm(header: SeriesHeader, candidate: Candidate, lesion: Lesion) -> tuple[float, float, float]:
    """Return the centroid of `lesion` or, if its segmentation is uncertain, the position of `candidate`."""
    x, y, z = (candidate.position_mm if lesion.is_uncertain else compute_centroid_mm(lesion.region, header)).tolist()
    return x, y, z


def _get_sensitivity_warnings(header: SeriesHeader) -> tuple[str, ...]:
    assert header.geometry and header.geometry.step_mm
    thickness_mm = header.slice_thickness_mm
    warnings = []
    if thickness_mm > _MAX_THIN_SLICE_MM:
        warnings.append(f"Slices of {thickness_mm:.3g} mm lower the sensitivity for nodules. Use 3 mm or less.")
    if len(header.geometry.gap_indices):
        warnings.append("Nodules in the missing slices cannot be detected.")
    return tuple(warnings)


@register_task(NoduleDetectionConfig)
class NoduleDetectionTask(DetectionTask[NoduleDetectionConfig]):
    """Adds the detections, each with its segmentation and Grad-CAM++, and the finding `NODULE_OR_MASS`."""

    requirements = (LUNG_MASK,)

    def accepts_series(self, context: SeriesContext) -> bool:
        """Refuse a series that is not a volume in HU."""
        return super().accepts_series(context) and context.series.header.hounsfield and can_reformat(context.series)

    def find_candidates(self, context: SeriesContext) -> Iterable[Detection]:
        series = context.series
        lungs = context.provided[LUNG_MASK].lungs
        mass_model = get_mass_detector()
        configs = {1: self.config, MASS_SCALE: mass_model.card.get_task(NoduleDetectionConfig)}
        detectors = [
            create_detector(model, configs[scale].threshold_logit, scale, context.run_model)
            for scale, model in ((1, self.model), (MASS_SCALE, mass_model))
        ]
        candidates = find_candidates(lungs, detectors)
        scales = [candidate.detector.scale for candidate in candidates]
        seeds = [
            LesionSeed(candidate.position_mm, None if scale == 1 else _INITIAL_MASS_DIAMETER_MM)
            for candidate, scale in zip(candidates, scales, strict=True)
        ]
        lesions = run_lesion_segmenter(series, seeds, context.run_model)
        probabilities = [configs[item.detector.scale].compute_probability(item.peak.logit) for item in candidates]
        indices = select_distinct_lesions(lesions, probabilities, scales)
        saliencies = compute_saliency([candidates[index] for index in indices])
        lobe_model = fit_lobes(lungs) if indices else None
        for index in indices:
            candidate = candidates[index]
            lesion = assign_lobe(lesions[index], lobe_model, series.header)
            yield Detection(
                _get_center_mm(series.header, candidate, lesion),
                probabilities[index],
                *_describe_lesion(lesion),
                lesion=lesion,
                saliency=SaliencyVolume(*saliencies[candidate]),
            )

    def process_series(self, context: SeriesContext, result: SeriesResult) -> SeriesResult:
        result = super().process_series(context, result)
        name = self.config.name
        nodules = replace(result.detections[name], warnings=_get_sensitivity_warnings(context.series.header))
        coverage = context.get_coverage()
        title = TERMINOLOGY.get_finding_term(NODULE_OR_MASS).title
        if nodules.detections:
            finding = FindingPrediction(title, nodules.detections[0].probability, "present")
        else:
            is_limited = nodules.warnings or (coverage and not coverage.is_complete)
            finding = FindingPrediction(title, 0.0, "unsure" if is_limited else "absent")
        return replace(
            result, detections=result.detections | {name: nodules}, findings=result.findings | {NODULE_OR_MASS: finding}
        )
