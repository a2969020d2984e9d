"""Compares the voxels of a segmented lesion with those at its site in another scan, without segmenting that scan."""

import math
from dataclasses import dataclass

import numpy as np

from ctviewer.imaging.coordinates import (
    contains_voxels,
    interpolate_values,
    to_patient_coordinates,
    to_voxel_coordinates,
)
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import PADDING_HU, Series, SeriesHeader

_RANGE_HU = (-1000, 100)
_MAX_LUNG_HU = -600
_MIN_LUNG_FRACTION = 0.1
_CONTEXT_MM = 12
"""The width of the shell around the lesion by which the two scans are aligned."""
_SEARCH_RADIUS_MM = 5
_BLOB_SIGMAS_MM = (1.3, 2.0, 3.2)


@dataclass(frozen=True, eq=False)
class SiteComparison:
    """What another scan shows at the site of a lesion. Attenuation is relative to each scan's surrounding lung."""

    center_mm: np.ndarray
    """The lesion's centroid in the other scan, after local alignment."""
    is_covered: bool
    """Whether the other scan has voxels throughout the lesion's mask."""
    is_in_lung: bool
    """Whether aerated lung borders the site in both scans. If not, the remaining fields are meaningless."""
    contrast_hu: float
    """The lesion's mean attenuation, at the resolution of the coarser scan."""
    mean_fraction: float
    """The other scan's mean attenuation in the lesion's mask, as a fraction of the lesion's."""
    median_fraction: float
    """The same for the medians, which vessels affect less."""
    blob_hu: float
    """The strongest blob response of the other scan in the mask. A sphere gives 0.3 of its contrast, and a tube 0."""
    blob_center_mm: np.ndarray


def compute_centroid_mm(region: CroppedMask, header: SeriesHeader) -> np.ndarray:
    """Return the centroid of `region`, which lies on the series of `header`, in patient coordinates."""
    indices = np.argwhere(region.mask)
    return to_patient_coordinates(header, indices.mean(0) + region.origin)


def _create_offsets(half_size: int, step_mm: float) -> np.ndarray:
    """Return the (x, y, z, 3) offsets in millimeters of a cube of `2 * half_size + 1` points along each axis."""
    indices = np.moveaxis(np.indices((2 * half_size + 1,) * 3), 0, -1)
    return (indices - half_size) * step_mm


def _sample_cube(series: Series, points_mm: np.ndarray, step_mm: float, thickness_mm: float) -> np.ndarray:
    """Return the clipped HU of `series` on the grid `points_mm`, blurred to slices of `thickness_mm`."""
    from scipy.ndimage import gaussian_filter

    geometry = series.header.geometry
    assert geometry
    added_variance_mm2 = max(thickness_mm**2 - series.header.slice_thickness_mm**2, 0) / 6
    sigmas_mm = np.sqrt(0.5**2 + added_variance_mm2 * geometry.normal**2)
    values_hu = interpolate_values(series, to_voxel_coordinates(series.header, points_mm))
    return gaussian_filter(values_hu.clip(*_RANGE_HU).astype(float), sigmas_mm / step_mm)


def _sample_mask(region: CroppedMask, header: SeriesHeader, points_mm: np.ndarray) -> np.ndarray:
    """Return whether each of `points_mm` is in `region`. At least one is."""
    from scipy.ndimage import map_coordinates

    indices = np.moveaxis(to_voxel_coordinates(header, points_mm) - region.origin, -1, 0)
    coverage = map_coordinates(region.mask.astype(np.float32), indices, order=1, mode="grid-constant")
    return np.asarray(coverage >= coverage.max() / 2)


