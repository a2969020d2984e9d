"""Augmentation for the radiograph U-Net: random framing, truncation, rotation and inversion."""

import cv2
import numpy as np

from ctviewer.inference.models.repository import get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import RadiographSegmentationConfig
from ctviewer.inference.radiograph_anatomy import normalize_radiograph

UNET_CARD = get_radiograph_segmentation_model().card
UNET_TASK = UNET_CARD.get_task(RadiographSegmentationConfig)
_IMAGE_SIZE = UNET_CARD.preprocessing.image_size
_DEFECT_NAMES = [check.name for check in UNET_TASK.quality_checks]
_TRUNCATION_PROBABILITY = 0.3


def _sample_crop_edges(lungs: np.ndarray, rng: np.random.Generator, defects: np.ndarray) -> np.ndarray:
    """Return the top, left, bottom and right of a random crop, as fractions of the image size.

    If the crop truncates `lungs`, the corresponding element of `defects` is set to 1.
    """
    left, top, width, height = np.divide(cv2.boundingRect(lungs), len(lungs))
    bottom = top + height
    right = left + width
    # An untruncated crop is interpolated between a loose box and the lungs' bounding box.
    tight_edges = np.clip([top, left, bottom + 0.09 * height, right], 0, 1)
    loose_edges = np.array([0.0, 0, 1, 1]) + np.array([-1, -1, 1, 1]) * rng.random(4) * rng.choice([0, 0, 0, 0.1, 0.4])
    edges = loose_edges + (tight_edges - loose_edges) * rng.random(4) * rng.choice([0, 0.5, 1])
    if rng.random() < _TRUNCATION_PROBABILITY:
        variate = rng.random()
        if variate < 0.5:
            edges[2] = min(top + height * rng.uniform(0.45, 1.03), rng.uniform(0.55, 0.72))
            defect_name = "bases"
            edges[2] = max(edges[2], top + 0.3 * height)
        elif variate < 0.85:
            edges[0] = top + height * rng.uniform(0.22, 1.05)
            defect_name = "apices"
            edges[2] = max(loose_edges[2], edges[0] + 0.2)
        else:
            truncated_width = width * rng.uniform(0.2, 0.6)
            defect_name = "side"
            edges[[1, 3]] = (
                (left + truncated_width, edges[3]) if rng.random() < 0.5 else (edges[1], right - truncated_width)
            )
        defects[_DEFECT_NAMES.index(defect_name)] = 1
    return edges


def _warp_heart_width(image: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rescale the central lower chest horizontally, because most of the annotated hearts are enlarged."""
    left, top, width, height = cv2.boundingRect(masks[..., 0].copy())
    map_y, map_x = np.indices(image.shape, np.float32)
    x = (map_x - left) / width - 0.5
    y = (map_y - top) / height
    map_x += rng.uniform(-0.1, 0.55) * width * x * np.exp(-((x / 0.3) ** 2) - ((y - 0.8) / 0.45) ** 2)
    return cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR), cv2.remap(masks, map_x, map_y, cv2.INTER_LINEAR)


def augment_framing(image: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the U-Net input, its lung and heart masks and its defect labels, for a square `image` and `masks`."""
    size_px = len(image)
    defects = np.zeros(len(_DEFECT_NAMES), np.float32)
    has_lungs = bool(masks[..., 0].any())
    if masks[..., 1].any() and rng.random() < 0.5:
        image, masks = _warp_heart_width(image, masks, rng)
    jittered_edges = rng.uniform(-0.12, 0.12, 4) + np.array([0, 0, 1, 1])
    edges = size_px * (_sample_crop_edges(masks[..., 0].copy(), rng, defects) if has_lungs else jittered_edges)
    if defects.any() and rng.random() < 0.25:  # Collimated, or padded to a square.
        collimation_mask = np.zeros_like(image)
        top, left, bottom, right = np.clip(edges, 0, size_px).astype(int)
        collimation_mask[top:bottom, left:right] = 1
        image = image * collimation_mask
        masks = masks * collimation_mask[..., None]
        center = (edges[:2] + edges[2:]) / 2 if rng.random() < 0.5 else np.full(2, size_px / 2)
        edges = np.concatenate([center - size_px / 2, center + size_px / 2])
    top, left, bottom, right = edges
    rotation = np.vstack([cv2.getRotationMatrix2D((size_px / 2, size_px / 2), rng.normal(0, 4), 1), [0, 0, 1]])
    output_to_input = (rotation @ [[(right - left) / size_px, 0, left], [0, (bottom - top) / size_px, top], [0, 0, 1]])[
        :2
    ]
    image, masks = (
        cv2.warpAffine(array, output_to_input, (size_px, size_px), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        for array in (image, masks)
    )
    image = normalize_radiograph(image, _IMAGE_SIZE)
    masks = cv2.resize(masks, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.15:
        image = image[:, ::-1]
        masks = masks[:, ::-1]
    if has_lungs and rng.random() < 0.05:
        image = 255 - image
        defects[_DEFECT_NAMES.index("negative")] = 1
    elif has_lungs and not defects.any() and rng.random() < 0.05:
        quarter_turn_count = rng.integers(1, 4)
        defects[_DEFECT_NAMES.index("turned")] = 1
        image = np.rot90(image, quarter_turn_count)
        masks = np.rot90(masks, quarter_turn_count)
    defects[_DEFECT_NAMES.index("other")] = not has_lungs
    return image, masks.transpose(2, 0, 1), defects
