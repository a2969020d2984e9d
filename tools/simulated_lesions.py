"""Inserts synthetic nodules and masses into scans, as training data of kinds and sizes that LIDC lacks."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctviewer.analysis.nodules.network_input import (
    DETECTOR_SPACING_MM,
    MIN_HU,
    VALUES_PER_HU,
    encode_hu,
    get_field_of_view_mm,
)
from ctviewer.training.engine.nodule_samples import LesionPatch, NoduleVolume

_LESION_TYPES = ("solid", "non-solid", "part-solid", "cavitary")
_NODULE_TYPE_PROBABILITIES = (0.3, 0.1, 0.45, 0.15)
_MASS_TYPE_PROBABILITIES = (0.75, 0.03, 0.07, 0.15)
_LUNG_HU = -850


@dataclass(frozen=True, eq=False)
class HostScan:
    """A whole scan on the detector's grid, into whose `lung_mask` lesions are inserted."""

    volume: NoduleVolume
    lung_mask: np.ndarray


def find_lungs(values: np.ndarray) -> np.ndarray:
    """Return the lungs of the whole scan `values`, with their vessels, by thresholding."""
    components, _ = ndimage.label(values[::2, ::2, ::2] < encode_hu(np.array(-350)))
    voxel_counts = np.bincount(components.ravel())
    voxel_counts[components[:, [0, -1]]] = 0
    voxel_counts[components[:, :, [0, -1]]] = 0
    voxel_counts[0] = 0
    mask = (voxel_counts > 0.2 * voxel_counts.max())[components]
    mask = ndimage.binary_closing(np.pad(mask, 4), iterations=3)[4:-4, 4:-4, 4:-4]
    mask = mask.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    return mask[tuple(map(slice, values.shape))]


