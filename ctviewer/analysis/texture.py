"""The body mask and the texture maps of one slice, for both the viewer and the `export` command."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ctviewer.analysis import dwt, glcm
from ctviewer.analysis.body import BodySegmentation, segment_body
from ctviewer.analysis.resampling import downscale_image, resize_image
from ctviewer.analysis.texture_options import GlcmFeatureName, GlcmLevelCount, Subband, Wavelet
from ctviewer.imaging.series import ImageType, Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

_MAX_SIZE_PX = 1024
"""Larger radiographs are downscaled, so that the 7-pixel GLCM window matches the scale of lung markings."""


@dataclass(frozen=True)
class TextureSettings:
    """The parameters of the GLCM and DWT maps. The field names are stored keys."""

    feature: GlcmFeatureName = "contrast"
    levels: GlcmLevelCount = 8
    wavelet: Wavelet = "haar"
    band: Subband = "approximation"


class SliceMaps:
    """Computes the maps of one slice, and returns them in its stored orientation.

    They are computed in canonical orientation, so that a prone or mirrored series gives the same values.
    """

    def __init__(self, series: Series, slice_index: int, image_type: ImageType | None) -> None:
        self._transform = series.header.canonical_transform
        self._image_type = image_type
        canonical_image = self._transform.apply(series.get_windowed_slice(slice_index))
        self._full_shape = canonical_image.shape
        self._image = downscale_image(np.ascontiguousarray(canonical_image), _MAX_SIZE_PX)

    def _create_spatial_map(self, values: np.ndarray, box: BoundingBox | None = None) -> SpatialMap:
        """Return `values`, which cover `box` of the downscaled image, in the coordinates of the stored slice."""
        box = (box or BoundingBox.from_shape(self._image.shape)).scale_coordinates(
            *np.divide(self._full_shape, self._image.shape)
        )
        return SpatialMap(values, box).apply_inverse(self._transform, self._full_shape)

    @cached_property
    def _body(self) -> BodySegmentation:
        return segment_body(self._image, is_radiograph=self._image_type == "xray")

    def compute_body_mask(self, lung_mask: np.ndarray | None = None) -> SpatialMap:
        """Return the body mask.

        Given a radiograph's `lung_mask`, return its dilated convex hull instead, which excludes markers and arms.
        """
        if lung_mask is None or not lung_mask.any():
            return self._create_spatial_map(self._body.mask)
        chest_mask = cv2.fillConvexPoly(np.zeros_like(lung_mask), cv2.convexHull(cv2.findNonZero(lung_mask)), 255)
        chest_mask = cv2.dilate(chest_mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17)))
        return self._create_spatial_map(resize_image(chest_mask, *self._image.shape) >> 7)

    def compute_glcm_map(self, settings: TextureSettings, roi_mask: np.ndarray | None = None) -> SpatialMap:
        """Return the map of `settings.feature`. Given `roi_mask`, it covers only that mask's padded bounding box."""
        box = BoundingBox.from_shape(self._image.shape)
        if roi_mask is not None and roi_mask.any():
            mask = np.ascontiguousarray(self._transform.apply(roi_mask))
            left, top, width, height = cv2.boundingRect(mask)
            roi_box = BoundingBox(top, left, top + height, left + width).scale_coordinates(
                *np.divide(self._image.shape, mask.shape)
            )
            padded_edges = np.round(roi_box) + np.multiply([-1, -1, 1, 1], glcm.WINDOW_SIZE)
            box = BoundingBox(*np.clip(padded_edges, 0, box[2:] * 2).tolist())
        return self._create_spatial_map(
            glcm.compute_feature_map(box.crop_image(self._image), settings.feature, settings.levels), box
        )

    def render_glcm_matrices(self, settings: TextureSettings) -> np.ndarray:
        """Return an image of the co-occurrence matrices of the body's bounding box, at `settings.levels`.

        It has no spatial position, so it is never overlaid on anatomy.
        """
        return glcm.render_matrices(self._body.box.crop_image(self._image), settings.levels)

    def compute_dwt_map(self, settings: TextureSettings) -> SpatialMap:
        """Return subband `settings.band` of `settings.wavelet`."""
        subband = dwt.compute_subband_map(self._image, settings.wavelet, settings.band)
        return self._create_spatial_map(subband.values, subband.box)
