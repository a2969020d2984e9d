"""A synthetic chest CT for the sample study and the tests. It contains no patient data."""

from functools import cache

import numpy as np

from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.orientation import DirectionCosines
from ctviewer.imaging.series import DicomMetadata, Series, SeriesHeader

FIELD_OF_VIEW_MM = 380.0
LENGTH_MM = 300.0
NODULE_CENTER_MM = (-75.0, -25.0, 30.0)
"""The center of the solid nodule, in the right lung."""
NODULE_RADIUS_MM = 10.0
NODULE_HU = 60

# Ellipsoids in drawing order: center (x, y, z) and semi-axes in mm, then HU.
_LUNGS = (((-72, 0, -5), (58, 78, 135)), ((74, 4, -5), (54, 74, 135)))
_ORGANS = (
    ((-55, 0, -155), (80, 80, 70), 55),  # liver dome
    ((22, -28, -45), (56, 48, 62), 40),  # heart
    ((18, 42, 0), (13, 13, 900), 45),  # aorta
    ((0, -8, 130), (9, 9, 105), -1000),  # trachea
    ((0, 70, 0), (19, 17, 900), 650),  # vertebra
    ((0, 70, 0), (16, 14, 900), 220),
    ((0, 96, 0), (5, 12, 900), 600),
    ((0, -94, 30), (15, 5, 110), 450),  # sternum
    (NODULE_CENTER_MM, (NODULE_RADIUS_MM,) * 3, NODULE_HU),
)
_GROUND_GLASS = (((-100, 42, 0), 24), ((96, 46, -12), 19))


def create_chest_phantom(slice_count: int = 96, size_px: int = 384) -> Series:
    """Return a supine chest on a table, with a nodule in the right lung and ground-glass opacity in both.

    The series has `slice_count` slices of `size_px` x `size_px` pixels.
    """
    pixel_mm = FIELD_OF_VIEW_MM / size_px
    step_mm = LENGTH_MM / slice_count
    grid_mm = ((np.arange(size_px) - (size_px - 1) / 2) * pixel_mm).astype(np.float32)
    z_positions_mm = (np.arange(slice_count) - (slice_count - 1) / 2) * step_mm
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 12, (2 * size_px, size_px)).astype(np.float32)
    vessels = rng.uniform([-125, -70, -0.5, -0.5, 0.8], [125, 75, 0.5, 0.5, 2.1], (170, 5))
    pixels = np.empty((slice_count, size_px, size_px), np.int16)
    for index, z in enumerate(z_positions_mm):
        noise_row = rng.integers(size_px)
        image = _render_slice(grid_mm, float(z), vessels) + noise[noise_row : noise_row + size_px]
        pixels[index] = image
    directions = DirectionCosines(np.array([1.0, 0, 0]), np.array([0, 1.0, 0]))
    positions_mm = np.column_stack([np.full((slice_count, 2), grid_mm[0]), z_positions_mm])
    header = SeriesHeader(
        source="Synthetic sample",
        modality="CT",
        shape=(slice_count, size_px, size_px),
        files=("Synthetic sample",) * slice_count,
        metadata=DicomMetadata(patient_name="Synthetic phantom", description="Generated chest CT"),
        geometry=Geometry(directions, positions_mm),
        directions=directions,
        pixel_mm=(pixel_mm, pixel_mm),
        hounsfield=True,
        synthetic=True,
        reader_warnings=("Synthetic sample: not a real patient.",),
    )
    return Series(header, pixels)


def _render_slice(grid_mm: np.ndarray, z: float, vessels: np.ndarray) -> np.ndarray:
    """Return the noise-free slice at `z` in HU. `grid_mm` holds the pixel coordinates along both x and y."""
    x, y = grid_mm[None, :], grid_mm[:, None]

    def evaluate_ellipsoid(center: tuple[float, ...], semi_axes: tuple[float, ...]) -> np.ndarray:
        """Return the squared normalized distance from `center`, which is below 1 inside the ellipsoid."""
        z_term = ((z - center[2]) / semi_axes[2]) ** 2
        return ((x - center[0]) / semi_axes[0]) ** 2 + (((y - center[1]) / semi_axes[1]) ** 2 + z_term)

    image = np.full((len(grid_mm), len(grid_mm)), -1000, np.float32)
    image[(np.abs(y - 142 + (x / 42) ** 2) < 1.6) & (np.abs(x) < 175)] = 250  # table
    image[evaluate_ellipsoid((0, 0, 0), (165, 120, 900)) < 1] = -100  # fat
    chest_wall = evaluate_ellipsoid((0, 0, 0), (150, 110, 900))
    image[chest_wall < 1] = 45
    rib_phase = np.arctan2(y, abs(x)) * 9 + z / 5
    image[(abs(chest_wall - 0.87) < 0.045) & (np.sin(rib_phase) > 0.55)] = 550  # ribs
    lung = np.full_like(image, -860)
    for opacity_center, radius in _GROUND_GLASS:
        lung += 430 * np.exp(-(evaluate_ellipsoid(opacity_center, (radius,) * 3) ** 2))
    for origin_x, origin_y, slope_x, slope_y, radius in vessels:
        vessel_x = origin_x + 40 * slope_x * np.sin(z / 45)
        vessel_y = origin_y + 40 * slope_y * np.sin(z / 35)
        rows = slice(*np.searchsorted(grid_mm, [vessel_y - 5, vessel_y + 5]))
        columns = slice(*np.searchsorted(grid_mm, [vessel_x - 5, vessel_x + 5]))
        lung[rows, columns] += 620 * np.exp(-((x[:, columns] - vessel_x) ** 2 + (y[rows] - vessel_y) ** 2) / radius**2)
    for lung_center, lung_semi_axes in _LUNGS:
        np.copyto(image, np.minimum(lung, 40), where=evaluate_ellipsoid(lung_center, lung_semi_axes) < 1)
    for organ_center, organ_semi_axes, organ_hu in _ORGANS:
        if abs(z - organ_center[2]) < organ_semi_axes[2]:
            image[evaluate_ellipsoid(organ_center, organ_semi_axes) < 1] = organ_hu
    return image


@cache
def _project_phantom() -> np.ndarray:
    attenuation = create_chest_phantom(96, 128).pixels + np.float32(1000)
    return attenuation.sum(1)[::-1]


def create_phantom_radiograph() -> np.ndarray:
    """Return a frontal projection of the chest phantom as an 8-bit radiograph."""
    projection = _project_phantom().repeat(4, 0).repeat(3, 1)
    return (255 * (projection / projection.max()).clip(0) ** 1.5).astype(np.uint8)
