"""Estimates a CT series' coverage of the lungs from its pixels, since Body Part Examined is often empty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctviewer.analysis.body import segment_body
from ctviewer.analysis.lung_fields import segment_lung_fields
from ctviewer.analysis.resampling import downscale_image
from ctviewer.imaging.series import SeriesHeader

_SAMPLE_COUNT = 32
_END_AREA_FRACTION = 0.3
"""A slice with less than this fraction of the peak lung area is beyond an end of the lungs."""
_MIN_BODY_FRACTION = 0.12
"""The minimum ratio of lung area to body area on the peak slice. Bowel gas and the sinuses are below it."""
_MIN_LENGTH_RATIO = 0.25
"""The minimum craniocaudal length of complete lungs, relative to the width of the trunk."""
_MAX_GAP_MM = 30
_APICES = "the apices"
_BASES = "the bases"


@dataclass(frozen=True)
class Coverage:
    """The craniocaudal length of lung in a series, and the regions that are missing. Field names are stored keys."""

    lung_mm: float
    missing: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not self.missing

    @property
    def description(self) -> str:
        """A message that describes incomplete coverage."""
        length_text = f"about {max(round(self.lung_mm / 5) * 5, 5):.0f} mm" if self.lung_mm else "little or none"
        return f"The scan covers {length_text} of the lungs, without {' or '.join(self.missing)}."


def estimate_coverage(header: SeriesHeader, read_slice: Callable[[int], np.ndarray]) -> Coverage | None:
    """Estimate the coverage from a sample of slices, which `read_slice` returns as 8 bits in the lung window.

    Returns None if `header` is not axial or has no slice positions, as for a directory of raster images.
    """
    geometry = header.geometry
    if geometry is None or header.plane != "axial":
        return None
    z_mm = geometry.positions_mm[:, 2]
    sample_indices = np.argsort(-z_mm)[np.unique(np.linspace(0, len(z_mm) - 1, _SAMPLE_COUNT).round().astype(int))]
    samples = [_measure_lung_area(header, read_slice(index)) for index in sample_indices.tolist()]
    areas, body_fractions, body_widths_px = np.array(samples).T
    peak_index = int(areas.argmax())
    if body_fractions[peak_index] < _MIN_BODY_FRACTION and 0 < peak_index < len(areas) - 1:
        return Coverage(0, (_APICES, _BASES))

    end_indices = np.flatnonzero(areas < _END_AREA_FRACTION * areas[peak_index])
    superior_indices = end_indices[end_indices < peak_index]
    inferior_indices = end_indices[end_indices > peak_index]
    top_mm = z_mm[sample_indices[superior_indices.max(initial=0)]]
    bottom_mm = z_mm[sample_indices[inferior_indices.min(initial=len(sample_indices) - 1)]]
    missing_regions = []
    if not len(superior_indices):
        missing_regions.append(_APICES)
    if not len(inferior_indices):
        missing_regions.append(_BASES)
    min_length_mm = _MIN_LENGTH_RATIO * body_widths_px[peak_index] * (header.pixel_mm or (0, 0))[1]
    if not missing_regions and top_mm - bottom_mm < min_length_mm:
        return Coverage(0, (_APICES, _BASES))

    total_gap_mm = sum(
        geometry.steps_mm[index]
        for index in geometry.gap_indices
        if z_mm[index : index + 2].max() > bottom_mm and z_mm[index : index + 2].min() < top_mm
    )
    if total_gap_mm > _MAX_GAP_MM:
        missing_regions.append(f"{total_gap_mm:.0f} mm between its slices")
    lower_bound_mm = 1 if areas[peak_index] > 0 else 0
    return Coverage(float(max(top_mm - bottom_mm - total_gap_mm, lower_bound_mm)), tuple(missing_regions))


def _measure_lung_area(header: SeriesHeader, image: np.ndarray) -> tuple[float, float, float]:
    """Return the lung area as a fraction of `image` and as a fraction of the body, and the body width in pixels."""
    canonical_image = np.ascontiguousarray(header.canonical_transform.apply(image))
    body = segment_body(downscale_image(canonical_image, 192))
    body_fraction = segment_lung_fields(body).body_fraction
    body_width_px = body.box.width * canonical_image.shape[1] / body.image_shape[1]
    return body_fraction * float(body.coarse_mask.mean()), body_fraction, body_width_px
