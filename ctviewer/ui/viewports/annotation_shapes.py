"""The screen shapes of annotations, and hit testing."""

from PySide6.QtCore import QLineF, QPointF, QRectF
from PySide6.QtGui import QPainterPath, QPainterPathStroker, QPolygonF, QTransform

from ctviewer.analysis.annotations import Annotation
from ctviewer.workspace.viewer.reader_work import get_proposed_calipers
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

PICK_RADIUS_PX = 8


def list_visible_annotations(view_model: SeriesViewModel, axis: int, is_ai_visible: bool) -> list[Annotation]:
    """Return the annotations on the current plane along `axis`, followed by the model's calipers if any."""
    items = list(view_model.annotations.items)
    if is_ai_visible and (calipers := get_proposed_calipers(view_model)):
        items.append(calipers)
    plane = (axis, view_model.cursor.position[axis])
    return [item for item in items if (item.axis, item.position) == plane and not item.correction]


def create_shape(item: Annotation, image_to_screen: QTransform) -> tuple[list[QPointF], QPainterPath]:
    """Return the handles and the path of `item`, in screen coordinates."""
    handles = [image_to_screen.map(QPointF(*point)) for point in item.points]
    path = QPainterPath()
    if item.tool == "ellipse":
        path.addEllipse(QRectF(handles[0], handles[1]).normalized())
    else:
        for polyline in item.polylines:
            path.addPolygon(image_to_screen.map(QPolygonF([QPointF(*point) for point in polyline])))
    if item.tool == "arrow":
        shaft_angle = QLineF(*handles).angle()
        left_barb, right_barb = (QLineF.fromPolar(11, shaft_angle + angle).p2() + handles[0] for angle in (-25, 25))
        path.addPolygon(QPolygonF([left_barb, handles[0], right_barb]))
    return handles, path


def pick_annotation(
    view_model: SeriesViewModel, axis: int, image_to_screen: QTransform, position: QPointF, is_ai_visible: bool
) -> tuple[Annotation, int | None] | None:
    """Return the topmost annotation at the screen `position`, with the index of its handle there, if any."""
    stroker = QPainterPathStroker()
    stroker.setWidth(PICK_RADIUS_PX * 1.5)
    for item in reversed(list_visible_annotations(view_model, axis, is_ai_visible)):
        handles, path = create_shape(item, image_to_screen)
        distance, handle_index = min((QLineF(handle, position).length(), index) for index, handle in enumerate(handles))
        if distance <= PICK_RADIUS_PX:
            return item, handle_index
        if stroker.createStroke(path).contains(position):
            return item, None
    return None
