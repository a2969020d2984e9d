import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ctviewer.analysis.stored_masks import StoredMask, project_mask, restore_mask, serialize_mask
from ctviewer.imaging.coordinates import to_patient_coordinates, to_voxel_coordinates
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.orientation import DirectionCosines
from ctviewer.imaging.series import SeriesHeader
from ctviewer.records.database import decode_json, encode_json

SEEDS = range(40)
AXIAL = np.eye(3)
CORONAL = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
SAGITTAL = np.array([[0.0, 1, 0], [0, 0, -1], [-1, 0, 0]])


def create_header(random, axes, step_mm, size_mm, center_mm=(0, 0, 0), tilt=0):
    """Return a cube of `size_mm` at `center_mm`, with random pixel spacing. `axes` are its x, y and z directions."""
    pixel_mm = tuple(random.uniform(0.5, 1.5, 2).tolist())
    spacing_mm = np.array([step_mm, *pixel_mm])
    shape = tuple(np.ceil(size_mm / spacing_mm).astype(int).tolist())
    origin_mm = center_mm - ((np.array(shape) - 1) / 2 * spacing_mm) @ axes[::-1]
    positions_mm = origin_mm + np.outer(np.arange(shape[0]) * step_mm, axes[2] + tilt * axes[1])
    directions = DirectionCosines(axes[0], axes[1])
    geometry = Geometry(directions, positions_mm)
    return SeriesHeader("", "CT", shape, ("",) * shape[0], geometry=geometry, directions=directions, pixel_mm=pixel_mm)


def create_random_axes(random):
    return Rotation.random(rng=random).as_matrix()


def create_random_mask(random, header):
    """Return a sparse or dense mask of 1 to 6 voxels on each axis, anywhere in `header`."""
    shape = np.minimum(random.integers(1, 7, 3), header.shape)
    mask = random.random(shape) < random.uniform(0.05, 1)
    mask.flat[random.integers(mask.size)] = True
    return CroppedMask.from_mask(mask, tuple(random.integers(0, header.shape - shape + 1)))


def assert_masks_equal(actual, expected):
    assert actual.origin == expected.origin
    assert np.array_equal(actual.mask, expected.mask)


@pytest.fixture(params=["thicker", "thinner", "coronal", "sagittal", "oblique"])
def projection_cases(request):
    """For each of `SEEDS`: a mask, its axial series, and a larger series of the same frame of reference."""
    cases = []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        source_step_mm = random.uniform(0.6, 3)
        source = create_header(random, AXIAL, source_step_mm, 24)
        axes, step_mm = {
            "thicker": (AXIAL, source_step_mm * random.uniform(1, 4)),
            "thinner": (AXIAL, source_step_mm * random.uniform(0.25, 1)),
            "coronal": (CORONAL, random.uniform(0.6, 5)),
            "sagittal": (SAGITTAL, random.uniform(0.6, 5)),
            "oblique": (create_random_axes(random), random.uniform(0.6, 5)),
        }[request.param]
        target = create_header(random, axes, step_mm, 70, random.uniform(-3, 3, 3))
        cases.append((create_random_mask(random, source), source, target))
    return cases


@pytest.mark.parametrize("tilt", [0, 0.3])
@pytest.mark.parametrize("is_oblique", [False, True])
def test_restore_mask_inverts_serialize_mask(is_oblique, tilt):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        axes = create_random_axes(random) if is_oblique else AXIAL
        header = create_header(random, axes, random.uniform(0.5, 5), 30, random.uniform(-500, 500, 3), tilt)
        if seed % 2:  # Missing slices make the spacing uneven.
            header = header.drop_slices(random.choice(header.shape[0], 3, replace=False).tolist())
        region = create_random_mask(random, header)
        stored = decode_json(encode_json(serialize_mask(region, header)), StoredMask)
        assert_masks_equal(restore_mask(stored, header), region)


def test_restore_mask_inverts_serialize_mask_without_geometry():
    header = SeriesHeader("", "OT", (8, 20, 30), ("",) * 8)
    for seed in SEEDS:
        region = create_random_mask(np.random.default_rng(seed), header)
        assert_masks_equal(restore_mask(serialize_mask(region, header), header), region)


def test_project_mask_is_not_empty_inside_the_series(projection_cases):
    empty_seeds = [
        seed
        for seed, (region, source, target) in zip(SEEDS, projection_cases, strict=True)
        if project_mask(serialize_mask(region, source), target) is None
    ]
    assert not empty_seeds


def test_project_mask_stays_within_one_voxel_of_the_bounding_box(projection_cases):
    unit_cube = np.indices((2, 2, 2)).reshape(3, -1).T
    for region, source, target in projection_cases:
        projected = project_mask(serialize_mask(region, source), target)
        spacing_mm = np.array(source.spacing_mm)[::-1]
        first_corner_mm = to_patient_coordinates(source, np.array(region.origin, float)) - spacing_mm / 2
        corners = to_voxel_coordinates(target, first_corner_mm + unit_cube * region.mask.shape[::-1] * spacing_mm)
        voxels = np.argwhere(projected.mask) + projected.origin
        assert (voxels >= corners.min(0) - 1).all()
        assert (voxels <= corners.max(0) + 1).all()


def test_project_mask_onto_its_own_series_is_the_identity():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        header = create_header(random, create_random_axes(random), random.uniform(0.5, 5), 30)
        region = create_random_mask(random, header)
        assert_masks_equal(project_mask(serialize_mask(region, header), header), region)


@pytest.mark.parametrize("center_mm", [(60, 0, 0), (0, 0, 60), (0, 0, -60)])
def test_project_mask_returns_none_outside_the_series(center_mm):
    random = np.random.default_rng(0)
    source = create_header(random, AXIAL, 2, 24)
    stored = serialize_mask(create_random_mask(random, source), source)
    assert project_mask(stored, create_header(random, AXIAL, 3, 24, center_mm)) is None
