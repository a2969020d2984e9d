import numpy as np
from lesion_scans import create_scan, detect_lesions

from ctviewer.analysis.annotations import Annotation
from ctviewer.ui.viewports import overlays

from factories import save_series
from qt_events import grab_rgb_image


def test_lesion_labels_stay_clear_of_the_orientation_labels(window, open_paths, tmp_path, monkeypatch):
    centers_mm = [np.array([x_mm, 23.5, 24]) for x_mm in (16.0, 31.0)]
    scan = create_scan(*((center_mm, 6) for center_mm in centers_mm))
    view_model = open_paths(window, save_series(tmp_path, scan, BodyPartExamined="HEAD"))
    for lesion in detect_lesions(view_model.series, *centers_mm):
        view_model.annotations.commit(Annotation("lesion", 0, 0, ()).replace_lesion(lesion))
    view_model.cursor.set_slice_index(lesion.measurements.slice_index)
    pane = window.viewport_grid.panes["image"]
    rects = []
    draw_labels = overlays.draw_orientation_labels

    def record_rects(*arguments):
        rects[:] = draw_labels(*arguments)
        return list(rects)

    monkeypatch.setattr(overlays, "draw_orientation_labels", record_rects)
    for width_px in range(380, 480, 10):
        pane.setFixedSize(width_px, 400)
        red, green, blue = np.moveaxis(grab_rgb_image(pane), -1, 0)
        is_green = (green > red + 30) & (green > blue + 30)
        assert is_green.sum() > 500
        left_rect, right_rect = (rect.toRect() for rect in rects)
        for rect in (left_rect, right_rect):
            assert not is_green[rect.top() : rect.bottom(), rect.left() : rect.right()].any()
