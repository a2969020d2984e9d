"""Decides whether a model may run on a series, and which slices it may use."""

import json
from collections.abc import Sequence
from functools import cache

import numpy as np

from ctviewer.analysis.resampling import resize_image
from ctviewer.imaging.body_parts import HEAD_KEYWORDS, is_non_chest_body_part
from ctviewer.imaging.series import IMAGE_TYPE_NAMES, LATERAL_VIEWS, MANUFACTURER, ImageType, SeriesHeader
from ctviewer.inference.models.card import ModelCard
from ctviewer.readers.modality import compute_modality_features
from ctviewer.storage import RESOURCES_DIRECTORY

NO_LUNGS = "No open lungs were found."
CHEST_CT_STATISTICS_PATH = RESOURCES_DIRECTORY / "chest-ct.json"
_MAX_MAHALANOBIS_DISTANCE = 13.0
"""Over 99% of the public slices lie below this distance, and all tested photographs above it."""
_MIN_LUNG_LENGTH_MM = 40
_MAX_LUNG_GAP_MM = 15
_MAX_HEAD_SCAN_LENGTH_MM = 260


def get_rejection_reason(header: SeriesHeader, image_type: ImageType | None, card: ModelCard | None) -> str | None:
    """Return why `header` excludes the model of `card`, or None. `image_type` may override the header's."""
    if card is None or (image_type is None and card.image_type):
        return "This is neither a CT nor an X-ray."
    if card.image_type and image_type and image_type != card.image_type:
        return (
            f"This model reads {IMAGE_TYPE_NAMES[card.image_type]}, and this image is {IMAGE_TYPE_NAMES[image_type]}."
        )
    details = header.metadata
    if details.scanner.startswith(MANUFACTURER):
        return "This is a result of ctviewer, not a scan."
    if header.has_color_overlay:
        return "Colours have been painted over this image, which a model would take for anatomy."
    if header.incomplete:
        return "Only part of this series was retrieved."
    if header.is_localizer:
        return "This is a scout view."
    if card.image_type == "xray" and (details.view_position in LATERAL_VIEWS or header.plane == "sagittal"):
        return "This is a lateral radiograph."
    if card.image_type == "xray" and is_non_chest_body_part(details.body_part):
        return f"This is not a chest radiograph: it is filed as {details.body_part}."
    if details.for_processing:
        return "This radiograph holds the detector's raw values (FOR PROCESSING); open the one for presentation."
    return _get_ct_rejection_reason(header) if card.image_type == "ct" else None


def _get_ct_rejection_reason(header: SeriesHeader) -> str | None:
    if header.plane not in ("axial", None):
        return f"This model reads axial slices, and these are {header.plane}."
    if not header.geometry:
        return None
    # A whole-body scan may also be labeled with its first region.
    if header.metadata.body_part in HEAD_KEYWORDS and header.geometry.offsets_mm[-1] < _MAX_HEAD_SCAN_LENGTH_MM:
        return "This is a head scan."
    if not (header.hounsfield or header.inferred_image_type):
        return "The values of this series are not HU."
    return None


def select_lung_slices(header: SeriesHeader, is_usable: Sequence[bool]) -> list[int]:
    """Return the indices at which `is_usable` is True. In a volume, only the longest run, which excludes bowel gas."""
    indices = np.flatnonzero(is_usable)
    if header.geometry is None or not len(indices):
        return indices.tolist()
    offsets_mm = header.geometry.offsets_mm
    is_gap = (np.diff(indices) > 1) & (np.diff(offsets_mm[indices]) > _MAX_LUNG_GAP_MM)
    run = max(np.split(indices, np.flatnonzero(is_gap) + 1), key=len)
    # A short run in a much longer scan is the sinuses or a loop of bowel.
    if np.ptp(offsets_mm[run]) < _MIN_LUNG_LENGTH_MM < offsets_mm[-1] / 2 and len(run) < len(offsets_mm) / 4:
        return []
    return run.tolist()


def compute_chest_features(crop: np.ndarray) -> np.ndarray:
    """Return the feature vector of `crop` that `is_out_of_distribution` tests."""
    return compute_modality_features(resize_image(crop, 96, 96))


@cache
def _load_chest_ct_statistics() -> tuple[np.ndarray, np.ndarray]:
    statistics = json.loads(CHEST_CT_STATISTICS_PATH.read_bytes())
    return np.array(statistics["mean"]), np.array(statistics["whitening"])


def is_out_of_distribution(crop: np.ndarray) -> bool:
    """Return whether the normalized lung `crop` is unlike chest CT, by the Mahalanobis distance of its features.

    `tools/train_modality_classifier.py` fits the mean and covariance.
    """
    mean, whitening = _load_chest_ct_statistics()
    return bool(np.linalg.norm((compute_chest_features(crop) - mean) @ whitening) > _MAX_MAHALANOBIS_DISTANCE)
