"""Paints one reformat of a series, with its layers, annotations and captions."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QTransform
from PySide6.QtWidgets import QSizePolicy, QWidget

from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.readers.studies import is_prior
from ctviewer.ui import theme
from ctviewer.ui.viewports import captions, overlays
from ctviewer.ui.viewports.annotation_painter import AnnotationPainter, paint_cross
from ctviewer.ui.viewports.layers import Scene, convert_box_to_rect
from ctviewer.ui.viewports.mark_painter import paint_finding_marks
from ctviewer.ui.viewports.nodule_painter import paint_nodule_marks
from ctviewer.ui.viewports.scenes import Content, SceneBuilder
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_MAGNIFICATION = 3
_MAGNIFIER_SIZE_PX = 220


def _draw_layers(painter: QPainter, scene: Scene, image_to_screen: QTransform) -> None:
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.setTransform(image_to_screen)
    for layer in scene.layers:
        painter.drawImage(convert_box_to_rect(layer.box), layer.image)
    painter.resetTransform()


def _draw_magnifier(painter: QPainter, scene: Scene, image_to_screen: QTransform, center: QPointF) -> None:
    frame = QRectF(0, 0, _MAGNIFIER_SIZE_PX, _MAGNIFIER_SIZE_PX)
    frame.moveCenter(center)
    magnification = QTransform.fromTranslate(center.x(), center.y())
    magnification.scale(_MAGNIFICATION, _MAGNIFICATION)
    magnification.translate(-center.x(), -center.y())
    painter.fillRect(frame, Qt.GlobalColor.black)
    painter.setClipRect(frame)
    _draw_layers(painter, scene, image_to_screen * magnification)
    painter.setClipping(False)
    painter.setPen(theme.MUTED)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(frame)


class SliceCanvas(QWidget):
    """Paints `content` along `axis` for the series in viewport `viewport_index`."""

    def __init__(
        self, session: Session, content: Content = "image", viewport_index: int = 0, axis: int = SLICE
    ) -> None:
        super().__init__()
        self.session = session
        self.content = content
        self.viewport_index = viewport_index
        self.axis = axis
        self.builder = SceneBuilder(session, content)
        self.is_painting_deferred = False
        self.shows_patient_caption = True
        """True only for the first pane of each series."""
        self.hide_patient_override: bool | None = None
        """Overrides the `hide_patient` preference during a screenshot."""
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(160, 120)
        font = self.font()
        font.setPointSizeF(font.pointSizeF() * 0.92)
        self.setFont(font)

    @property
    def view_model(self) -> SeriesViewModel | None:
        """None if the viewport is empty, or if its series has no reformat along `axis`."""
        view_model = self.session.viewports.view_models[self.viewport_index]
        return view_model if view_model and (self.axis == SLICE or view_model.cursor.volume) else None

    @property
    def is_active(self) -> bool:
        """Whether the keys act on this viewport and axis."""
        return (
            self.viewport_index == self.session.viewports.active_index
            and self.axis == self.session.viewports.active_axis
        )

    @property
    def _other_view_model(self) -> SeriesViewModel | None:
        return self.session.viewports.view_models[1 - self.viewport_index]

    def _has_crosshair(self, view_model: SeriesViewModel) -> bool:
        return self.session.settings.preferences.layout == "planes" and view_model.cursor.volume is not None

    def _resolve_color(self, color: QColor) -> QColor:
        """Return `color`, or the text color if the user has turned color off."""
        return color if self.session.settings.preferences.use_color else theme.TEXT

    @property
    def _inset_margin_px(self) -> int:
        """The width reserved for insets at the left. It is equal in all four panes, so their images align."""
        preferences = self.session.settings.preferences
        has_insets = preferences.insets and preferences.layout == "analysis"
        return round(min(self.width() * 0.19, 150)) + 46 if has_insets else 0

    def get_screen_transform(self, view_model: SeriesViewModel) -> QTransform:
        """Return the transform from the reformat's pixel coordinates to widget coordinates."""
        reformat = view_model.cursor.get_reformat(self.axis)
        camera = view_model.display.cameras[self.axis]
        orientation_matrix = view_model.cursor.get_screen_orientation(self.axis).matrix
        row_count, column_count = reformat.values.shape
        pixel_height, pixel_width = reformat.pixel_mm or view_model.series.header.pixel_shape
        extent = np.array([column_count * pixel_width, row_count * pixel_height])
        other = self._other_view_model
        if other and reformat.pixel_mm and (other_pixel_mm := other.series.header.pixel_mm):
            # Compared series are displayed at the same scale.
            other_extent = np.multiply(other.series.pixels.shape[1:], other_pixel_mm)[::-1]
            extent = np.maximum(extent, other_extent)
        extent_x, extent_y = abs(orientation_matrix) @ extent
        margin_px = self._inset_margin_px
        scale = min((self.width() - margin_px) / extent_x, self.height() / extent_y) * camera.zoom
        (xx, xy), (yx, yy) = (orientation_matrix * (pixel_width * scale, pixel_height * scale)).tolist()
        transform = QTransform(xx, yx, xy, yy, (self.width() + margin_px) / 2, self.height() / 2)
        return transform.translate(-camera.center[0] * column_count, -camera.center[1] * row_count)

    def get_device_scale(self, view_model: SeriesViewModel) -> float:
        """Return the number of device pixels per reformat pixel."""
        return abs(self.get_screen_transform(view_model).determinant()) ** 0.5 * self.devicePixelRatioF()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.black)
            if self.is_painting_deferred:
                return
            view_model = self.view_model
            if view_model and view_model.cursor.is_slice_loaded:
                self._paint(painter, view_model)
            else:
                self.builder.clear()
                painter.setPen(theme.MUTED)
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect().adjusted(20, 0, -20, 0), flags, self._get_placeholder_text())
            preferences = self.session.settings.preferences
            if preferences.layout in ("planes", "compare") and self.is_active:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
                painter.setPen(theme.ACCENT if preferences.use_color else theme.MUTED)
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    def _get_placeholder_text(self) -> str:
        view_model = self.session.viewports.view_models[self.viewport_index]
        if view_model is None:
            return "Click here and choose a series on the left, or drop one here."
        return "No reformat: it needs several slices with known positions." if view_model.is_loaded else "Loading\u2026"

    def _paint(self, painter: QPainter, view_model: SeriesViewModel) -> None:
        viewports = self.session.viewports
        image_to_screen = self.get_screen_transform(view_model)
        image_rect = convert_box_to_rect(BoundingBox.from_shape(view_model.cursor.get_reformat(self.axis).values.shape))
        visible_rect = image_to_screen.inverted()[0].mapRect(QRectF(self.rect())).intersected(image_rect)
        visible_box = BoundingBox(visible_rect.top(), visible_rect.left(), visible_rect.bottom(), visible_rect.right())
        magnifier_pointer = view_model.cursor.pointer if viewports.is_magnifier_enabled and self.underMouse() else None
        scale = self.get_device_scale(view_model) * (_MAGNIFICATION if magnifier_pointer else 1)
        scene = self.builder.build_scene(view_model, self.axis, scale, visible_box)
        painter.setClipRect(self.rect().adjusted(self._inset_margin_px, 0, 0, 0))
        _draw_layers(painter, scene, image_to_screen)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for contour, color in scene.contours:
            painter.strokePath(image_to_screen.map(contour), QPen(self._resolve_color(color), 0))
        area = QRectF(self.rect()).adjusted(6, 4, -6, -4)
        annotation_color = self._resolve_color(theme.MEASURE)
        annotation_painter = AnnotationPainter(painter, area, view_model, self.axis, image_to_screen, annotation_color)
        if viewports.is_ai_visible and self.content not in ("glcm", "dwt"):
            use_color = self.session.settings.preferences.use_color
            annotation_painter.reserve_rects(
                paint_nodule_marks(painter, view_model, self.axis, image_to_screen, use_color)
                + paint_finding_marks(painter, view_model, self.axis, image_to_screen, use_color)
            )
        annotation_painter.paint_annotations(self.content == "image", viewports.is_ai_visible)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        self._draw_crosshair(painter, view_model, image_to_screen)
        painter.setClipping(False)
        side_rects = self._draw_overlays(painter, area, view_model, scene)
        painter.setClipping(True)
        annotation_painter.paint_labels(side_rects)
        painter.setClipping(False)
        if magnifier_pointer:
            _draw_magnifier(painter, scene, image_to_screen, image_to_screen.map(QPointF(*magnifier_pointer[1])))

    def _draw_crosshair(self, painter: QPainter, view_model: SeriesViewModel, image_to_screen: QTransform) -> None:
        """Draw the crosshair of the three-plane layout, or else the position of the pointer in another pane."""
        cursor = view_model.cursor
        if self._has_crosshair(view_model):
            color = QColor(self._resolve_color(theme.ACCENT))
            color.setAlpha(150)
            paint_cross(painter, image_to_screen.map(QPointF(*cursor.get_crosshair(self.axis))), 22, 4000, color)
        elif cursor.pointer and not self.underMouse():
            position = image_to_screen.map(QPointF(*cursor.pointer[1]))
            paint_cross(painter, position, 3, 10, self._resolve_color(theme.MEASURE))

    def _draw_overlays(
        self, painter: QPainter, area: QRectF, view_model: SeriesViewModel, scene: Scene
    ) -> list[QRectF]:
        """Draw the text and the bars, and return the rectangles of those at the left and the right edge."""
        side_rects = []
        header = view_model.series.header
        cursor = view_model.cursor
        warning_color = self._resolve_color(theme.WARNING)
        line_height = painter.fontMetrics().height()
        position_text = captions.format_position(view_model, self.axis)
        self._draw_captions(painter, area, view_model, scene, position_text)
        if directions := cursor.get_reformat(self.axis).directions:
            screen_directions = directions.apply_transform(cursor.get_screen_orientation(self.axis))
            side_rects += overlays.draw_orientation_labels(
                painter, area.adjusted(self._inset_margin_px, 0, 0, 0), screen_directions, warning_color
            )
        overlays.draw_insets(painter, area, scene.insets)
        if scene.bar:
            bar_height = max(min(area.height() / 2 - 5 * line_height, 160), 2.2 * line_height)
            bar_area = QRectF(area.right() - 8, area.center().y() + 2 * line_height, 8, bar_height)
            side_rects += overlays.draw_color_bar(painter, bar_area, scene.bar)
        if self.content == "image":
            side_rects.append(self._draw_scale_bar(painter, area, view_model))
            warning_area = area.adjusted(0, 0, -30, -line_height * len(position_text.splitlines()))
            overlays.draw_text(
                painter, warning_area, overlays.BOTTOM_LEFT, self._format_warnings(view_model), warning_color
            )
        other = self._other_view_model
        if other and is_prior(header.metadata, other.series.header.metadata):
            badge = QRectF(area.center().x() - 34, area.top() + 1.5 * line_height, 68, 1.4 * line_height)
            painter.fillRect(badge, warning_color)
            painter.setPen(Qt.GlobalColor.black)
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, "PRIOR")
        return side_rects

    def _draw_captions(
        self, painter: QPainter, area: QRectF, view_model: SeriesViewModel, scene: Scene, position_text: str
    ) -> None:
        left_area = area.adjusted(0, 0, -area.width() / 2 - 14, 0)
        right_area = area.adjusted(area.width() / 2 + 14, 0, 0, 0)
        if self.shows_patient_caption:
            details = view_model.series.header.metadata
            is_patient_hidden = self.hide_patient_override
            if is_patient_hidden is None:
                is_patient_hidden = self.session.settings.preferences.hide_patient
            overlays.draw_text(
                painter, left_area, overlays.TOP_LEFT, captions.format_patient(details, is_patient_hidden)
            )
            overlays.draw_text(
                painter, right_area, overlays.TOP_RIGHT, captions.format_study(details, is_patient_hidden)
            )
        overlays.draw_text(painter, left_area, overlays.BOTTOM_LEFT, position_text)
        display_text = captions.format_display(view_model, self.axis, scene, self.builder.get_window(view_model))
        overlays.draw_text(painter, right_area, overlays.BOTTOM_RIGHT, display_text)

    def _draw_scale_bar(self, painter: QPainter, area: QRectF, view_model: SeriesViewModel) -> QRectF:
        """Draw the scale bar, unless the pixel spacing is unknown or is the detector's. Return its text's rectangle."""
        reformat = view_model.cursor.get_reformat(self.axis)
        if reformat.pixel_mm and (reformat.is_calibrated or not view_model.series.header.at_detector):
            pixel_area_mm2 = reformat.pixel_mm[0] * reformat.pixel_mm[1]
            pixels_per_mm = (abs(self.get_screen_transform(view_model).determinant()) / pixel_area_mm2) ** 0.5
            bottom = QPointF(area.right() - 4, area.center().y() - 1.5 * painter.fontMetrics().height())
            return overlays.draw_scale_bar(painter, bottom, pixels_per_mm, area)
        return QRectF()

    def _format_warnings(self, view_model: SeriesViewModel) -> str:
        header = view_model.series.header
        warnings = list(header.warnings)
        if self.session.viewports.out_of_range_view_model is view_model:
            warnings.append("This scan does not reach the other's level.")
        slice_index = view_model.cursor.slice_index
        if (
            self.axis == SLICE
            and header.geometry
            and {slice_index, slice_index - 1} & set(header.geometry.gap_indices.tolist())
        ):
            warnings.append("A gap lies next to this slice.")
        return "\n".join(warnings)
