"""A session without a window, for tests of the models."""

import queue

from ctviewer.analysis.annotations import Annotation
from ctviewer.workspace.session import Session


class HeadlessSession:
    def __init__(self, **options):
        self._pending_callbacks = queue.SimpleQueue()
        self.session = Session(self._pending_callbacks.put, **options)

    def wait_until(self, condition):
        while not condition():
            self._pending_callbacks.get(timeout=120)()

    def wait_until_idle(self, wait_for_analysis=False):
        session = self.session
        self.wait_until(
            lambda: (
                not (
                    session.busy
                    if wait_for_analysis
                    else session.series_opener.loader.busy or session.report_importer.busy
                )
            )
        )
        return self.session.viewports.active_view_model

    def open_paths(self, *paths, wait_for_analysis=False):
        self.session.series_opener.open_paths(paths)
        return self.wait_until_idle(wait_for_analysis)

    def add_to_worklist(self, *paths):
        """Add `paths` to the worklist, and return its rows once they are analyzed."""
        self.session.worklist.add_paths(paths)
        self.wait_until(lambda: not self.session.worklist.running)
        return list(self.session.worklist.entries.values())

    def add_ruler(self, length=2):
        view_model = self.session.viewports.active_view_model
        view_model.annotations.commit(
            Annotation("ruler", 0, view_model.cursor.slice_index, ((0.5, 1.0), (0.5 + length, 1.0)))
        )

    def flush_events(self):
        """Do what the window's autosave timer does, and run the pending callbacks."""
        self.session.autosave.flush_changes()
        self.session.autosave.wait()
        while not self._pending_callbacks.empty():
            self._pending_callbacks.get()()
