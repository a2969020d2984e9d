"""The input and output transforms of the U-Net that segments a frontal radiograph and checks its quality."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ctviewer.analysis.cardiothoracic import CardiothoracicDiameters, measure_cardiothoracic_diameters
from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.analysis.resampling import resize_image
from ctviewer.imaging.border_detection import find_content_box
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.models.repository import get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import RadiographSegmentationConfig
from ctviewer.networks.registry import IMAGE_INPUT

if TYPE_CHECKING:
    from ctviewer.inference.backends.backend import Backend

RADIOGRAPH_ANATOMY = "radiograph-anatomy"
"""The name under which a task provides a `RadiographAnatomy` for each slice."""
OUTPUT_NAMES = ("outlines", "defects")
MASK_SIZE_PX = 256
_MIN_COMPONENT_FRACTION = 0.008
_MIN_LUNG_FRACTION = 0.05
_EXTENDED_LUNG_LOGIT = -2.0
"""The lower threshold for `RadiographAnatomy.extended_lungs`. Selected on the training and validation splits."""
_MAX_EXTENSION_PX = 5
"""Keeps `RadiographAnatomy.extended_lungs` from following a skin fold out of the thorax."""
_LOAD_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class RadiographAnatomy:
    """Square masks of `MASK_SIZE_PX` that span a whole radiograph in canonical orientation."""

    lungs: np.ndarray
    """RIGHT, LEFT or 0. All 0 unless both lungs were found."""
    extended_lungs: np.ndarray
    """1 in `lungs` and in the adjoining pixels of lower confidence, which include the narrow costophrenic angles."""
    heart: np.ndarray
    rejection_reason: str
    """The quality check that failed, if any did."""
    content_box: BoundingBox
    """The region of the image inside any blank margin."""

    def measure_diameters(self, image_shape: tuple[int, ...]) -> CardiothoracicDiameters | None:
        """Return the cardiac and thoracic diameters, in pixels of a radiograph of `image_shape`."""
        return measure_cardiothoracic_diameters(self.extended_lungs, self.heart, image_shape)


def normalize_radiograph(image: np.ndarray, size_px: int) -> np.ndarray:
    """Return `image` resized to `size_px` square, and rescaled between its 1st and 99th percentiles."""
    values = resize_image(image, size_px, size_px).astype(np.float32)
    low, high = np.percentile(values, [1, 99])
    return np.clip((values - low) * (255 / max(high - low, 8)) + 0.5, 0, 255).astype(np.uint8)


def _find_largest_components(logits: np.ndarray, max_count: int) -> list[np.ndarray]:
    """Return the masks of up to `max_count` largest connected components of `logits` > 0, from left to right."""
    mask = (resize_image(logits, MASK_SIZE_PX, MASK_SIZE_PX) > 0).view(np.uint8)
    _, components, statistics, centroids = cv2.connectedComponentsWithStats(mask)
    fractions = statistics[1:, cv2.CC_STAT_AREA] / mask.size
    largest = np.argsort(-fractions)[:max_count]
    labels = [int(index) + 1 for index in largest if fractions[index] > _MIN_COMPONENT_FRACTION]
    return [components == label for label in sorted(labels, key=lambda label: centroids[label, 0])]


def _extend_lungs(lungs: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the mask of `logits` > `_EXTENDED_LUNG_LOGIT` within `_MAX_EXTENSION_PX` of `lungs`."""
    kernel = np.ones((2 * _MAX_EXTENSION_PX + 1,) * 2, np.uint8)
    is_near_lungs = cv2.dilate(lungs, kernel) > 0
    exceeds_threshold = resize_image(logits, MASK_SIZE_PX, MASK_SIZE_PX) > _EXTENDED_LUNG_LOGIT
    return (is_near_lungs & exceeds_threshold).view(np.uint8)


def _get_failed_check(config: RadiographSegmentationConfig, logits: np.ndarray, has_lungs: bool) -> str:
    """Return the reason of the check that exceeds its threshold most. The first check is that for missing lungs."""
    excesses = [logit - check.threshold_logit for check, logit in zip(config.quality_checks, logits, strict=True)]
    if max(excesses) > 0:
        return config.quality_checks[int(np.argmax(excesses))].reason
    return "" if has_lungs else config.quality_checks[0].reason


def decode_anatomy(
    config: RadiographSegmentationConfig,
    outputs: Mapping[str, np.ndarray],
    content_box: BoundingBox,
    shape: tuple[int, ...],
) -> RadiographAnatomy:
    """Convert the U-Net's `outputs` for `content_box` of an image of `shape` to masks that span the image."""
    lung_logits, heart_logits = outputs["outlines"]
    lungs, heart = np.zeros((2, MASK_SIZE_PX, MASK_SIZE_PX), np.uint8)
    lung_masks = _find_largest_components(lung_logits, 2)
    if len(lung_masks) == 2 and sum(mask.mean() for mask in lung_masks) > _MIN_LUNG_FRACTION:
        # The patient's right is on the left of the image.
        lungs[lung_masks[0]] = RIGHT
        lungs[lung_masks[1]] = LEFT
        for mask in _find_largest_components(heart_logits, 1):
            heart[mask] = 1
    full_masks = np.zeros((3, MASK_SIZE_PX, MASK_SIZE_PX), np.uint8)
    for mask, full_mask in zip((lungs, _extend_lungs(lungs, lung_logits), heart), full_masks, strict=True):
        region = content_box.scale_coordinates(*np.divide(MASK_SIZE_PX, shape)).crop_image(full_mask)
        region[:] = cv2.resize(mask, region.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    rejection_reason = _get_failed_check(config, outputs["defects"], bool(lungs.any()))
    return RadiographAnatomy(full_masks[0], full_masks[1], full_masks[2], rejection_reason, content_box)


@cache
def _load_default_backend() -> Backend:
    from ctviewer.inference.backends.selection import open_backend

    return open_backend(get_radiograph_segmentation_model(), cpu_only=True)


def segment_radiograph(image: np.ndarray) -> RadiographAnatomy:
    """Run the bundled U-Net on the 8-bit `image` in this process, for callers that have no pipeline."""
    card = get_radiograph_segmentation_model().card
    with _LOAD_LOCK:
        backend = _load_default_backend()
    content_box = find_content_box(image)
    network_input = normalize_radiograph(content_box.crop_image(image), card.preprocessing.image_size)
    batch = backend.run({IMAGE_INPUT: network_input[None, None]}, OUTPUT_NAMES)
    outputs = {name: values[0] for name, values in batch.items()}
    return decode_anatomy(card.get_task(RadiographSegmentationConfig), outputs, content_box, image.shape)
