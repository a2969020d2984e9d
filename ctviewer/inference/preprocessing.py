"""The one path from a slice to a network's input, for training, evaluation, the window and the commands."""

from dataclasses import dataclass

import cv2
import numpy as np

from ctviewer.analysis import dwt, glcm
from ctviewer.analysis.body import BodySegmentation, segment_body
from ctviewer.analysis.cardiothoracic import CardiothoracicDiameters
from ctviewer.analysis.lung_fields import estimate_chest_box, segment_lung_fields
from ctviewer.analysis.resampling import downscale_image, resize_image
from ctviewer.imaging.series import ImageType, Series
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.input_validation import NO_LUNGS, is_out_of_distribution
from ctviewer.inference.models.card import PreprocessingConfig
from ctviewer.inference.radiograph_anatomy import RadiographAnatomy, segment_radiograph

NORMALIZED_AIR = 30
NORMALIZED_TISSUE = 220
MAX_IMAGE_SIZE_PX = 1024
"""Larger images are downscaled before preprocessing."""
_MIN_INTENSITY_RANGE = 8
_CT_CROPS = ("lungs", "chest")


@dataclass(frozen=True, eq=False)
class PreprocessedSlice:
    """A network's input for one slice, and the geometry that maps its output back onto the slice."""

    channels: np.ndarray
    """uint8, (channels, image_size, image_size)."""
    box: BoundingBox
    """The region of the canonical slice that `channels` cover."""
    crop: np.ndarray
    """The normalized content of `box`, before resizing."""
    image_shape: tuple[int, ...]
    rejection_reason: str = ""
    """Why the network must not run: no lungs, a blank image, or a failed quality check."""
    lung_mask: np.ndarray | None = None
    """Nonzero in the lungs. It spans the canonical slice, at a lower resolution."""
    body_mask: np.ndarray | None = None
    """For CT, 1 where `crop` is inside the body."""
    anatomy: RadiographAnatomy | None = None
    is_out_of_distribution: bool = False

    @property
    def cardiothoracic_diameters(self) -> CardiothoracicDiameters | None:
        return self.anatomy.measure_diameters(self.image_shape) if self.anatomy else None

    @property
    def is_usable(self) -> bool:
        return not self.rejection_reason


def get_canonical_slice(series: Series, slice_index: int) -> np.ndarray:
    """Return the slice at `slice_index` as 8-bit values in canonical (radiological) orientation."""
    return np.ascontiguousarray(series.header.canonical_transform.apply(series.get_windowed_slice(slice_index)))


def requires_anatomy(config: PreprocessingConfig, image_type: ImageType | None) -> bool:
    """Return whether `preprocess_slice` uses a `RadiographAnatomy` for `config` and `image_type`."""
    return image_type == "xray" and config.crop not in _CT_CROPS


def preprocess_slice(
    image: np.ndarray,
    config: PreprocessingConfig,
    image_type: ImageType | None,
    anatomy: RadiographAnatomy | None = None,
) -> PreprocessedSlice:
    """Preprocess the canonical `image` for a model of `image_type`. A required `anatomy` is computed if None."""
    if config.crop in _CT_CROPS:
        return _preprocess_ct_slice(image, config)
    downscaled = downscale_image(image, MAX_IMAGE_SIZE_PX)
    anatomy = (anatomy or segment_radiograph(downscaled)) if image_type == "xray" else None
    content_box = anatomy.content_box if anatomy else BoundingBox.from_shape(downscaled.shape)
    box = content_box
    if anatomy and config.crop == "film-lungs" and anatomy.lungs.any():
        box = _compute_lung_box(anatomy.lungs, downscaled.shape, content_box)
    reference_box = content_box if config.normalization_region == "whole" else box
    low, high = _compute_quantiles(_compute_histogram(reference_box.crop_image(downscaled)), 0.01, 0.99)
    input_range = (0, 255) if config.normalization_region == "stored" else (low, high)
    crop = _rescale_intensity(box.crop_image(downscaled), input_range, (0, 255))
    rejection_reason = anatomy.rejection_reason if anatomy else ""
    if high - low <= _MIN_INTENSITY_RANGE:
        rejection_reason = "The image is blank."
    return PreprocessedSlice(
        _create_channels(crop, config),
        box.scale_coordinates(*np.divide(image.shape, downscaled.shape).tolist()),
        crop,
        image.shape,
        rejection_reason,
        lung_mask=anatomy.lungs if anatomy else None,
        anatomy=anatomy,
    )