def _correlate_valid(cube: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return the correlation at each position of `kernel` inside `cube`. SciPy's pads both to their full extent."""
    from scipy import fft

    shape = (fft.next_fast_len(len(cube), real=True),) * 3
    spectrum = fft.rfftn(cube, shape) * fft.rfftn(kernel, shape).conj()
    size = len(cube) - len(kernel) + 1
    return np.asarray(fft.irfftn(spectrum, shape)[:size, :size, :size])


def _find_shift(template: np.ndarray, shell: np.ndarray, search_cube: np.ndarray, step_mm: float) -> np.ndarray:
    """Return the index in `search_cube` at which `template` correlates best over the voxels of `shell`."""
    weights = shell.astype(float)
    centered = (template - template[shell].mean()) * weights
    sums = _correlate_valid(search_cube, weights)
    variances = _correlate_valid(search_cube**2, weights) - sums**2 / weights.sum()
    noise_variance = 20**2 * weights.sum()
    norms = np.sqrt((variances + noise_variance) * (np.sum(centered**2) + noise_variance))
    scores = _correlate_valid(search_cube, centered) / norms
    shifts_mm = _create_offsets(len(scores) // 2, step_mm)
    # Shifts along a smooth pleura have equal scores, so larger shifts are penalized.
    scores -= 0.002 * np.sum(shifts_mm**2, -1)
    return np.array(np.unravel_index(scores.argmax(), scores.shape))


def _compute_blob_responses(cube: np.ndarray, mask: np.ndarray, step_mm: float) -> np.ndarray:
    """Return, for each voxel of `mask`, the scale-normalized curvature of `cube` in its flattest direction."""
    from scipy.ndimage import gaussian_filter

    region = CroppedMask.from_mask(mask)
    derivative_box = tuple(slice(max(extent.start - 2, 0), extent.stop + 2) for extent in region.box)
    mask = mask[derivative_box]
    responses = []
    for sigma_mm in _BLOB_SIGMAS_MM:
        sigma = max(sigma_mm / step_mm, 1)
        gradients = np.gradient(gaussian_filter(cube, sigma)[derivative_box])
        hessians = np.array([[second[mask] for second in np.gradient(first)] for first in gradients])
        eigenvalues = np.linalg.eigvalsh(hessians.transpose(2, 0, 1))
        responses.append(-(sigma**2) * eigenvalues[:, -1])
    return np.asarray(np.max(responses, 0))


def _estimate_lung_hu(values_hu: np.ndarray) -> float | None:
    """Return the median attenuation of the lung among `values_hu`, or None if there is too little of it."""
    is_lung = values_hu < _MAX_LUNG_HU
    return float(np.median(values_hu[is_lung])) if is_lung.mean() >= _MIN_LUNG_FRACTION else None


def _has_voxels(series: Series, points_mm: np.ndarray) -> bool:
    """Return whether all `points_mm` are in the field of view of `series`, and none is where slices are missing."""
    geometry = series.header.geometry
    assert geometry
    voxels = to_voxel_coordinates(series.header, points_mm)
    if not contains_voxels(series.header, voxels).all():
        return False
    slice_indices = np.floor(voxels[:, 0])
    is_in_gap = np.isin(slice_indices, geometry.gap_indices)
    return not (is_in_gap.any() or np.any(interpolate_values(series, voxels) <= PADDING_HU))


def compare_site(
    series: Series, region: CroppedMask, other_series: Series, site_mm: np.ndarray, jacobian: np.ndarray
) -> SiteComparison:
    """Compare the lesion `region` of `series` with `other_series`, in which its centroid is near `site_mm`.

    A row vector from the centroid, multiplied by `jacobian`, is the corresponding vector in `other_series`.
    """
    from scipy.ndimage import distance_transform_edt

    header = series.header
    center_mm = compute_centroid_mm(region, header)
    voxels_mm = to_patient_coordinates(header, np.argwhere(region.mask) + np.array(region.origin, float))
    radius_mm = float(np.abs(voxels_mm - center_mm).max())
    step_mm = max(radius_mm / 12, 1)
    half_size = math.ceil((radius_mm + _CONTEXT_MM) / step_mm)
    search_size = math.ceil(_SEARCH_RADIUS_MM / step_mm)
    offsets_mm = _create_offsets(half_size, step_mm)
    search_points_mm = site_mm + _create_offsets(half_size + search_size, step_mm) @ jacobian
    thickness_mm = max(header.slice_thickness_mm, other_series.header.slice_thickness_mm)
    cube = _sample_cube(series, center_mm + offsets_mm, step_mm, thickness_mm)
    search_cube = _sample_cube(other_series, search_points_mm, step_mm, thickness_mm)

    mask = _sample_mask(region, header, center_mm + offsets_mm)
    distances_mm = distance_transform_edt(~mask, step_mm)
    shell = distances_mm > 2 + thickness_mm / 2
    box = tuple(slice(start, start + len(cube)) for start in _find_shift(cube, shell, search_cube, step_mm))
    other_cube = search_cube[box]
    other_points_mm = search_points_mm[box]

    lung_hu = _estimate_lung_hu(cube[shell])
    other_lung_hu = _estimate_lung_hu(other_cube[shell])
    values_hu = cube[mask] - (lung_hu or 0)
    other_values_hu = other_cube[mask] - (other_lung_hu or 0)
    blob_mask = distances_mm <= 1.5
    blob_responses = _compute_blob_responses(other_cube, blob_mask, step_mm)
    return SiteComparison(
        center_mm=other_points_mm[half_size, half_size, half_size],
        is_covered=_has_voxels(other_series, other_points_mm[mask]),
        is_in_lung=lung_hu is not None and other_lung_hu is not None,
        contrast_hu=float(values_hu.mean()),
        mean_fraction=float(other_values_hu.mean() / max(values_hu.mean(), 1)),
        median_fraction=float(np.median(other_values_hu)) / max(float(np.median(values_hu)), 1),
        blob_hu=float(blob_responses.max()),
        blob_center_mm=other_points_mm[blob_mask][blob_responses.argmax()],
    )
