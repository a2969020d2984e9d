"""Measures the agreement of a CT segmentation with the ground-truth masks."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct, field, structs

from ctviewer.analysis.lungs import OPACITY
from ctviewer.analysis.resampling import resize_image
from ctviewer.inference.models.metrics import SegmentationMetrics


class OverlapCounts(Struct, frozen=True):
    """Pixel counts of the predicted and the reference masks, on one slice or summed over a patient's slices."""

    predicted_opacity: int = field(name="opacity_found")
    reference_opacity: int = field(name="opacity_drawn")
    opacity_intersection: int = field(name="opacity_shared")
    reference_opacity_in_lungs: int = field(name="drawn_in_lungs")
    """The reference opacity inside the predicted lungs."""
    predicted_lungs: int = field(name="lungs_found")
    reference_lungs: int = field(name="lungs_drawn")
    lung_intersection: int = field(name="lungs_shared")
    unannotated_lungs: int = field(name="lungs_elsewhere")
    """The predicted lungs on slices without a reference lung mask, for which they substitute."""


def count_overlap(load_mask: Callable[[str], np.ndarray | None], labels: np.ndarray) -> OverlapCounts | None:
    """Compare the predicted `labels` of a slice with its masks. Returns None if its lesions are not annotated.

    `load_mask` takes "lesions" or "lungs".
    """

    def load_binary_mask(target: str) -> np.ndarray | None:
        mask = load_mask(target)
        return None if mask is None else resize_image(mask, *labels.shape) > 127

    reference_opacity = load_binary_mask("lesions")
    if reference_opacity is None:
        return None
    reference_lungs = load_binary_mask("lungs")
    predicted_lungs = labels > 0
    predicted_opacity = labels >= OPACITY
    lung_pixel_count = int(predicted_lungs.sum())
    return OverlapCounts(
        predicted_opacity=int(predicted_opacity.sum()),
        reference_opacity=int(reference_opacity.sum()),
        opacity_intersection=int((predicted_opacity & reference_opacity).sum()),
        reference_opacity_in_lungs=int((reference_opacity & predicted_lungs).sum()),
        predicted_lungs=0 if reference_lungs is None else lung_pixel_count,
        reference_lungs=0 if reference_lungs is None else int(reference_lungs.sum()),
        lung_intersection=0 if reference_lungs is None else int((predicted_lungs & reference_lungs).sum()),
        unannotated_lungs=lung_pixel_count if reference_lungs is None else 0,
    )


def sum_by_patient(overlaps: list[tuple[int, OverlapCounts]]) -> dict[int, OverlapCounts]:
    """Return the sum of the counts in `overlaps` for each group ID."""
    group_ids = np.array([group_id for group_id, _ in overlaps])
    counts = np.array([structs.astuple(slice_counts) for _, slice_counts in overlaps])
    return {
        group_id: OverlapCounts(*counts[group_ids == group_id].sum(0).tolist())
        for group_id in np.unique(group_ids).tolist()
    }


def compute_segmentation_metrics(title: str, patients: list[OverlapCounts]) -> SegmentationMetrics:
    """Return the mean metrics over `patients`."""
    opacity_dices = []
    lesion_in_lung_fractions = []
    lung_dices = []
    for counts in patients:
        if counts.reference_opacity:
            opacity_dices.append(
                2 * counts.opacity_intersection / (counts.predicted_opacity + counts.reference_opacity)
            )
            lesion_in_lung_fractions.append(counts.reference_opacity_in_lungs / counts.reference_opacity)
        if counts.reference_lungs:
            lung_dices.append(2 * counts.lung_intersection / (counts.predicted_lungs + counts.reference_lungs))
    return SegmentationMetrics(
        title=title,
        patient_count=len(patients),
        opacity_dice=_compute_mean(opacity_dices),
        within_two_points_count=sum(_compute_opacity_percent_error(counts) <= 2 for counts in patients),
        lung_dice=_compute_mean(lung_dices),
        lesion_in_lung_fraction=_compute_mean(lesion_in_lung_fractions),
    )


def _compute_mean(values: list[float]) -> float | None:
    return round(float(np.mean(values)), 4) if values else None


def _compute_opacity_percent_error(counts: OverlapCounts) -> float:
    """Return the absolute error, in percentage points, of the opacity as a fraction of the lungs."""
    predicted_fraction = counts.predicted_opacity / max(counts.predicted_lungs + counts.unannotated_lungs, 1)
    reference_fraction = counts.reference_opacity / max(counts.reference_lungs + counts.unannotated_lungs, 1)
    return 100 * abs(predicted_fraction - reference_fraction)
