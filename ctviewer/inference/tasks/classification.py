"""Classifies each slice, and pools the probabilities into one predicted label or a reason for abstaining."""

from dataclasses import replace

import numpy as np

from ctviewer.inference.decision_rules import (
    compute_abnormality_score,
    get_abstention_reason,
    select_predicted_label,
    sum_by_label,
)
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.segmentation import OPACITY
from ctviewer.inference.results.parts import Classification
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.results.urgency import sort_findings
from ctviewer.inference.tasks.ct_segmentation import LUNG_MASK, LungMask
from ctviewer.inference.tasks.findings import FINDINGS
from ctviewer.inference.tasks.task import SeriesContext, SliceContext, Task, register_task

SMOOTHING_WINDOW_MM = 10
MAX_KEY_SLICES = 5
MIN_STACK_SLICES = 8
"""`stack_calibration` applies from this many slices, if they also span this many smoothing windows."""


def smooth_along_z(probabilities: np.ndarray, offsets_mm: np.ndarray) -> np.ndarray:
    """Return the moving average of `probabilities` over `SMOOTHING_WINDOW_MM`, which suppresses single outliers."""
    radius_mm = SMOOTHING_WINDOW_MM / 2 + 0.01
    starts = np.searchsorted(offsets_mm, offsets_mm - radius_mm)
    stops = np.searchsorted(offsets_mm, offsets_mm + radius_mm)
    cumulative = np.vstack([np.zeros(probabilities.shape[1]), probabilities.cumsum(0, np.float64)])
    return (cumulative[stops] - cumulative[starts]) / (stops - starts)[:, None]


def _find_peaks(scores: np.ndarray, offsets_mm: np.ndarray) -> list[int]:
    """Return the indices of up to `MAX_KEY_SLICES` separated maxima of `scores` that reach 0.5, highest first."""
    peaks: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if scores[index] < 0.5 or len(peaks) == MAX_KEY_SLICES:
            break
        if all(abs(offsets_mm[index] - offsets_mm[peak]) > 2 * SMOOTHING_WINDOW_MM for peak in peaks):
            peaks.append(index)
    return peaks


