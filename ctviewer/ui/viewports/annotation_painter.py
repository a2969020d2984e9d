"""Paints the annotations and the crosshair."""

from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QTransform

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lesions.description import LesionDescription
from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.measurements import format_measurement
from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.coordinates import to_voxel_coordinates
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.ui import theme
from ctviewer.ui.viewports.annotation_shapes import create_shape, list_visible_annotations
from ctviewer.ui.viewports.layers import create_contour_path
from ctviewer.workspace.viewer.annotations import SiteMarker
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_MAX_NAME_LENGTH = 40
_SITE_MARGIN_MM = 4
_MIN_AXES_WIDTH_PX = 30
"""The axes would hide a lesion that is smaller than this on the screen."""


class _Label(NamedTuple):
    lines: list[str]
    tool: str
    bounds: QRectF
    end_point: QPointF
    color: QColor


class AnnotationPainter:
    """Paints one frame of the plane along `axis`, inside the screen rectangle `area`."""

    def __init__(
        self,
        painter: QPainter,
        area: QRectF,
        view_model: SeriesViewModel,
        axis: int,
        image_to_screen: QTransform,
        color: QColor,
    ) -> None:
        self._painter = painter
        self._area = area
        self._view_model = view_model
        self._axis = axis
        self._image_to_screen = image_to_screen
        self._color = color
        self._labels: list[_Label] = []
        self._label_rects: list[QRectF] = []

    def reserve_rects(self, rects: list[QRectF]) -> None:
        """Keep the labels out of the screen rectangles `rects`."""
        self._label_rects += rects

    def paint_annotations(self, has_labels: bool, is_ai_visible: bool) -> None:
        """Paint the lesions' contours, then each annotation's shape. With `has_labels`, collect their labels."""
        view_model = self._view_model
        annotations = view_model.annotations
        for item in annotations.items:
            if item.lesion:
                self._paint_lesion(item, item.lesion, has_labels)
        for annotation_id, region in annotations.projected_lesions.items():
            self._paint_projected_lesion(annotation_id, region, has_labels)
        for marker in annotations.site_markers if self._axis == SLICE else ():
            self._paint_site_marker(marker, has_labels)
        for item in list_visible_annotations(view_model, self._axis, is_ai_visible):
            handles, path = create_shape(item, self._image_to_screen)
            self._paint_shape(item, handles, path)
            if has_labels:
                self._add_label(self._format_label(item), item.tool, path.boundingRect(), handles[1])

    def _paint_contour(self, annotation_id: str, region: CroppedMask, is_uncertain: bool) -> QPainterPath | None:
        mask = self._view_model.layers.get_region_mask(region, self._axis)
        if mask is None:
            return None
        contour = self._image_to_screen.map(create_contour_path(mask.values, mask.box, exact=True))
        width = 1.6 if annotation_id == self._view_model.annotations.selected_id else 1
        style = Qt.PenStyle.DashLine if is_uncertain else Qt.PenStyle.SolidLine
        self._painter.strokePath(contour, QPen(QColor(0, 0, 0, 150), 3))
        self._painter.strokePath(contour, QPen(self._color, width, style))
        return contour

    def _paint_site_marker(self, marker: SiteMarker, has_label: bool) -> None:
        """Paint a proposed lesion's contour, or a circle around an empty site, dotted and in the accent color."""
        view_model = self._view_model
        header = view_model.series.header
        slice_index, row, column = to_voxel_coordinates(header, marker.site_mm).tolist()
        path = QPainterPath()
        if marker.lesion:
            slice_index = marker.lesion.measurements.slice_index
            if mask := view_model.layers.get_region_mask(marker.lesion.region, SLICE):
                path = create_contour_path(mask.values, mask.box, exact=True)
        elif abs(view_model.cursor.slice_index - slice_index) <= 1.5:
            radius_px = (marker.diameter_mm / 2 + _SITE_MARGIN_MM) / header.pixel_shape[1]
            path.addEllipse(QPointF(column + 0.5, row + 0.5), radius_px, radius_px)
        if path.isEmpty():
            return
        path = self._image_to_screen.map(path)
        self._painter.strokePath(path, QPen(QColor(0, 0, 0, 150), 3))
        self._painter.strokePath(path, QPen(theme.ACCENT, 1.4, Qt.PenStyle.DotLine))
        if has_label and view_model.cursor.slice_index == round(slice_index):
            bounds = path.boundingRect()
            self._add_label([marker.title[:_MAX_NAME_LENGTH]], "lesion", bounds, bounds.center(), theme.ACCENT)

    def _paint_lesion(self, item: Annotation, lesion: Lesion, has_label: bool) -> None:
        """A lesion whose calipers are on a reformat is also labeled on its widest slice."""
        contour = self._paint_contour(item.id, lesion.region, lesion.is_uncertain)
        is_on_widest_slice = self._view_model.cursor.slice_index == lesion.measurements.slice_index
        if contour is not None and has_label and is_on_widest_slice and self._axis == SLICE != item.axis:
            self._add_label(self._format_label(item), "lesion", contour.boundingRect(), contour.boundingRect().center())

    def _paint_projected_lesion(self, annotation_id: str, region: CroppedMask, has_label: bool) -> None:
        report = self._view_model.report.value
        entry = report.get_entry(annotation_id)
        assert entry
        contour = self._paint_contour(annotation_id, region, entry.annotation.is_uncertain)
        is_on_widest_slice = self._axis == SLICE and self._view_model.cursor.slice_index == region.largest_slice_index
        description = entry.annotation.lesion_description
        if contour is not None and description and has_label and is_on_widest_slice:
            lines = [
                *self._format_lesion_label(annotation_id, entry.annotation.name, description),
                f"On series {entry.series.number}" if entry.series.number else "On another series",
            ]
            self._add_label(lines, "lesion", contour.boundingRect(), contour.boundingRect().center())

    def _paint_shape(self, item: Annotation, handles: list[QPointF], path: QPainterPath) -> None:
        painter = self._painter
        if not item.lesion or path.boundingRect().width() > _MIN_AXES_WIDTH_PX:
            is_proposed = item is self._view_model.analysis.calipers
            style = Qt.PenStyle.DashLine if is_proposed else Qt.PenStyle.SolidLine
            painter.strokePath(path, QPen(QColor(0, 0, 0, 220), 3.3))
            painter.strokePath(path, QPen(self._color, 1.3, style))
        is_selected = item.id == self._view_model.annotations.selected_id
        if not item.lesion and (is_selected or item.tool not in ("ellipse", "arrow")):
            painter.setPen(QPen(self._color, 1))
            painter.setBrush(self._color if is_selected else Qt.BrushStyle.NoBrush)
            for handle in handles:
                painter.drawEllipse(handle, 2.5, 2.5)

    def _format_lesion_label(self, annotation_id: str, name: str, description: LesionDescription) -> list[str]:
        number = self._view_model.report.value.get_number(annotation_id)
        lines = [f"{number}  {name[:_MAX_NAME_LENGTH] or description.title}", description.axes_text]
        if description.nodule_type == "part-solid" and description.solid_diameter_mm:
            lines.append(f"Solid part {description.solid_diameter_mm:.1f} mm")
        return [*lines, description.volume_text]

    def _format_label(self, item: Annotation) -> list[str]:
        view_model = self._view_model
        if description := view_model.annotations.describe_lesion(item):
            return self._format_lesion_label(item.id, item.name, description)
        lines = format_measurement(view_model.annotations.get_measurement(item))
        if item.tool == "ratio":
            return lines
        displayed_slab = view_model.display.slab
        if item.tool == "ellipse" and item.slab.title != displayed_slab.title:  # Its values are from another slab.
            lines.append(f"On {item.slab.title or 'the thin slice'}")
        number = view_model.report.value.get_number(item.id)
        if len(lines) == 1 and not item.name:
            return [f"{number}:  {lines[0]}"]
        return [f"{number}  {item.name[:_MAX_NAME_LENGTH]}".strip(), *lines]

    def _add_label(
        self, lines: list[str], tool: str, bounds: QRectF, end_point: QPointF, color: QColor | None = None
    ) -> None:
        if bounds.adjusted(-1, -1, 1, 1).intersects(self._area):
            self._labels.append(_Label(lines, tool, bounds, end_point, color or self._color))

    def paint_labels(self, side_rects: list[QRectF]) -> None:
        """Paint the labels from `paint_annotations`, clear of the overlays `side_rects` at the left and right edges."""
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for label in self._labels:
            self._paint_label(label, side_rects)

    def _move_into_area(self, rect: QRectF, side_rects: list[QRectF]) -> None:
        area = self._area
        rect.moveLeft(min(max(rect.left(), area.left()), area.right() - rect.width()))
        rect.moveTop(min(max(rect.top(), area.top()), area.bottom() - rect.height()))
        for side_rect in filter(rect.intersects, side_rects):
            if side_rect.center().x() < area.center().x():
                rect.moveLeft(side_rect.right() + 2)
            else:
                rect.moveRight(side_rect.left() - 2)

    def _paint_label(self, label: _Label, side_rects: list[QRectF]) -> None:
        """Paint `label` beside its shape's bounds or, for a line or an angle, at its end point."""
        painter = self._painter
        lines, tool, bounds, end_point, color = label
        metrics = painter.fontMetrics()
        width = max(map(metrics.horizontalAdvance, lines)) + 10
        height = metrics.height() * len(lines) + 4
        is_beside_bounds = tool in ("ellipse", "lesion")
        anchor = QPointF(bounds.right(), bounds.center().y()) if is_beside_bounds else end_point
        is_leftward = not is_beside_bounds and anchor.x() < bounds.center().x()
        if tool == "lesion" and anchor.x() < self._area.center().x():  # Over the chest wall, not the mediastinum.
            anchor = QPointF(bounds.left(), anchor.y())
            is_leftward = True
        rect = QRectF(anchor.x() - width - 8 if is_leftward else anchor.x() + 8, anchor.y() - height / 2, width, height)
        if tool == "ratio":  # Below the diaphragm, where it hides no lung.
            rect.moveTo(bounds.center().x() - width / 2, bounds.bottom() + 10)
        self._move_into_area(rect, side_rects)
        if tool == "lesion" and rect.intersects(bounds.adjusted(-3, 0, 3, 0)):
            rect.moveTop(bounds.bottom() + 8)
            self._move_into_area(rect, side_rects)
        for existing_rect in sorted(self._label_rects, key=QRectF.top):
            if rect.intersects(existing_rect):
                rect.moveTop(existing_rect.bottom() + 2)
                self._move_into_area(rect, side_rects)
        self._label_rects.append(rect)
        if tool != "ratio":
            painter.setPen(QPen(color, 0.6, Qt.PenStyle.DotLine))
            painter.drawLine(anchor, QPointF(rect.right() if is_leftward else rect.left(), rect.center().y()))
        painter.fillRect(rect, QColor(0, 0, 0, 200))
        painter.setPen(color)
        painter.drawText(rect.adjusted(5, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, "\n".join(lines))


def paint_cross(painter: QPainter, center: QPointF, gap: float, length: float, color: QColor) -> None:
    """Paint four arms from `gap` to `length` pixels around `center`, which stays visible."""
    painter.setPen(QPen(color, 1))
    for direction in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
        painter.drawLine(center + direction * gap, center + direction * length)
