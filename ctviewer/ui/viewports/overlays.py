"""Overlays that are painted in screen coordinates: text, orientation labels, scale bars, color bars and insets."""

import math
from functools import cache, lru_cache

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QImage, QPainter, QPen

from ctviewer.analysis.colormaps import get_color_table
from ctviewer.imaging.orientation import DirectionCosines, format_direction
from ctviewer.ui import theme
from ctviewer.ui.viewports.layers import ColorBar, Inset, create_indexed_image

Anchor = tuple[float, float]
"""The horizontal and vertical alignment, each from 0 to 1."""
TOP_LEFT = (0, 0)
TOP = (0.5, 0)
TOP_RIGHT = (1, 0)
LEFT = (0, 0.5)
RIGHT = (1, 0.5)
BOTTOM_LEFT = (0, 1)
BOTTOM = (0.5, 1)
BOTTOM_RIGHT = (1, 1)
_BACKDROP_COLOR = QColor(0, 0, 0, 150)
_MIN_INSET_SIZE_PX = 30


@lru_cache(256)
def _render_text(content: str, font_key: str, rgb: int, max_width: int, anchor_x: float, pixel_ratio: float) -> QImage:
    """Render `content` on a dark backdrop. The result is cached, because most text is the same on every slice."""
    font = QFont()
    font.fromString(font_key)
    metrics = QFontMetrics(font)
    lines = [metrics.elidedText(line, Qt.TextElideMode.ElideRight, max_width) for line in content.splitlines()]
    line_widths = [metrics.horizontalAdvance(line) + 4 for line in lines]
    size = QSizeF(max(line_widths), metrics.height() * len(lines)) * pixel_ratio
    image = QImage(size.toSize(), QImage.Format.Format_ARGB32_Premultiplied)
    image.setDevicePixelRatio(pixel_ratio)
    image.fill(0)
    with QPainter(image) as painter:
        painter.setFont(font)
        painter.setPen(QColor(rgb))
        for line_index, (line, line_width) in enumerate(zip(lines, line_widths, strict=True)):
            left = round((max(line_widths) - line_width) * anchor_x)
            top = line_index * metrics.height()
            painter.fillRect(left, top, line_width, metrics.height(), _BACKDROP_COLOR)
            painter.drawText(left + 2, top + metrics.ascent(), line)
    return image


def draw_text(painter: QPainter, area: QRectF, anchor: Anchor, content: str, color: QColor = theme.TEXT) -> QRectF:
    """Draw `content` at `anchor` within `area`, and return its rectangle. Lines wider than `area` are elided."""
    if not content:
        return QRectF()
    pixel_ratio = painter.device().devicePixelRatioF()
    image = _render_text(content, painter.font().toString(), color.rgb(), int(area.width()), anchor[0], pixel_ratio)
    left = area.x() + (area.width() - image.width() / pixel_ratio) * anchor[0]
    top = area.y() + (area.height() - image.height() / pixel_ratio) * anchor[1]
    painter.drawImage(round(left), round(top), image)
    return QRectF(QPointF(left, top), image.deviceIndependentSize())


def draw_orientation_labels(
    painter: QPainter, area: QRectF, screen_directions: DirectionCosines, color: QColor
) -> list[QRectF]:
    """Draw the labels of `screen_directions` at the four edges of `area`. Return the left and the right rectangle."""
    rightward, downward = screen_directions
    directions = {LEFT: -rightward, RIGHT: rightward, TOP: -downward, BOTTOM: downward}
    rects = [draw_text(painter, area, anchor, format_direction(vector), color) for anchor, vector in directions.items()]
    return rects[:2]


def draw_scale_bar(painter: QPainter, bottom: QPointF, pixels_per_mm: float, area: QRectF) -> QRectF:
    """Draw a vertical bar of 1, 2 or 5 times a power of ten millimeters from `bottom`. Return its text's rectangle."""
    max_length_mm = min(area.height() / 6, 110) / pixels_per_mm
    decade = 10.0 ** math.floor(math.log10(max_length_mm))
    length_mm = max(step * decade for step in (1, 2, 5) if step * decade <= max_length_mm * 1.001)
    top = bottom - QPointF(0, length_mm * pixels_per_mm)
    tick_offset = QPointF(5, 0)
    for pen in (QPen(_BACKDROP_COLOR, 3), QPen(theme.TEXT, 1)):
        painter.setPen(pen)
        painter.drawPolyline([bottom - tick_offset, bottom, top, top - tick_offset])
    return draw_text(painter, QRectF(top.x() - 84, top.y(), 80, bottom.y() - top.y()), RIGHT, f"{length_mm:g} mm")


@cache
def _render_gradient(colormap_name: str) -> QImage:
    return create_indexed_image(np.arange(255, -1, -1, dtype=np.uint8)[:, None], get_color_table(colormap_name))


def _format_limit(value: float) -> str:
    return f"{value:g}".replace("e-0", "e-")


def draw_color_bar(painter: QPainter, area: QRectF, color_bar: ColorBar) -> list[QRectF]:
    """Draw `color_bar` in `area`, with its limits to the left and its title above. Return the covered rectangles."""
    painter.drawImage(area, _render_gradient(color_bar.colormap_name))
    limits_area = QRectF(area.left() - 63, area.top() - 2, 60, area.height() + 4)
    return [
        area,
        draw_text(painter, limits_area, TOP_RIGHT, _format_limit(color_bar.high)),
        draw_text(painter, limits_area, BOTTOM_RIGHT, _format_limit(color_bar.low)),
        draw_text(painter, QRectF(area.right() - 178, area.top() - 42, 180, 40), BOTTOM_RIGHT, color_bar.title),
    ]


def draw_insets(painter: QPainter, area: QRectF, items: list[Inset]) -> None:
    """Draw `items` at the left edge of `area`. The last is below the orientation label, and the other above it."""
    line_height = painter.fontMetrics().height()
    max_size_px = min(area.height() / 2 - 5.2 * line_height, area.width() * 0.19, 150)
    if max_size_px < _MIN_INSET_SIZE_PX:
        return
    for inset in items:
        size = QSizeF(inset.image.size()).scaled(max_size_px, max_size_px, Qt.AspectRatioMode.KeepAspectRatio)
        offset_y = 1.8 * line_height if inset is items[-1] else -0.8 * line_height - size.height()
        _draw_inset(painter, QRectF(QPointF(area.left(), area.center().y() + offset_y), size), inset)


def _draw_inset(painter: QPainter, frame: QRectF, inset: Inset) -> None:
    line_height = painter.fontMetrics().height()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, inset.smooth)
    painter.drawImage(frame, inset.image)
    painter.setPen(theme.LINE if inset.smooth else theme.MUTED)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(frame)
    caption_area = QRectF(frame.left(), frame.top() - line_height - 1, 160, line_height)
    draw_text(painter, caption_area, LEFT, inset.caption, theme.MUTED if inset.smooth else theme.TEXT)
    if inset.bar:
        center = frame.center()
        painter.drawLine(QPointF(center.x(), frame.top()), QPointF(center.x(), frame.bottom()))
        painter.drawLine(QPointF(frame.left(), center.y()), QPointF(frame.right(), center.y()))
        gradient_area = QRectF(frame.right() + 3, frame.top(), 4, frame.height())
        painter.drawImage(gradient_area, _render_gradient(inset.bar.colormap_name))
        limits_area = QRectF(frame.right() + 9, frame.top(), 60, frame.height())
        draw_text(painter, limits_area, TOP_LEFT, _format_limit(inset.bar.high))
        draw_text(painter, limits_area, BOTTOM_LEFT, _format_limit(inset.bar.low))