def compute_depth_mm(offsets_mm: np.ndarray, radius_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Return the distance of `offsets_mm` inside the surface of a random lobulated ellipsoid."""
    is_smooth = rng.random() < 0.25
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0] * np.exp(rng.normal(0, 0.04 if is_smooth else 0.15, 3))
    points = offsets_mm @ axes.astype(np.float32)
    radii_mm = np.linalg.norm(points, axis=-1)
    directions = points / np.maximum(radii_mm, 1e-3)[..., None]
    wave_vectors = (rng.normal(size=(3, 8)) * rng.uniform(1, 4, 8)).astype(np.float32)
    waves = np.sin(directions @ wave_vectors + rng.uniform(0, 7, 8).astype(np.float32)).sum(-1)
    roughness = 0 if is_smooth else rng.uniform(0.01, 0.06)
    return radius_mm * (1 + roughness * waves) - radii_mm


def insert_lesion(
    values: np.ndarray,
    lung_mask: np.ndarray,
    spacing_mm: np.ndarray,
    center: np.ndarray,
    diameter_mm: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw a lesion at the index `center` of `values`, in place and inside `lung_mask`. Return its 8-bit mask."""
    reach = (0.85 * diameter_mm + 3) / spacing_mm
    start = np.maximum(center - reach, 0).astype(int)
    box = tuple(map(slice, start, np.minimum(center + reach + 2, values.shape).astype(int), strict=True))
    background_hu = values[box] / np.float32(VALUES_PER_HU) + MIN_HU
    indices = np.moveaxis(np.indices(background_hu.shape), 0, -1) + start
    offsets_mm = ((indices - center) * spacing_mm).astype(np.float32)
    radius_mm = diameter_mm / 2
    edge_mm = spacing_mm.mean()

    def create_region(size_fraction: float, shift_fraction: float) -> np.ndarray:
        shift_mm = (rng.uniform(-1, 1, 3) * shift_fraction * radius_mm).astype(np.float32)
        return (compute_depth_mm(offsets_mm - shift_mm, size_fraction * radius_mm, rng) / edge_mm + 0.5).clip(0, 1)

    probabilities = _MASS_TYPE_PROBABILITIES if diameter_mm > 32 else _NODULE_TYPE_PROBABILITIES
    lesion_type = rng.choice(_LESION_TYPES, p=probabilities)
    solid_hu = rng.uniform(-30, 80)
    is_aerated = ndimage.binary_dilation(lung_mask[box], iterations=2) & (background_hu < -150)
    fraction = create_region(1, 0) * (lung_mask[box] | is_aerated)
    lesion_hu = np.full(fraction.shape, solid_hu, np.float32)
    if lesion_type in ("non-solid", "part-solid"):
        lesion_hu[:] = rng.uniform(-700, -420)
    if lesion_type == "part-solid":
        lesion_hu += (solid_hu - lesion_hu) * create_region(rng.uniform(0.2, 0.7), 0.2)
    if lesion_type in ("non-solid", "part-solid"):
        lesion_hu += (background_hu - _LUNG_HU).clip(-60) * (40 - lesion_hu).clip(0) / (40 - _LUNG_HU)
    if lesion_type == "cavitary" and diameter_mm > 7:
        size_fraction = rng.uniform(0.3, 0.8)
        lesion_hu += (rng.uniform(-1000, -900) - lesion_hu) * create_region(size_fraction, (0.85 - size_fraction) / 2)

    blur_sigmas = rng.uniform(0.25, 0.7) / spacing_mm
    opacity = ndimage.gaussian_filter(fraction, blur_sigmas)
    noise_hu = ndimage.gaussian_filter(rng.normal(0, rng.uniform(5, 50), fraction.shape), 0.5)
    composite_hu = background_hu * (1 - opacity) + ndimage.gaussian_filter(lesion_hu * fraction, blur_sigmas)
    values[box] = encode_hu(composite_hu + noise_hu * opacity)
    mask = np.zeros(values.shape, np.uint8)
    mask[box] = (255 * fraction).round()
    return mask


def create_lesion_patch(values: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> LesionPatch | None:
    """Return the patch around the 8-bit `mask` of a lesion in `values`, or None if `mask` is empty."""
    boxes = ndimage.find_objects((mask > 127).view(np.uint8))
    if not boxes:
        return None
    start = np.array([extent.start for extent in boxes[0]])
    stop = np.array([extent.stop for extent in boxes[0]])
    diameter_mm = float(((stop - start) * spacing_mm).max())
    center = (start + stop - 1) / 2
    reach = (0.85 * get_field_of_view_mm(diameter_mm) + 2) / spacing_mm
    first = np.maximum(center - reach, 0).astype(int)
    box = tuple(map(slice, first, (center + reach + 2).astype(int), strict=True))
    return LesionPatch(values[box].copy(), mask[box].copy(), spacing_mm, center - first, diameter_mm)


def select_lung_point(lung_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random fractional index inside `lung_mask`."""
    while True:
        point = rng.uniform(0, np.array(lung_mask.shape) - 1)
        if lung_mask[tuple(point.round().astype(int))]:
            return point


def _create_uniform_background(
    diameter_mm: float, spacing_mm: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy, uniform lung that may have a chest wall and a vessel, and its mask."""
    shape = (1.7 * get_field_of_view_mm(diameter_mm) / spacing_mm).astype(int)
    offsets_mm = ((np.moveaxis(np.indices(shape), 0, -1) - shape / 2) * spacing_mm).astype(np.float32)
    normal, vessel_direction, _ = np.linalg.qr(rng.normal(size=(3, 3)))[0].astype(np.float32)
    wall_distance_mm = rng.uniform(0.1, 0.6) * diameter_mm if rng.random() < 0.4 else 1000
    lung_mask = np.linalg.norm(offsets_mm + (1100 - wall_distance_mm) * normal, axis=-1) < 1100
    is_tissue = ~lung_mask
    if rng.random() < 0.4:
        offsets_mm += rng.uniform(0, 0.5) * diameter_mm * normal
        radial_mm = offsets_mm - (offsets_mm @ vessel_direction)[..., None] * vessel_direction
        is_tissue |= np.linalg.norm(radial_mm, axis=-1) < min(rng.uniform(0.7, 2.5), 0.25 * diameter_mm)
    hu = ndimage.gaussian_filter(np.where(is_tissue, 40, rng.uniform(-900, -780)), 0.5 / spacing_mm)
    return encode_hu(hu + rng.normal(0, rng.uniform(0, 25), shape)), lung_mask


def simulate_lesion_patch(hosts: list[HostScan], rng: np.random.Generator) -> LesionPatch | None:
    """Return a synthetic nodule or mass in one of `hosts`, or in uniform lung."""
    if rng.random() < 0.5:
        diameter_mm = float(np.exp(rng.uniform(np.log(3.2), np.log(34))))
        spacing_mm = np.array([rng.uniform(0.7, 1.3), *[rng.uniform(0.55, 0.9)] * 2]) * max(diameter_mm / 16, 1)
        values, lung_mask = _create_uniform_background(diameter_mm, spacing_mm, rng)
        center = np.array(values.shape) / 2
    else:
        host = hosts[rng.integers(len(hosts))]
        diameter_mm = float(np.exp(rng.uniform(np.log(7), np.log(125))))
        stride = int(diameter_mm // 24 + 1)
        spacing_mm = DETECTOR_SPACING_MM * stride
        point = select_lung_point(host.lung_mask, rng)
        reach = get_field_of_view_mm(diameter_mm) / DETECTOR_SPACING_MM
        start = np.maximum(point - reach, 0).astype(int)
        box = tuple(slice(low, int(high), stride) for low, high in zip(start, point + reach, strict=True))
        values = host.volume.values[box].copy()
        lung_mask = host.lung_mask[box]
        center = (point - start) / stride
    mask = insert_lesion(values, lung_mask, spacing_mm, center, diameter_mm, rng)
    return create_lesion_patch(values, _keep_main_part(mask), spacing_mm)


def _keep_main_part(mask: np.ndarray) -> np.ndarray:
    """Return `mask` without the parts that the mediastinum or an airway separates from its largest one."""
    components, component_count = ndimage.label(mask > 0)
    if component_count < 2:
        return mask
    return mask * (components == np.bincount(components.ravel())[1:].argmax() + 1)


def add_nodules(host: HostScan, nodule_count: int, rng: np.random.Generator) -> NoduleVolume:
    """Return `host` with up to `nodule_count` synthetic nodules as further positives."""
    values = host.volume.values.copy()
    rows = list(host.volume.nodules)
    for _ in range(nodule_count):
        diameter_mm = float(np.exp(rng.uniform(np.log(6), np.log(36))))
        center = select_lung_point(host.lung_mask, rng)
        mask = insert_lesion(values, host.lung_mask, DETECTOR_SPACING_MM, center, diameter_mm, rng)
        box = tuple(map(slice, np.maximum(center - 32, 0).astype(int), (center + 32).astype(int), strict=True))
        indices = np.argwhere(mask[box] > 127) + [extent.start for extent in box]
        if len(indices):
            rows.append(np.array([*indices.mean(0), diameter_mm]))
    return replace(host.volume, values=values, nodules=np.reshape(rows, (-1, 4)))