def _preprocess_ct_slice(image: np.ndarray, config: PreprocessingConfig) -> PreprocessedSlice:
    downscaled = downscale_image(image, MAX_IMAGE_SIZE_PX)
    body = segment_body(downscaled)
    fields = segment_lung_fields(body)
    is_chest_crop = config.crop == "chest"
    box = estimate_chest_box(body, fields) if is_chest_crop else fields.box
    has_lungs = fields.is_aerated or (is_chest_crop and fields.has_air)
    body_mask = box.crop_image(body.mask)
    ambient_air = _estimate_ambient_air(downscaled, body) if is_chest_crop else None
    crop = _normalize_ct_intensity(box.crop_image(downscaled), body_mask, ambient_air, fields.is_aerated)
    lung_crop = BoundingBox(*np.subtract(fields.box, box[:2] * 2).clip(0).tolist()).crop_image(crop)
    return PreprocessedSlice(
        _create_channels(crop, config),
        box.scale_coordinates(*np.divide(image.shape, downscaled.shape).tolist()),
        crop,
        image.shape,
        "" if has_lungs else NO_LUNGS,
        lung_mask=fields.mask,
        body_mask=body_mask,
        is_out_of_distribution=has_lungs and is_out_of_distribution(lung_crop),
    )


def _compute_lung_box(lung_mask: np.ndarray, image_shape: tuple[int, ...], content_box: BoundingBox) -> BoundingBox:
    """Return the padded bounding box of `lung_mask`. The bottom gets most padding, as masks omit basal opacity."""
    left, top, width, height = cv2.boundingRect(lung_mask)
    padded = BoundingBox(top - 0.04 * height, left - 0.05 * width, top + 1.08 * height, left + 1.05 * width)
    scale = np.divide(image_shape, lung_mask.shape).tolist()
    edges = np.clip(padded.scale_coordinates(*scale), content_box[:2] * 2, content_box[2:] * 2)
    return BoundingBox(*edges.round().astype(int).tolist())


def _estimate_ambient_air(image: np.ndarray, body: BodySegmentation) -> int | None:
    """Return the median intensity in a ring around `body`, or None if too little of the ring is in `image`."""
    inner, outer = (cv2.dilate(body.coarse_mask, np.ones((size, size), np.uint8)) for size in (5, 15))
    histogram = _compute_histogram(resize_image(image, *inner.shape), outer - inner)
    return _compute_quantiles(histogram, 0.5)[0] if histogram.sum() > 0.02 * inner.size else None


def _normalize_ct_intensity(
    crop: np.ndarray, body_mask: np.ndarray, ambient_air: int | None, has_open_lungs: bool
) -> np.ndarray:
    """Map air to `NORMALIZED_AIR` and soft tissue to `NORMALIZED_TISSUE`, since `crop` may be in any window.

    The air level is `ambient_air`, unless the background was masked to black or white. Then it is the lowest
    intensity in `body_mask`, as in the airways, because disease shifts the intensity of the lungs.
    """
    histogram = _compute_histogram(crop, body_mask)
    air, bright = _compute_quantiles(histogram, 0.005, 0.85)
    if ambient_air is not None:
        is_consistent = abs(ambient_air - air) < 0.14 * (bright - air)
        if is_consistent or (ambient_air < air and not has_open_lungs):
            air = ambient_air
    histogram[: (air + bright) // 2] = 0
    (tissue,) = _compute_quantiles(histogram, 0.5)
    normalized = _rescale_intensity(crop, (air, tissue), (NORMALIZED_AIR, NORMALIZED_TISSUE))
    return np.where(body_mask, normalized, np.uint8(NORMALIZED_AIR))


def _compute_histogram(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    return cv2.calcHist([image], [0], mask, [256], [0, 256]).ravel()


def _compute_quantiles(histogram: np.ndarray, *fractions: float) -> list[int]:
    cumulative = np.cumsum(histogram, dtype=np.float64)
    return np.searchsorted(cumulative, np.multiply(fractions, cumulative[-1])).tolist()


def _rescale_intensity(image: np.ndarray, input_range: tuple[int, int], output_range: tuple[int, int]) -> np.ndarray:
    slope = (output_range[1] - output_range[0]) / max(input_range[1] - input_range[0], _MIN_INTENSITY_RANGE)
    lookup_table = np.clip((np.arange(256) - input_range[0]) * slope + output_range[0] + 0.5, 0, 255)
    return cv2.LUT(image, lookup_table.astype(np.uint8))


def _create_channels(crop: np.ndarray, config: PreprocessingConfig) -> np.ndarray:
    return np.stack([_create_channel(crop, name, config) for name in config.input_channels])


def _create_channel(crop: np.ndarray, name: str, config: PreprocessingConfig) -> np.ndarray:
    size_px = config.image_size
    if name == "glcm":
        matrix = glcm.render_matrices(resize_image(crop, size_px, size_px), config.glcm_levels)
        return cv2.resize(matrix, (size_px, size_px), interpolation=cv2.INTER_NEAREST_EXACT)
    if name == "dwt":
        band = dwt.compute_subband_map(resize_image(crop, 2 * size_px, 2 * size_px), config.wavelet, "approximation")
        return np.clip(band.values / 2 + 0.5, 0, 255).astype(np.uint8)
    return resize_image(crop, size_px, size_px)
