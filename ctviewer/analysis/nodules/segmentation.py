"""Segments nodules and masses from seed points with the lesion segmenter.

The network is accurate when a lesion is centered and fills about half of its patch. Each pass therefore moves and
resizes the patch to fit the previous mask, so one network serves every size and any seed point inside a lesion.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.analysis.lesions.nodule_type import MAX_AERATED_HU
from ctviewer.analysis.nodules.halo import estimate_clipping_hu
from ctviewer.analysis.nodules.lesion_patch import PatchGrid
from ctviewer.analysis.nodules.network_input import MAX_HU, VALUES_PER_HU, encode_hu, get_field_of_view_mm
from ctviewer.analysis.nodules.rasterization import rasterize_patch_mask
from ctviewer.imaging.series import Series
from ctviewer.parallel import map_in_threads

type MaskNetwork = Callable[[np.ndarray], np.ndarray]
"""Maps 8-bit patches (count, size, size, size) to logits of the same shape."""

_INITIAL_DIAMETER_MM = 11
_MAX_DIAMETER_MM = 160
_MIN_INITIAL_AERATED_FRACTION = 0.12
_MAX_PASS_COUNT = 7
_FALLBACK_DIAMETER_MM = 4
_MAX_CERTAIN_DIAMETER_MM = 45
"""The network has seen only synthetic lesions of a greater size."""
_MIN_CONTRAST_HU = 50
_MIN_AERATED_FRACTION = 0.25
_MIN_VIEW_AGREEMENT = 0.7
"""The Dice coefficient between the masks of a patch and of its mirror image, below which they are uncertain."""


@dataclass(frozen=True, eq=False)
class LesionSeed:
    """A point inside a lesion, in patient coordinates."""

    point_mm: np.ndarray
    diameter_mm: float | None = None
    """The approximate size, if it is known."""
    is_size_fixed: bool = False
    """The reader has marked the lesion's center and diameter, to which the mask is confined."""
    max_hu: float = MAX_HU
    """Denser values are clipped to this, which hides a solid part in ground glass."""


@dataclass(frozen=True, eq=False)
class _Estimate:
    """The result of one pass."""

    grid: PatchGrid
    values: np.ndarray
    probabilities: np.ndarray
    mask: np.ndarray
    """The connected component of the thresholded `probabilities` that belongs to the seed. It may be empty."""


def _select_component(grid: PatchGrid, probabilities: np.ndarray, seed: LesionSeed) -> np.ndarray:
    from scipy import ndimage

    mask = probabilities > 0.5
    if seed.is_size_fixed and seed.diameter_mm:
        mask &= np.linalg.norm(grid.compute_points_mm() - seed.point_mm, axis=-1) < 0.65 * seed.diameter_mm
    components, component_count = ndimage.label(mask)
    if component_count < 2:
        return mask
    squared_distances = ((np.argwhere(mask) - grid.to_indices(seed.point_mm)) ** 2).sum(1)
    proximities = np.bincount(components[mask], 1 / (squared_distances + 4) ** 2)
    return components == proximities.argmax()


def _fit_grid(estimate: _Estimate, seed: LesionSeed) -> PatchGrid | None:
    """Return the patch that fits the mask of `estimate`, or None if its own does."""
    grid = estimate.grid
    indices = np.argwhere(estimate.mask)
    if seed.is_size_fixed or not len(indices):
        return None
    low = indices.min(0)
    high = indices.max(0)
    diameter_mm = (high - low + 1).max() * grid.spacing_mm
    if low.min() == 0 or high.max() == grid.size - 1:
        diameter_mm *= 1.2
    field_of_view_mm = get_field_of_view_mm(min(diameter_mm, _MAX_DIAMETER_MM))
    center_mm = grid.to_patient_coordinates((low + high) / 2)
    shift_mm = np.abs(center_mm - grid.center_mm).max()
    if 0.87 < field_of_view_mm / grid.field_of_view_mm < 1.12 and shift_mm < 0.08 * diameter_mm + 0.6:
        return None
    return PatchGrid(center_mm, field_of_view_mm, grid.size)


def _create_initial_grid(series: Series, seed: LesionSeed, size: int) -> PatchGrid:
    """Return the first patch for `seed`. In a mass it is enlarged until it shows the lung around the mass."""
    diameter_mm = min(seed.diameter_mm or _INITIAL_DIAMETER_MM, _MAX_DIAMETER_MM)
    while not seed.is_size_fixed and diameter_mm < _MAX_DIAMETER_MM / 2:
        samples = PatchGrid(seed.point_mm, get_field_of_view_mm(diameter_mm), 12).sample_series(series)
        if (samples < encode_hu(np.array(MAX_AERATED_HU))).mean() > _MIN_INITIAL_AERATED_FRACTION:
            break
        diameter_mm *= 1.6
    return PatchGrid(seed.point_mm, get_field_of_view_mm(diameter_mm), size)


def _sample_patch(series: Series, grid: PatchGrid, seed: LesionSeed) -> np.ndarray:
    return np.minimum(grid.sample_series(series), encode_hu(np.array(seed.max_hu)))


