"""The volume and the regional distribution of lung opacity."""

from dataclasses import dataclass

import cv2
import numpy as np

from ctviewer.analysis.lungs import OPACITY, OPACITY_COLOR, Lungs
from ctviewer.analysis.resampling import resize_image

CONSOLIDATION_HU = -300
DENSITY_THRESHOLD_NOTE = (
    f"Opacity is classified as ground glass below {CONSOLIDATION_HU} HU, and otherwise as consolidation."
)
LATERALITIES = ("right", "left")
ZONES = ("upper", "middle", "lower")
OPACITY_TITLES = {
    "both": "Both lungs",
    **{laterality: f"{laterality.capitalize()} lung" for laterality in LATERALITIES},
    **{zone: f"{zone.capitalize()} third" for zone in ZONES},
    "ground_glass": "Ground glass",
    "consolidation": "Consolidation",
}
"""The categories in which opacity is measured. The percentages of the last two are relative to both lungs."""


def format_volume(volume_ml: float | None) -> str:
    """Format `volume_ml` with its unit: two decimals below 1 mL, one below 10 mL, otherwise none."""
    if volume_ml is None:
        return ""
    if 0 < volume_ml < 0.995:
        return f"{volume_ml:.2f} mL"
    return f"{volume_ml:,.1f} mL" if volume_ml < 9.95 else f"{volume_ml:,.0f} mL"


@dataclass(frozen=True)
class OpacityVolume:
    """The opacity in one region of the lungs. The field names are stored keys."""

    percent: float
    ml: float | None = None
    """None if the voxel volume is unknown."""

    @property
    def formatted_values(self) -> tuple[str, str]:
        """The formatted volume and percentage."""
        return format_volume(self.ml), f"{self.percent:.1f}%"


def flatten_opacities(opacities: dict[str, OpacityVolume]) -> dict[str, float | None]:
    """Return the values of `opacities` by their JSON and CSV keys, such as `opacity_ml` or `opacity_left_percent`."""
    return {
        f"opacity_{category}_{unit}".replace("_both", ""): value
        for category, opacity in opacities.items()
        for unit, value in (("ml", opacity.ml), ("percent", opacity.percent))
    }


def measure_opacities(lungs: Lungs, voxels_ml: np.ndarray | None) -> dict[str, OpacityVolume]:
    """Return the opacity of both `lungs` and of each one.

    Given `voxels_ml`, the voxel volume of each slice, the result includes three zones of equal craniocaudal length.
    """
    slice_amounts = lungs.areas
    if voxels_ml is not None:
        slice_weights = voxels_ml[:, None, None]
        slice_amounts = slice_amounts * slice_weights
    totals = {"both": slice_amounts.sum((0, 1)), **dict(zip(LATERALITIES, slice_amounts.sum(0), strict=True))}
    if voxels_ml is not None and (geometry := lungs.series.header.geometry):
        z_mm = geometry.positions_mm[:, 2]
        order = np.argsort(-z_mm)
        slice_edges_mm = np.interp(np.arange(len(order) + 1) - 0.5, np.arange(len(order)), -z_mm[order])
        cumulative_ml = np.vstack([np.zeros(2), slice_amounts[order].sum(1).cumsum(0)])
        first_index, last_index = np.flatnonzero(slice_amounts[order].any((1, 2)))[[0, -1]]
        zone_edges_mm = np.linspace(slice_edges_mm[first_index], slice_edges_mm[last_index + 1], 4)
        zone_volumes_ml = np.diff([np.interp(zone_edges_mm, slice_edges_mm, column) for column in cumulative_ml.T]).T
        totals |= zip(ZONES, zone_volumes_ml, strict=True)
    return {
        name: OpacityVolume(
            float(100 * opacity_amount / lung_amount), None if voxels_ml is None else float(opacity_amount)
        )
        for name, (lung_amount, opacity_amount) in totals.items()
        if lung_amount > 0
    }


def render_coronal_projection(lungs: Lungs, height: int = 160) -> np.ndarray:
    """Return an RGBA coronal projection of `lungs`, `height` pixels high, colored by the thickness of opacity."""
    header = lungs.series.header
    assert header.geometry and header.pixel_mm
    pixel_height_mm, pixel_width_mm = header.pixel_mm[::-1] if header.canonical_transform.transpose else header.pixel_mm
    slice_indices = np.flatnonzero(lungs.areas.any((1, 2)))
    slice_indices = slice_indices[np.argsort(-header.geometry.positions_mm[slice_indices, 2])]
    z_mm = header.geometry.positions_mm[slice_indices, 2]
    labels = header.canonical_transform.apply(lungs.labels)[slice_indices, ::2, ::2]
    voxel_counts = np.stack([np.count_nonzero(labels >= min_label, 1) for min_label in (1, OPACITY)])
    projections_mm = voxel_counts * np.float32(2 * pixel_height_mm)

    left, right = np.flatnonzero(projections_mm[0].any(0))[[0, -1]]
    proportional_width = height * 2 * (right - left) * pixel_width_mm / max(np.ptp(z_mm), 1)
    width = int(np.clip(proportional_width, height / 2, 2 * height))
    depths_mm = -z_mm
    first_depth_mm = depths_mm[0]
    last_depth_mm = depths_mm[-1]
    row_depths_mm = np.linspace(first_depth_mm, last_depth_mm, 2 * height)
    source_rows = np.arange(len(slice_indices))
    rows = np.interp(row_depths_mm, depths_mm, source_rows).round()
    lung_mm, opacity_mm = (
        resize_image(cv2.blur(projection[rows.astype(int), left : right + 1].astype(np.float32), (1, 7)), height, width)
        for projection in projections_mm
    )
    gray = 95 + 50 * (lung_mm / 160).clip(0, 1)
    color_weights = np.sqrt(opacity_mm / 40).clip(0, 1)[..., None]
    rgb = gray[..., None] * (1 - color_weights) + color_weights * OPACITY_COLOR
    alpha = 255 * (lung_mm / 25).clip(0, 1)
    return np.dstack([rgb, alpha]).astype(np.uint8)
