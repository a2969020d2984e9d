"""The pane that shows the oblique reformat along the selected ruler."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.oblique import compute_oblique_reformat
from ctviewer.analysis.reformat import PlanarReformat
from ctviewer.ui import theme
from ctviewer.ui.viewports import overlays
from ctviewer.ui.viewports.layers import create_gray_image
from ctviewer.workspace.viewer.viewports import Viewports

_WHEEL_DELTA_PER_MM = 120


class ObliquePane(QWidget):
    """Each wheel step moves the plane 1 mm along its normal."""

    def __init__(self, viewports: Viewports) -> None:
        super().__init__()
        self._viewports = viewports
        self._offset_mm = 0.0
        self._cache: tuple[Annotation, float, PlanarReformat] | None = None
        """The ruler, the offset and the reformat that was computed for them."""
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    @property
    def reformat(self) -> PlanarReformat | None:
        """The reformat at the current offset from the selected ruler, or None if no ruler is selected."""
        view_model = self._viewports.active_view_model
        volume = view_model.cursor.volume if view_model else None
        ruler = view_model.annotations.selected_item if view_model else None
        if not (volume and ruler and ruler.tool == "ruler" and len(set(ruler.points)) == 2):
            self._cache = None
            return None
        if self._cache is None or self._cache[0] != ruler:
            self._offset_mm = 0
        if self._cache is None or self._cache[:2] != (ruler, self._offset_mm):
            self._cache = ruler, self._offset_mm, compute_oblique_reformat(volume, ruler, self._offset_mm)
        return self._cache[2]

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._offset_mm -= event.angleDelta().y() / _WHEEL_DELTA_PER_MM
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        view_model = self._viewports.active_view_model
        reformat = self.reformat
        area = QRectF(self.rect()).adjusted(6, 4, -6, -4)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.black)
            if not (view_model and reformat and reformat.directions and reformat.pixel_mm):
                painter.setPen(theme.MUTED)
                placeholder_text = "For an oblique plane, draw or select a ruler along it (M)."
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, placeholder_text)
                return
            display = view_model.display
            windowed = view_model.series.apply_window(reformat.values, display.window, display.is_inverted)
            image = create_gray_image(reformat.canonical_transform.apply(windowed))
            size_px = min(self.width(), self.height())
            frame = QRectF(0, 0, size_px, size_px)
            frame.moveCenter(area.center())
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(frame, image)
            overlays.draw_orientation_labels(
                painter, area, reformat.directions.apply_transform(reformat.canonical_transform), theme.WARNING
            )
            overlays.draw_text(
                painter, area, overlays.BOTTOM_LEFT, f"Oblique, {self._offset_mm:+.0f} mm from the ruler"
            )
            pixels_per_mm = frame.width() / image.width() / reformat.pixel_mm[0]
            overlays.draw_scale_bar(painter, QPointF(area.right() - 4, area.center().y() - 24), pixels_per_mm, area)
