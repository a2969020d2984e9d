from lesion_scans import CENTER_MM, RESOLVED_MM, ShiftRegistration, detect_lesions, write_follow_up
from PySide6.QtWidgets import QPushButton

from ctviewer.analysis.annotations import Annotation
from ctviewer.workspace.viewer import follow_up

from qt_events import press_keys


def test_panel_scrolls_to_the_selected_proposal(window, open_paths, tmp_path, monkeypatch, qtbot):
    monkeypatch.setattr(follow_up, "register_series", lambda *series: ShiftRegistration(*series, True))
    window.session.settings.change(layout="compare")  # As remembered from the previous study.
    open_paths(window, write_follow_up(tmp_path))
    press_keys(window, "Ctrl+4")
    tracker = window.session.lesion_tracker
    qtbot.waitUntil(lambda: tracker.pair is not None, timeout=120_000)
    prior = tracker.pair[1]
    for lesion in detect_lesions(prior.series, CENTER_MM, RESOLVED_MM) * 5:
        prior.annotations.commit(Annotation("lesion", 0, 0, ()).replace_lesion(lesion))
    qtbot.waitUntil(lambda: not (tracker.busy or window.session.follow_up.busy), timeout=120_000)

    def is_last_row_visible():
        return not window.follow_up_panel.rows.content.findChildren(QPushButton)[-1].visibleRegion().isEmpty()

    qtbot.waitUntil(lambda: not is_last_row_visible())
    tracker.select_proposal(tracker.proposals[-1])
    qtbot.waitUntil(is_last_row_visible, timeout=30_000)
