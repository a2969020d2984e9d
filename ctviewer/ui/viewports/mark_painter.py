"""Draws the outlines and circles of a radiograph's findings."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QPolygonF, QTransform

from ctviewer.analysis.reformat import SLICE
from ctviewer.ui import theme
from ctviewer.ui.viewports import overlays
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_LINE_WIDTH_PX = 1.5


def paint_finding_marks(
    painter: QPainter, view_model: SeriesViewModel, axis: int, image_to_screen: QTransform, use_color: bool
) -> list[QRectF]:
    """Paint the marks on the current image, dashed if borderline, and return the screen rectangles of their titles."""
    result = view_model.analysis.latest_result
    if not (result and result.marks and axis == SLICE):
        return []
    row_count, column_count = view_model.cursor.get_reformat(SLICE).values.shape
    image_center = image_to_screen.map(QPointF(column_count, row_count) / 2)
    title_rects: list[QRectF] = []
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for name, marks in result.marks.items():
        finding = result.findings[name]
        is_present = finding.status == "present"
        color = QColor(*result.segmentations[name].descriptions[0].color) if use_color else theme.TEXT
        line_style = Qt.PenStyle.SolidLine if is_present else Qt.PenStyle.DashLine
        polygons = [
            image_to_screen.map(QPolygonF([QPointF(x, y) for x, y in mark.polygon.tolist()]))
            for mark in marks
            if mark.slice_index == view_model.cursor.slice_index
        ]
        for pen in (QPen(theme.SHADOW, _LINE_WIDTH_PX + 1.5), QPen(color, _LINE_WIDTH_PX, line_style)):
            painter.setPen(pen)
            for polygon in polygons:
                painter.drawPolygon(polygon)
        if polygons:
            title = finding.title if is_present else f"{finding.title}?"
            rect = _position_title(painter, title, polygons[0].boundingRect(), image_center.x(), title_rects)
            overlays.draw_text(painter, rect, overlays.TOP, title, color)
            title_rects.append(rect)
    return title_rects


def _position_title(
    painter: QPainter, title: str, mark_rect: QRectF, midline_x: float, occupied_rects: list[QRectF]
) -> QRectF:
    """Return the rectangle of `title` on the lateral side of `mark_rect`, where it covers the least lung."""
    metrics = painter.fontMetrics()
    rect = QRectF(0, mark_rect.center().y(), metrics.horizontalAdvance(title) + 8, metrics.height())
    if mark_rect.center().x() < midline_x:
        rect.moveRight(mark_rect.left())
    else:
        rect.moveLeft(mark_rect.right())
    while any(map(rect.intersects, occupied_rects)):
        rect.translate(0, metrics.height())
    return rect
