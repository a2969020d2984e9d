import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.localization import ChestGeometry, circle_finding, locate_finding, outline_finding
from ctviewer.inference.results.marks import FindingMark, rasterize_marks

IMAGE_SHAPE = (300, 200)
IMAGE_BOX = BoundingBox.from_shape(IMAGE_SHAPE)
LUNG_MASK = np.zeros((100, 100), np.uint8)
LUNG_MASK[20:80, 10:45] = RIGHT
LUNG_MASK[20:80, 55:90] = LEFT
CHEST = ChestGeometry.from_lung_mask(LUNG_MASK, IMAGE_SHAPE)


def create_cell_map(*regions, size=10):
    """Return a map of `size` cells a side, with each region's logit in its (top, left, bottom, right) tenths."""
    cells = np.full((size, size), -6, np.float32)
    for box, logit in regions:
        top, left, bottom, right = np.multiply(box, size // 10)
        cells[top:bottom, left:right] = logit
    return SpatialMap(cells, IMAGE_BOX)


@pytest.mark.parametrize(
    ("boxes", "expected_location"),
    [
        ([(7, 2, 8, 3)], ("right", "lower")),
        ([(2, 7, 3, 8)], ("left", "upper")),
        ([(4, 2, 5, 3), (4, 7, 5, 8)], ("both", "middle")),
    ],
)
def test_locate_finding_maps_image_left_to_patient_right(boxes, expected_location):
    assert locate_finding(create_cell_map(*((box, 3) for box in boxes)), CHEST, 0) == expected_location


@pytest.mark.parametrize(("present_logit", "expected_laterality"), [(0, "both"), (2, "right")])
def test_locate_finding_includes_weaker_side_above_threshold(present_logit, expected_laterality):
    cells = create_cell_map(((6, 1, 8, 3), 4), ((6, 7, 8, 9), 1))
    assert locate_finding(cells, CHEST, present_logit)[0] == expected_laterality


@pytest.mark.parametrize("size", [10, 40, 110])
@pytest.mark.parametrize("logit", [-2, 5])
def test_outline_follows_region_at_any_resolution_or_height(size, logit):
    marks = outline_finding(create_cell_map(((1, 1, 5, 4), logit), size=size), IMAGE_BOX, CHEST, 0)
    segmentation = rasterize_marks(marks, (1, *IMAGE_SHAPE))
    assert segmentation.origin == pytest.approx((0, 30, 20), abs=2)
    assert segmentation.labels.sum() == pytest.approx(120 * 60, rel=0.12)


@pytest.mark.parametrize(("left_logit", "expected_lateralities"), [(-0.2, ["right"]), (0.3, ["right", "left"])])
def test_outline_includes_other_side_only_if_present_by_itself(left_logit, expected_lateralities):
    cells = create_cell_map(((1, 1, 3, 3), 0.5), ((1, 7, 3, 9), left_logit))
    assert [mark.laterality for mark in outline_finding(cells, IMAGE_BOX, CHEST, -1)] == expected_lateralities


def test_circles_mark_each_distinct_peak_most_probable_first():
    cells = create_cell_map(((2, 2, 3, 3), 1), ((7, 7, 8, 8), 3), ((5, 2, 6, 3), -3), size=20)
    marks = circle_finding(cells, IMAGE_BOX, CHEST, 0)
    assert [(mark.laterality, mark.zone) for mark in marks] == [("left", "lower"), ("right", "upper")]
    assert [mark.points[0] for mark in marks] == [pytest.approx((150, 225), abs=2), pytest.approx((50, 75), abs=2)]


def test_circle_encloses_two_peaks_of_one_mass():
    cells = create_cell_map(((2, 2, 7, 3), 1), ((2, 2, 3, 3), 4), ((6, 2, 7, 3), 3))
    (mark,) = circle_finding(cells, IMAGE_BOX, CHEST, 0)
    assert 75 < mark.radius_px < 100


@given(st.integers(0, 1000), st.integers(3, 40), st.floats(-30, 30), st.sampled_from([0, 0.1, 8]))
def test_outline_exists_inside_the_box_for_any_map(seed, size, mean, deviation):
    cells = np.random.default_rng(seed).normal(mean, deviation, (size, size)).astype(np.float32)
    marks = outline_finding(SpatialMap(cells, IMAGE_BOX), IMAGE_BOX, CHEST, 0)
    points = np.concatenate([mark.points for mark in marks])
    assert (points >= 0).all()
    assert (points <= IMAGE_SHAPE[::-1]).all()


@given(st.builds(OrientationTransform, st.booleans(), st.booleans(), st.booleans()))
def test_mark_inverse_transform_matches_that_of_the_image(transform):
    canonical = np.zeros(IMAGE_SHAPE, np.uint8)
    canonical[40, 10] = 1
    column, row, _, _ = cv2.boundingRect(np.ascontiguousarray(transform.apply_inverse(canonical)))
    mark = FindingMark(((10.5, 40.5),), "right", "upper", 5).apply_inverse(transform, IMAGE_SHAPE)
    assert mark.points == ((column + 0.5, row + 0.5),)
