"""Classification of an image as a CT slice or a radiograph, for files that specify no modality.

A CT slice has a few uniform tissues with sharp edges, whereas a radiograph varies smoothly. A logistic regression
uses an intensity histogram, a gradient histogram and a 6 x 6 thumbnail. `tools/train_modality_classifier.py` fits it.
"""

import json
from functools import cache

import cv2
import numpy as np

from ctviewer.imaging.border_detection import find_content_box
from ctviewer.imaging.series import ImageType
from ctviewer.storage import RESOURCES_DIRECTORY

COEFFICIENTS_PATH = RESOURCES_DIRECTORY / "modality.json"
_GRADIENT_BINS = (0, 0.004, 0.008, 0.016, 0.03, 0.06, 0.12, 0.25, 0.5, np.inf)


def compute_modality_features(image: np.ndarray) -> np.ndarray:
    """Return the classifier's feature vector for `image`."""
    stride = max(min(image.shape) // 384, 1)
    thumbnail = cv2.resize(image[::stride, ::stride].astype(np.float32), (96, 96), interpolation=cv2.INTER_AREA)
    low, high = np.percentile(thumbnail, [1, 99])
    thumbnail = np.clip((thumbnail - low) / max(high - low, 1e-6), 0, 1).astype(np.float32)
    gradient = np.hypot(*np.gradient(thumbnail))
    counts = np.concatenate([np.histogram(thumbnail, 12, (0, 1))[0], np.histogram(gradient, _GRADIENT_BINS)[0]])
    coarse_image = cv2.resize(thumbnail, (6, 6), interpolation=cv2.INTER_AREA).ravel()
    return np.concatenate([np.sqrt(counts / thumbnail.size), 0.25 * coarse_image])


@cache
def _load_coefficients() -> tuple[np.ndarray, float]:
    coefficients = json.loads(COEFFICIENTS_PATH.read_bytes())
    return np.array(coefficients["weights"]), coefficients["bias"]


def infer_image_type(image: np.ndarray) -> ImageType | None:
    """Return "ct" or "xray" for `image`, or None if it is constant."""
    if image.min() == image.max():
        return None
    weights, bias = _load_coefficients()
    features = compute_modality_features(find_content_box(image).crop_image(image))
    return "ct" if features @ weights + bias > 0 else "xray"


def is_hu_distribution(values: np.ndarray) -> bool:
    """Return whether `values`, of unspecified unit, include both air near -1000 and tissue."""
    return bool(((values > -1100) & (values < -700)).mean() > 0.02 and values.max() > -200)


def is_shifted_hu_distribution(values: np.ndarray) -> bool:
    """Return whether `values` resemble HU + 1024: air near 0, and most tissue in the range of fat and soft tissue."""
    tissue_values = values[values > 500]
    soft_tissue_count = ((tissue_values > 860) & (tissue_values < 1150)).sum()
    air_fraction = (np.abs(values - 100.0) < 250).mean()
    return bool(air_fraction > 0.02 and soft_tissue_count > max(0.6 * tissue_values.size, 0.03 * values.size))
