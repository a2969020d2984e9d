"""Inserts synthetic masses into scans at `MASS_SCALE`, with the changes that surround real ones."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from simulated_lesions import HostScan, compute_depth_mm, select_lung_point

from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM, MASS_SCALE, MIN_HU, VALUES_PER_HU, encode_hu
from ctviewer.training.engine.nodule_samples import NoduleVolume

MIN_DIAMETER_MM = 30
_MAX_DIAMETER_MM = 140
_SPACING_MM = DETECTOR_SPACING_MM * MASS_SCALE
_MIN_FRACTION_IN_LUNG = 0.35
"""A mass that the pleura would cut further resembles an effusion or the diaphragm, and is drawn again."""
_BONE_HU = 150


def _create_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return noise / noise.std()


def _compute_offsets_mm(shape: tuple[int, ...], center: np.ndarray) -> np.ndarray:
    return ((np.moveaxis(np.indices(shape), 0, -1) - center) * _SPACING_MM).astype(np.float32)


def _add_patchy_opacity(
    hu: np.ndarray, lung_mask: np.ndarray, center: np.ndarray, radius_mm: float, rng: np.random.Generator
) -> None:
    """Raise the density of `lung_mask` around the index `center` of `hu`, in place, as pneumonia does."""
    distances = np.linalg.norm(_compute_offsets_mm(hu.shape, center), axis=-1) / radius_mm
    texture = 1 + rng.uniform(0.2, 0.6) * _create_noise(hu.shape, rng.uniform(0.5, 1.5), rng)
    opacity = (rng.uniform(0.25, 0.7) * np.exp(-(distances**3)) * texture).clip(0, 0.95)
    hu += opacity * ndimage.binary_dilation(lung_mask) * (20 - hu).clip(0)


def _add_effusion(hu: np.ndarray, lung_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the posterior part of one side of `lung_mask` in `hu` with fluid, in place. Return the remaining lung."""
    _, rows, columns = np.indices(hu.shape)
    is_on_side = (columns > columns[lung_mask].mean()) == (rng.random() < 0.5)
    level = rows[lung_mask].max() - rng.uniform(2, 9) + 0.7 * _create_noise(hu.shape, 5, rng)
    fraction = (rows - level).clip(0, 1) * ndimage.binary_dilation(lung_mask) * is_on_side
    hu += fraction * (rng.uniform(0, 25) - hu).clip(0)
    return lung_mask & (fraction < 0.5)


def _add_mass(hu: np.ndarray, lung_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Draw a mass in `hu`, in place. Return its center and diameter in voxels, or None if it does not fit."""
    radius_mm = float(np.exp(rng.uniform(np.log(MIN_DIAMETER_MM), np.log(_MAX_DIAMETER_MM)))) / 2
    center = select_lung_point(lung_mask, rng)
    start = np.maximum(center - 2.2 * radius_mm / _SPACING_MM, 0).astype(int)
    box = tuple(map(slice, start, (center + 2.2 * radius_mm / _SPACING_MM + 2).astype(int), strict=True))
    hu = hu[box]
    lung_mask = lung_mask[box]
    center = center - start
    depths_mm = compute_depth_mm(_compute_offsets_mm(hu.shape, center), radius_mm, rng)
    depths_mm += rng.uniform(0, 0.12) * radius_mm * _create_noise(hu.shape, rng.uniform(0.8, 2), rng)
    indices = np.argwhere((depths_mm > 0) & lung_mask)
    if len(indices) * _SPACING_MM.prod() < _MIN_FRACTION_IN_LUNG * 4 / 3 * np.pi * radius_mm**3:
        return None
    for _ in range(rng.choice([0, 0, 1, 2])):
        shift = rng.normal(0, 0.6, 3) * radius_mm / _SPACING_MM
        _add_patchy_opacity(hu, lung_mask, center + shift, rng.uniform(0.7, 1.4) * radius_mm, rng)
    # It replaces the pleura's partial volume, and may invade the fat beyond it.
    is_reachable = ndimage.binary_dilation(lung_mask, iterations=int(rng.integers(1, 4))) & (hu < _BONE_HU)
    fraction = (depths_mm / rng.uniform(6, 12) + 0.5).clip(0, 1) * is_reachable
    mass_hu = rng.uniform(15, 70) + rng.uniform(3, 18) * _create_noise(hu.shape, rng.uniform(0.4, 1.5), rng)
    if rng.random() < 0.15:
        mass_hu -= 900 * ((depths_mm - rng.uniform(0.3, 0.7) * radius_mm) / 8).clip(0, 1)  # A cavity
    hu += fraction * (mass_hu - hu)
    return np.array([*(indices.mean(0) + start), 2 * radius_mm / MASS_SCALE])


def vary_anatomy(host: HostScan, rng: np.random.Generator) -> HostScan:
    """Return the downscaled `host` smoothly deformed and, at times, with its contrast enhancement suppressed."""
    volume = host.volume
    shape = volume.values.shape
    displacements = np.array([ndimage.zoom(rng.normal(0, 1.3, (6, 6, 6)), np.divide(shape, 6), order=2) for _ in shape])
    coordinates = np.indices(shape) + displacements
    values, lung_mask = (
        ndimage.map_coordinates(array.astype(np.float32), coordinates, order=1, mode="nearest")
        for array in (volume.values, host.lung_mask)
    )
    if rng.random() < 0.35:
        values -= rng.uniform(0.7, 1) * (values - encode_hu(np.array(50))).clip(0)

    def move_rows(rows: np.ndarray) -> np.ndarray:
        shifts = [ndimage.map_coordinates(field, rows[:, :3].T, order=1, mode="nearest") for field in displacements]
        return rows - np.column_stack([*shifts, np.zeros(len(rows))])

    moved = NoduleVolume(values.round().astype(np.uint8), move_rows(volume.nodules), move_rows(volume.ignored))
    return HostScan(moved, lung_mask > 0.5)


def add_masses(host: HostScan, mass_count: int, rng: np.random.Generator) -> NoduleVolume:
    """Return the downscaled `host` with `mass_count` further positives, and at times an effusion or pneumonia."""
    volume = host.volume
    hu = volume.values / np.float32(VALUES_PER_HU) + MIN_HU
    lung_mask = _add_effusion(hu, host.lung_mask, rng) if rng.random() < 0.3 else host.lung_mask
    for _ in range(rng.choice([0, 0, 1, 2])):
        _add_patchy_opacity(hu, lung_mask, select_lung_point(lung_mask, rng), rng.uniform(20, 60), rng)
    rows = list(volume.nodules)
    while len(rows) < len(volume.nodules) + mass_count:
        if (row := _add_mass(hu, lung_mask, rng)) is not None:
            rows.append(row)
    return replace(volume, values=encode_hu(hu), nodules=np.array(rows))
