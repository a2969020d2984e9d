import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.analysis.resampling import resample_map
from ctviewer.imaging.orientation import DirectionCosines, OrientationTransform
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

IMAGE = np.random.default_rng(0).integers(0, 256, (13, 18), np.uint8)
TRANSFORMS = st.builds(OrientationTransform, st.booleans(), st.booleans(), st.booleans())
CANONICAL_COSINES = st.sampled_from([((1, 0, 0), (0, 1, 0)), ((1, 0, 0), (0, 0, -1)), ((0, 1, 0), (0, 0, -1))])


@given(TRANSFORMS)
def test_transform_inverse_restores_the_image(transform):
    assert np.array_equal(transform.apply_inverse(transform.apply(IMAGE)), IMAGE)


@given(TRANSFORMS, TRANSFORMS)
def test_transform_composition_equals_sequential_application(first, second):
    assert np.array_equal(first.compose_with(second).apply(IMAGE), second.apply(first.apply(IMAGE)))


@given(TRANSFORMS, CANONICAL_COSINES)
def test_canonical_transform_inverts_any_stored_orientation(transform, canonical_cosines):
    stored_directions = DirectionCosines(*np.array(canonical_cosines, float)).apply_transform(transform)
    assert np.array_equal(
        stored_directions.apply_transform(stored_directions.get_canonical_transform()), canonical_cosines
    )
    assert np.array_equal(stored_directions.get_canonical_transform().apply(transform.apply(IMAGE)), IMAGE)


@given(TRANSFORMS)
def test_spatial_map_inverse_restores_the_stored_orientation(transform):
    transformed = transform.apply(IMAGE)
    box = BoundingBox(1, 2, 6, 11)
    expected = np.zeros_like(transformed)
    box.crop_image(expected)[:] = box.crop_image(transformed)
    restored_map = SpatialMap(box.crop_image(transformed), box).apply_inverse(transform, transformed.shape)
    assert np.array_equal(resample_map(restored_map, IMAGE.shape), transform.apply_inverse(expected))
