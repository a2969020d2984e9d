"""Drives the real main window, at 1440 x 900 and with default settings."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer

from ctviewer.ui.app import get_application
from ctviewer.ui.shell.main_window import MainWindow

_FRAME_INTERVAL_S = 1 / 60


class WindowDriver:
    def __init__(self, home_directory: Path, persistent: bool = False) -> None:
        os.environ["CTVIEWER_HOME"] = str(home_directory)
        self.application = get_application()
        self.window = MainWindow(persistent)
        self.session = self.window.session
        self.window.resize(1440, 900)
        self.window.show()
        self.application.processEvents()

    def wait_until(self, predicate: Callable[[], object]) -> None:
        """Process events until `predicate` is true, testing it at least every 20 ms."""
        wakeup_timer = QTimer(interval=20)
        wakeup_timer.timeout.connect(lambda: None)
        wakeup_timer.start()
        while not predicate():
            self.application.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)

    def wait_until_idle(self) -> None:
        self.wait_until(lambda: not self.session.busy)

    def start_opening(self, directory: Path) -> None:
        self.session.series_opener.open_paths([directory])

    def open_and_analyze(self, directory: Path) -> None:
        self.start_opening(directory)
        self.wait_until_idle()

    def measure_frame_times_s(self, max_frame_count: int = 100) -> list[float]:
        """Page through the active viewport at 60 Hz, and return each time from the command to the painted window."""
        viewports = self.session.viewports
        slice_count = viewports.active_view_model.cursor.get_position_count(viewports.active_axis)
        viewports.step_slices(-slice_count)
        self.application.processEvents()
        frame_times_s = []
        for _ in range(min(max_frame_count, slice_count - 1)):
            start_s = time.perf_counter()
            viewports.step_slices(max(slice_count // max_frame_count, 1))
            self.application.processEvents()
            frame_times_s.append(time.perf_counter() - start_s)
            time.sleep(max(_FRAME_INTERVAL_S - frame_times_s[-1], 0))
        return frame_times_s
