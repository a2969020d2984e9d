"""Converts arrays to the images and paths that a pane draws."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QImage, QPainterPath, QPolygonF

from ctviewer.analysis.colormaps import create_heatmap_color_table, get_color_table
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

_LUNG_MAP_ALPHA = 0.8
_PLEURAL_MARGIN_PX = 3
_CONTOUR_UPSAMPLING_FACTOR = 3


@dataclass(frozen=True, eq=False)
class Layer:
    """An image to draw over the region `box` of the reformat."""

    image: QImage
    box: BoundingBox
    """In the reformat's pixels."""


@dataclass(frozen=True)
class ColorBar:
    """A colormap's name, and the values at its two ends."""

    colormap_name: str
    low: float
    high: float
    title: str = ""


@dataclass(frozen=True, eq=False)
class Inset:
    """A small image at the left edge of a pane."""

    image: QImage
    caption: str
    smooth: bool = True
    bar: ColorBar | None = None


@dataclass(eq=False)
class Scene:
    """Everything that a pane draws for one reformat."""

    layers: list[Layer] = field(default_factory=list)
    bar: ColorBar | None = None
    contours: list[tuple[QPainterPath, QColor]] = field(default_factory=list)
    insets: list[Inset] = field(default_factory=list)
    values: SpatialMap | None = None
    """The map whose value is shown for the pointer, or None for the image's own values."""

    def format_value(self, x: float, y: float) -> str:
        """Return the map's value at (`x`, `y`) in the reformat's pixels as text, or "" outside the map."""
        if self.values is None:
            return ""
        values = self.values.values
        box = self.values.box
        row_count, column_count = values.shape
        row = (y - box.top) * row_count / box.height
        column = (x - box.left) * column_count / box.width
        is_inside = 0 <= row < row_count and 0 <= column < column_count
        return f"Value {values[int(row), int(column)]:.3g}" if is_inside else ""


def convert_box_to_rect(box: BoundingBox) -> QRectF:
    """Convert `box` to a QRectF."""
    return QRectF(box.left, box.top, box.width, box.height)


def _wrap_bgra(bgra: np.ndarray, is_opaque: bool) -> QImage:
    """Return a QImage that shares the memory of `bgra`. PySide keeps the array alive as long as the image."""
    image_format = QImage.Format.Format_RGB32 if is_opaque else QImage.Format.Format_ARGB32_Premultiplied
    return QImage(bgra.data, bgra.shape[1], bgra.shape[0], bgra.strides[0], image_format)


def create_gray_image(gray: np.ndarray) -> QImage:
    """Convert the uint8 array `gray` to a QImage."""
    return _wrap_bgra(cv2.cvtColor(np.ascontiguousarray(gray), cv2.COLOR_GRAY2BGRA), is_opaque=True)


def create_rgb_image(rgb: np.ndarray) -> QImage:
    """Convert the uint8 array `rgb` to a QImage."""
    return _wrap_bgra(cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2BGRA), is_opaque=True)


def create_indexed_image(indices: np.ndarray, lut: np.ndarray) -> QImage:
    """Convert the uint8 array `indices` to a QImage through `lut`, which holds 256 premultiplied BGRA colors."""
    packed_bgra = cv2.LUT(np.ascontiguousarray(indices), lut.view(np.int32).ravel())
    return _wrap_bgra(packed_bgra, is_opaque=bool((lut[:, 3] == 255).all()))


def _quantize_values(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `values` linearly from [`low`, `high`] to uint8, with saturation."""
    scale = 255 / (high - low)
    values = np.ascontiguousarray(values)
    return cv2.addWeighted(values, scale, values, 0, -low * scale, dtype=cv2.CV_8U)


def create_colormap_layer(spatial_map: SpatialMap, color_bar: ColorBar) -> Layer:
    """Render `spatial_map` with the colormap and range of `color_bar`."""
    indices = _quantize_values(spatial_map.values, color_bar.low, color_bar.high)
    return Layer(create_indexed_image(indices, get_color_table(color_bar.colormap_name)), spatial_map.box)


def create_lung_masked_layer(spatial_map: SpatialMap, color_bar: ColorBar, lung_labels: SpatialMap) -> Layer:
    """Render `spatial_map` only inside `lung_labels`, without the margin in which the pleura would dominate."""
    indices = _quantize_values(spatial_map.values, color_bar.low, color_bar.high) | 1  # Index 0 is transparent.
    label_scales = np.divide(lung_labels.values.shape, lung_labels.box[2:])
    cropped_labels = spatial_map.box.scale_coordinates(*label_scales).crop_image(lung_labels.values)
    lung_mask = cv2.resize((cropped_labels > 0).view(np.uint8), indices.shape[::-1], interpolation=cv2.INTER_NEAREST)
    kernel_size = 2 * max(round(_PLEURAL_MARGIN_PX * len(indices) / spatial_map.box.height), 1) + 1
    eroded_mask = cv2.erode(lung_mask, np.ones((kernel_size, kernel_size), np.uint8))
    lut = (get_color_table(color_bar.colormap_name) * _LUNG_MAP_ALPHA).astype(np.uint8)
    lut[0] = 0
    return Layer(create_indexed_image(indices * eroded_mask, lut), spatial_map.box)


def create_contour_path(mask: np.ndarray, box: BoundingBox, exact: bool = False) -> QPainterPath:
    """Return the contours of `mask`, which covers `box`.

    If `exact` is True they follow the pixel edges instead of the pixel centers, as a small lesion requires.
    """
    if exact:
        left, top, width, height = cv2.boundingRect(mask)
        if not width:
            return QPainterPath()
        mask = mask[top : top + height, left : left + width]
        mask = mask.repeat(_CONTOUR_UPSAMPLING_FACTOR, 0).repeat(_CONTOUR_UPSAMPLING_FACTOR, 1)
        box = BoundingBox(box.top + top, box.left + left, box.top + top + height, box.left + left + width)
    path = QPainterPath()
    scale = (box.width / mask.shape[1], box.height / mask.shape[0])
    tolerance_px = 2 if exact else 0.8
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        points = (cv2.approxPolyDP(contour, tolerance_px, True)[:, 0] + 0.5) * scale + (box.left, box.top)
        path.addPolygon(QPolygonF([QPointF(x, y) for x, y in points.tolist()]))
        path.closeSubpath()
    return path


def create_heatmap_layer(heatmap: SpatialMap, max_value: float, opacity: float) -> Layer:
    """Render `heatmap` over the range 0 to `max_value` at `opacity`. Low values are transparent."""
    return Layer(
        create_indexed_image(_quantize_values(heatmap.values, 0, max_value), create_heatmap_color_table(opacity)),
        heatmap.box,
    )