@register_task(ClassificationConfig)
class ClassificationTask(Task[ClassificationConfig]):
    """Its logits are the first ones of the network's output "logits"."""

    output_names = ("logits",)
    optional_requirements = (FINDINGS, LUNG_MASK)

    def process_slice(self, context: SliceContext, result: SliceResult) -> SliceResult:
        return replace(result, probabilities=self.config.compute_probabilities(context.outputs["logits"]))

    def get_saliency_peaks(self, result: SliceResult) -> list[float]:
        """Return the probability of each class's label, so that grouped classes are not shown at half intensity."""
        labels = np.array([self.config.get_label(name) for name in self.config.classes])
        return ((labels[:, None] == labels) @ result.probabilities).tolist()

    def process_series(self, context: SeriesContext, result: SeriesResult) -> SeriesResult:
        return replace(result, classifications=(*result.classifications, self.classify_series(context)))

    def classify_series(self, context: SeriesContext) -> Classification:
        """Pool the probabilities of `context.included_slice_indices`, and apply the decision rules."""
        config = self.config
        indices = list(context.included_slice_indices)
        geometry = context.series.header.geometry
        # Images without positions are spaced so that none is smoothed with another.
        offsets_mm = geometry.offsets_mm[indices] if geometry else np.multiply(indices, SMOOTHING_WINDOW_MM)
        min_stack_length_mm = (MIN_STACK_SLICES - 1) * SMOOTHING_WINDOW_MM
        is_stack = len(indices) >= MIN_STACK_SLICES and bool(np.ptp(offsets_mm) >= min_stack_length_mm)
        smoothed = smooth_along_z(np.array([context.slice_results[i].probabilities for i in indices]), offsets_mm)
        lung_mask = self._get_lung_mask(context)
        if lung_mask:
            pooled = self._pool_over_opacity(smoothed, lung_mask, indices, is_stack)
        else:
            pooled = self._pool_top_k(smoothed, np.array([context.slice_results[i].weight for i in indices]))
        if is_stack:
            pooled = config.stack_calibration.calibrate_probabilities(pooled)
        probabilities = config.site_calibration.calibrate_probabilities(pooled)
        label, reason = self._predict_label(probabilities, lung_mask)
        reason = self._get_phantom_reason(context) or self._override_reason(context, label, reason, smoothed)
        scores = compute_abnormality_score(smoothed, config.negative_index)
        if lung_mask and label == OPACITY:
            opacity_areas = lung_mask.lungs.areas[indices, :, 1].sum(1)
            scores = opacity_areas / opacity_areas.max(initial=1)
        peaks = _find_peaks(scores, offsets_mm) if len(context.slice_results) > 1 and config.negative_class else []
        return Classification(
            self.model.name,
            dict(zip(config.classes, probabilities.tolist(), strict=True)),
            sum_by_label(config, probabilities),
            predicted_label=None if reason else label,
            display_text=None if reason else config.display_text[label],
            is_abnormal=not reason and label != config.negative_class,
            abstention_reason=reason,
            key_slice_indices=tuple(indices[peak] for peak in peaks),
        )

    def _get_lung_mask(self, context: SeriesContext) -> LungMask | None:
        """Return the lung mask only if this model produced it, since the calibration depends on that."""
        lung_mask = context.provided.get(LUNG_MASK)
        return lung_mask if lung_mask and lung_mask.model == self.model else None

    def _pool_top_k(self, smoothed: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the most abnormal slices, up to `top_k_fraction` of the total weight."""
        order = np.argsort(-compute_abnormality_score(smoothed, self.config.negative_index), kind="stable")
        weights = weights[order]
        remaining_weights = self.config.top_k_fraction * weights.sum() - (weights.cumsum() - weights)
        return np.average(smoothed[order], 0, np.clip(remaining_weights, 0, weights))

    def _pool_over_opacity(
        self, smoothed: np.ndarray, lung_mask: LungMask, indices: list[int], is_stack: bool
    ) -> np.ndarray:
        """Return the mean weighted by opacity area, with the abnormal classes multiplied by the opacity probability.

        They are halved for unilateral opacity in a stack, which may be a tumor or a lobar pneumonia.
        """
        lung_areas, opacity_areas = lung_mask.lungs.areas[indices].sum(1).T
        pooled = np.average(smoothed, 0, opacity_areas + 1e-5 * lung_areas + 1e-9)
        is_abnormal = np.arange(len(pooled)) != self.config.negative_index
        is_unilateral = is_stack and lung_mask.opacity.laterality != "both"
        pooled[is_abnormal] *= lung_mask.opacity.probability * (0.5 if is_unilateral else 1)
        return np.where(is_abnormal, pooled, 1 - pooled[is_abnormal].sum())

    def _predict_label(self, probabilities: np.ndarray, lung_mask: LungMask | None) -> tuple[str, str | None]:
        """Return the best label, and the reason for not reporting it if there is one."""
        config = self.config
        label, _ = select_predicted_label(config, probabilities)
        reason = get_abstention_reason(config, probabilities)
        if not lung_mask or config.probabilities_only_reason:
            return label, reason
        is_positive = label != config.negative_class and not reason
        if lung_mask.opacity.status == "present":
            return (label if is_positive else OPACITY), None
        return label, "Uncertain: there is too little opacity to name a pattern." if is_positive else reason

    def _get_phantom_reason(self, context: SeriesContext) -> str | None:
        if context.series.header.synthetic:
            return "A synthetic sample gets no prediction."
        return None if context.is_patient else "This is filed as a phantom, so it gets no prediction."

    def _override_reason(
        self, context: SeriesContext, label: str, reason: str | None, smoothed: np.ndarray
    ) -> str | None:
        """Return `reason`, or a reason to withhold a negative `label`: findings, focal scores or partial coverage."""
        config = self.config
        if label != config.negative_class:
            return reason
        findings = sort_findings(context.provided.get(FINDINGS, {})).values()
        if titles := [finding.title.lower() for finding in findings if finding.status == "present"]:
            return f"{', '.join(titles).capitalize()} detected."
        if reason:
            return reason
        if not self._get_lung_mask(context):
            calibrated = config.site_calibration.calibrate_probabilities(smoothed)
            max_score = compute_abnormality_score(calibrated, config.negative_index).max()
            if max_score >= max(config.confidence_threshold, config.operating_threshold):
                return "Uncertain: most of the lung looks clear, but the key slices do not."
        coverage = context.get_coverage() if self.model.card.image_type == "ct" else None
        if coverage and not coverage.is_complete:
            return f"{coverage.description} Nothing was found there, which does not clear the rest."
        return None
