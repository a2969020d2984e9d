"""Tests the decoding of the radiograph U-Net's outputs, on constructed logits."""

import numpy as np
import pytest

from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.models.repository import get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import RadiographSegmentationConfig
from ctviewer.inference.radiograph_anatomy import MASK_SIZE_PX, decode_anatomy

IMAGE_SHAPE = (MASK_SIZE_PX, MASK_SIZE_PX)


@pytest.fixture
def logits():
    """The logits of lungs that span columns 40 to 220, and of a heart that spans columns 100 to 190."""
    values = np.full((2, *IMAGE_SHAPE), -8, np.float32)
    values[0, 40:200, 40:100] = 8
    values[0, 40:200, 190:220] = 8
    values[1, 120:200, 100:190] = 8
    return values


def decode_logits(logits):
    config = get_radiograph_segmentation_model().card.get_task(RadiographSegmentationConfig)
    outputs = {"outlines": logits, "defects": np.full(len(config.quality_checks), -8)}
    return decode_anatomy(config, outputs, BoundingBox.from_shape(IMAGE_SHAPE), IMAGE_SHAPE)


def test_thoracic_diameter_includes_low_confidence_costophrenic_angle(logits):
    logits[0, 196:200, 220:224] = -1
    assert decode_logits(logits).measure_diameters(IMAGE_SHAPE).ratio == pytest.approx(90 / 184)


def test_lung_mask_excludes_low_confidence_costophrenic_angle(logits):
    logits[0, 196:200, 220:224] = -1
    assert not decode_logits(logits).lungs[:, 220:].any()


def test_thoracic_diameter_extension_is_bounded(logits):
    logits[0, 196:200, 220:] = -1
    assert decode_logits(logits).measure_diameters(IMAGE_SHAPE).ratio == pytest.approx(90 / 185)


def test_thoracic_diameter_excludes_detached_component(logits):
    logits[0, 196:200, 240:250] = 8
    assert decode_logits(logits).measure_diameters(IMAGE_SHAPE).ratio == pytest.approx(90 / 180)


def test_diameters_require_both_lungs(logits):
    logits[0, :, 190:220] = -1
    assert decode_logits(logits).measure_diameters(IMAGE_SHAPE) is None
