"""The volume, density and opacity measurements of the lungs in a CT series."""

from dataclasses import dataclass, field

from ctviewer.analysis.coverage import Coverage
from ctviewer.analysis.densities import DensityHistogram, compute_label_histograms
from ctviewer.analysis.hu_ranges import MIN_HU
from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.analysis.lungs import OPACITY, Lungs
from ctviewer.analysis.opacities import CONSOLIDATION_HU, LATERALITIES, OpacityVolume, measure_opacities
from ctviewer.analysis.reformat import can_reformat


@dataclass(frozen=True, eq=False)
class LungMeasurements:
    """The measurements of the lungs, or the reason why there are none."""

    densities: dict[str, DensityHistogram] = field(default_factory=dict)
    """By "right" and "left", for each lung that was segmented."""
    opacities: dict[str, OpacityVolume] = field(default_factory=dict)
    """By the keys of `opacities.TITLES`, for each region that can be measured."""
    reason: str = ""
    """Why some or all measurements are missing."""


def measure_lungs(lungs: Lungs, coverage: Coverage | None) -> LungMeasurements:
    """Return the measurements of `lungs`. There are none if `coverage` is partial."""
    header = lungs.series.header
    if not lungs.areas.any():
        return LungMeasurements(reason="No lungs were found.")
    if coverage and not coverage.is_complete:
        return LungMeasurements(reason=coverage.description)
    voxels_ml = header.voxels_ml
    if voxels_ml is None or not can_reformat(lungs.series):
        images = "this image" if len(lungs.series) == 1 else "these images"
        return LungMeasurements(
            {}, measure_opacities(lungs, None), f"The percentages are of the lung area on {images}."
        )
    opacities = measure_opacities(lungs, voxels_ml)
    if not header.hounsfield:
        return LungMeasurements({}, opacities, "The values are not HU, so there are no densities.")
    histograms = compute_label_histograms(lungs, voxels_ml)
    opacity_histogram = histograms[OPACITY:].sum(0)
    consolidation_ml = opacity_histogram[CONSOLIDATION_HU - MIN_HU :].sum()
    consolidation_fraction = float(consolidation_ml / max(opacity_histogram.sum(), 1e-9))
    total = opacities["both"]
    for name, fraction in (("ground_glass", 1 - consolidation_fraction), ("consolidation", consolidation_fraction)):
        opacities[name] = OpacityVolume(fraction * total.percent, fraction * (total.ml or 0))
    densities = {}
    for name, label in zip(LATERALITIES, (RIGHT, LEFT), strict=True):
        if (histogram := histograms[label] + histograms[label | OPACITY]).any():
            densities[name] = DensityHistogram(histogram)
    return LungMeasurements(densities, opacities)
