import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ctviewer.analysis.label_volumes import get_label_volume
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.segmentation import Segment, Segmentation, SegmentDescription

SHAPE = (4, 5, 6)
RED = (255, 0, 0)


@given(arrays(np.uint8, SHAPE, elements=st.integers(0, 3)))
def test_segments_overlap_by_sharing_label_values(labels):
    descriptions = (SegmentDescription("a", "A", RED, (1, 3)), SegmentDescription("b", "B", RED, (2, 3)))
    first, second = (
        segment.compute_mask().to_full_mask(SHAPE) for segment in Segmentation(labels, descriptions).segments
    )
    assert np.array_equal(first + 2 * second, labels)


@given(arrays(bool, SHAPE))
def test_segment_slices_reproduce_cropped_mask(mask):
    segment = Segment.from_mask("A", RED, CroppedMask.from_mask(mask))
    restored = np.zeros(SHAPE, bool)
    for slice_index in range(SHAPE[0]):
        if plane := segment.get_slice(slice_index, SHAPE[1:]):
            plane.box.crop_image(restored[slice_index])[:] = plane.values
    assert np.array_equal(restored, mask)


def test_segment_from_mask_shares_memory():
    region = CroppedMask((1, 2, 3), np.ones((2, 2, 2), bool))
    assert np.shares_memory(Segment.from_mask("A", RED, region).segmentation.labels, region.mask)


def test_label_volume_upsamples_labels_that_span_image(phantom):
    labels = np.zeros((len(phantom), 4, 4), np.uint8)
    labels[3, :, :2] = 2
    expected = np.zeros(phantom.pixels.shape, np.uint8)
    expected[3, :, :96] = 2
    assert np.array_equal(get_label_volume(Segmentation(labels, (), spans_image=True), phantom), expected)