def _predict_probabilities(run_network: MaskNetwork, patches: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sigmoid of twice the logits, which keeps their low tail from inflating a small lesion's volume."""
    return (1 + np.tanh(run_network(np.stack(patches)))) / 2


def _fit_patches(series: Series, seeds: Sequence[LesionSeed], run_network: MaskNetwork, size: int) -> list[_Estimate]:
    """Return the last pass for each of `seeds`. The passes of all seeds share their network calls."""
    grids = {index: _create_initial_grid(series, seed, size) for index, seed in enumerate(seeds)}
    estimates: dict[int, _Estimate] = {}
    for _ in range(_MAX_PASS_COUNT):
        patches = map_in_threads(lambda item: _sample_patch(series, item[1], seeds[item[0]]), grids.items())
        batch = zip(grids.items(), patches, _predict_probabilities(run_network, patches), strict=True)
        for (index, grid), values, probabilities in batch:
            mask = _select_component(grid, probabilities, seeds[index])
            if mask.any() or index not in estimates:
                estimates[index] = _Estimate(grid, values, probabilities, mask)
        moved_indices = (index for index, grid in grids.items() if estimates[index].grid is grid)
        grids = {index: fitted for index in moved_indices if (fitted := _fit_grid(estimates[index], seeds[index]))}
        if not grids:
            break
    return [estimates[index] for index in range(len(seeds))]


def _is_distinct(estimate: _Estimate) -> bool:
    """Return whether the mask of `estimate` is denser than its surroundings, and much of those is aerated lung."""
    from scipy.ndimage import binary_dilation

    surroundings = binary_dilation(estimate.mask, iterations=3) & ~binary_dilation(estimate.mask)
    surrounding_values = estimate.values[surroundings]
    is_aerated = surrounding_values < encode_hu(np.array(MAX_AERATED_HU))
    if not is_aerated.any() or is_aerated.mean() < _MIN_AERATED_FRACTION:
        return False
    contrast = np.percentile(estimate.values[estimate.mask], 75) - np.median(surrounding_values[is_aerated])
    return bool(contrast > _MIN_CONTRAST_HU * VALUES_PER_HU)


def _create_lesion(series: Series, seed: LesionSeed, estimate: _Estimate, mirrored: np.ndarray) -> Lesion:
    """Return the lesion of `estimate`, averaged with the `mirrored` patch's probabilities."""
    grid = estimate.grid
    mirrored_mask = _select_component(grid, mirrored, seed)
    agreement = 2 * (estimate.mask & mirrored_mask).sum() / max(estimate.mask.sum() + mirrored_mask.sum(), 1)
    probabilities = (estimate.probabilities + mirrored) / 2
    estimate = replace(estimate, probabilities=probabilities, mask=_select_component(grid, probabilities, seed))
    is_certain = bool(estimate.mask.any() and agreement > _MIN_VIEW_AGREEMENT and _is_distinct(estimate))
    if not estimate.mask.any() or (seed.is_size_fixed and not is_certain):
        radii_mm = np.linalg.norm(grid.compute_points_mm() - seed.point_mm, axis=-1)
        depths_mm = max(seed.diameter_mm or _FALLBACK_DIAMETER_MM, 2 * grid.spacing_mm) / 2 - radii_mm
        probabilities = (depths_mm / grid.spacing_mm + 0.5).clip(0, 1)
        estimate = replace(estimate, probabilities=probabilities, mask=depths_mm > 0)
    region = rasterize_patch_mask(series, grid, estimate.probabilities, estimate.mask)
    measurements = compute_lesion_measurements(region, series)
    seed_distances = np.linalg.norm(np.argwhere(estimate.mask) - grid.to_indices(seed.point_mm), axis=1)
    contains_seed = seed_distances.min() * grid.spacing_mm < grid.spacing_mm + 2
    is_certain = is_certain and contains_seed and measurements.long_axis_mm <= _MAX_CERTAIN_DIAMETER_MM
    return Lesion(region, measurements, not (is_certain or seed.is_size_fixed))


def _segment_seeds(series: Series, seeds: Sequence[LesionSeed], run_network: MaskNetwork, size: int) -> list[Lesion]:
    if not seeds:
        return []
    estimates = _fit_patches(series, seeds, run_network, size)
    mirrored = _predict_probabilities(run_network, [np.flip(estimate.values) for estimate in estimates])
    return map_in_threads(
        lambda index: _create_lesion(series, seeds[index], estimates[index], np.flip(mirrored[index])),
        range(len(seeds)),
    )


def segment_lesions(
    series: Series, seeds: Sequence[LesionSeed], run_network: MaskNetwork, patch_size: int
) -> list[Lesion]:
    """Return the lesion at each of `seeds` in the CT `series`. Where there is none, it is an uncertain sphere."""
    lesions = _segment_seeds(series, seeds, run_network, patch_size)
    # The network under-segments ground glass around a solid part, but not ground glass alone.
    clipped_seeds = {
        index: replace(
            seeds[index], diameter_mm=seeds[index].diameter_mm or lesion.measurements.long_axis_mm, max_hu=max_hu
        )
        for index, lesion in enumerate(lesions)
        if (max_hu := estimate_clipping_hu(series, lesion)) is not None
    }
    clipped_lesions = _segment_seeds(series, list(clipped_seeds.values()), run_network, patch_size)
    for index, lesion in zip(clipped_seeds, clipped_lesions, strict=True):
        if not lesion.is_uncertain and lesion.measurements.volume_ml > lesions[index].measurements.volume_ml:
            lesions[index] = lesion
    return lesions
