"""Draws the detected nodules: a ring around each, and the detector's heat map."""

from collections.abc import Iterator
from typing import NamedTuple

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from ctviewer.analysis.reformat import SLICE, Slab
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.ui import theme
from ctviewer.ui.viewports import overlays
from ctviewer.ui.viewports.layers import Layer, create_heatmap_layer
from ctviewer.workspace.viewer.nodules import NoduleItem, NoduleStatus
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_STATUS_COLORS = {"undecided": theme.NODULE, "confirmed": theme.MEASURE, "dismissed": theme.MUTED}
_RING_MARGIN_PX = 5
_MIN_RING_RADIUS_PX = 10


class _Ring(NamedTuple):
    nodule_index: int
    item: NoduleItem
    center: QPointF
    radius_px: float


def get_status_color(status: NoduleStatus, use_color: bool) -> QColor:
    """Return the color of a nodule with `status`, which is gray unless `use_color`."""
    return _STATUS_COLORS[status] if use_color or status == "dismissed" else theme.TEXT


def format_nodule_name(index: int) -> str:
    """Return the name of the nodule at `index`. The prefix distinguishes it from the number of a reader's finding."""
    return f"N{index + 1}"


def _generate_rings(view_model: SeriesViewModel, axis: int, image_to_screen: QTransform) -> Iterator[_Ring]:
    """Yield a ring for each nodule that the plane along `axis` crosses; for a dismissed one only if it is selected."""
    nodules = view_model.nodules
    position = view_model.cursor.position[axis]
    for index, item in enumerate(nodules.visible_items):
        is_listed = item.status != "dismissed" or index == nodules.selected_index
        if is_listed and item.mark.intersects_plane(axis, position, view_model.display.slab):
            pixel_height_mm, pixel_width_mm = view_model.cursor.get_reformat(axis).pixel_mm or (1, 1)
            pixels_per_mm = (abs(image_to_screen.determinant()) / (pixel_height_mm * pixel_width_mm)) ** 0.5
            radius_px = max(item.mark.get_radius_mm(axis) * pixels_per_mm + _RING_MARGIN_PX, _MIN_RING_RADIUS_PX)
            yield _Ring(index, item, image_to_screen.map(QPointF(*item.mark.get_center(axis, position))), radius_px)


def pick_nodule(view_model: SeriesViewModel, axis: int, image_to_screen: QTransform, position: QPointF) -> int | None:
    """Return the index of the nodule with the smallest ring that contains the screen `position`, or None."""
    rings = sorted(_generate_rings(view_model, axis, image_to_screen), key=lambda ring: ring.radius_px)
    return next((ring.nodule_index for ring in rings if QLineF(ring.center, position).length() <= ring.radius_px), None)


def paint_nodule_marks(
    painter: QPainter, view_model: SeriesViewModel, axis: int, image_to_screen: QTransform, use_color: bool
) -> list[QRectF]:
    """Paint the rings on the plane along `axis`, and return the screen rectangles that they and their names occupy.

    A confirmed nodule has a ring only where its contour is not drawn.
    """
    occupied_rects = []
    position = view_model.cursor.position[axis]
    for index, item, center, radius_px in _generate_rings(view_model, axis, image_to_screen):
        if item.status == "confirmed" and item.mark.intersects_plane(axis, position, Slab()):
            continue
        color = get_status_color(item.status, use_color)
        width_px = 2.2 if index == view_model.nodules.selected_index else 1.2
        style = Qt.PenStyle.DashLine if item.status == "dismissed" else Qt.PenStyle.SolidLine
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for pen in (QPen(theme.SHADOW, width_px + 1.5), QPen(color, width_px, style)):
            painter.setPen(pen)
            painter.drawEllipse(center, radius_px, radius_px)
        rect = QRectF(center.x() - radius_px, center.y() - radius_px, 2 * radius_px, 2 * radius_px)
        rect.setTop(rect.top() - painter.fontMetrics().height() - 2)
        label_area = rect.adjusted(-_MIN_RING_RADIUS_PX, 0, _MIN_RING_RADIUS_PX, 0)
        overlays.draw_text(painter, label_area, overlays.TOP, format_nodule_name(index), color)
        occupied_rects.append(rect)
    return occupied_rects


def create_saliency_layers(view_model: SeriesViewModel, opacity: float) -> list[Layer]:
    """Return the detector's Grad-CAM++ at `opacity` on the current slice, or its maximum over the current slab."""
    nodules = view_model.nodules
    volume = view_model.cursor.volume
    assert volume
    slab_slices = volume.get_slab_slices(view_model.cursor.position[SLICE], view_model.display.slab)
    layers = []
    for index, item in enumerate(nodules.visible_items):
        saliency = item.detection.saliency
        if saliency is None or (item.status == "dismissed" and index != nodules.selected_index):
            continue
        first_index, top, left = saliency.origin
        block = saliency.values[max(slab_slices.start - first_index, 0) : max(slab_slices.stop - first_index, 0)]
        if len(block):
            box = BoundingBox(top, left, top + block.shape[1], left + block.shape[2])
            layers.append(create_heatmap_layer(SpatialMap(block.max(0), box), 255, opacity))
    return layers
