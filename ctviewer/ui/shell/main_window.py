"""The main window: the series browser, the viewport grid and the side panel."""

import traceback
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDropEvent
from PySide6.QtWidgets import QDialog, QFrame, QMainWindow, QScrollArea, QSplitter, QStackedWidget

from ctviewer.analysis.reformat import SLICE
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.services.error_log import log_unexpected_error
from ctviewer.services.worker_process import WorkerProcess
from ctviewer.ui.actions import file_menu, follow_up_menu, label_menu, measure_menu
from ctviewer.ui.actions.context import ActionContext
from ctviewer.ui.actions.exports import ExportActions
from ctviewer.ui.actions.tool_windows import ToolWindowManager
from ctviewer.ui.bindings import build_key_sheet
from ctviewer.ui.panels.assertions import AssertionsPanel
from ctviewer.ui.panels.follow_up import FollowUpPanel
from ctviewer.ui.panels.labels import LabelPanel
from ctviewer.ui.panels.lungs import LungPanel
from ctviewer.ui.panels.model_result import ModelResultPanel
from ctviewer.ui.panels.nodules import NodulePanel
from ctviewer.ui.panels.opacity import OpacityPanel
from ctviewer.ui.panels.report import ReportPanel
from ctviewer.ui.panels.segments import ImportedSegmentsPanel
from ctviewer.ui.shell.browser import SeriesBrowser
from ctviewer.ui.shell.menus import Menus
from ctviewer.ui.shell.pane import Pane
from ctviewer.ui.shell.viewport_grid import ViewportGrid
from ctviewer.ui.shell.welcome import WelcomePage
from ctviewer.ui.viewports.cine import CinePlayer
from ctviewer.ui.widgets import (
    accept_dropped_paths,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_progress_bar,
    create_row,
    show_message_box,
    wrap_layout,
)
from ctviewer.workspace.session import Session

_DECORATION_SIZE = QSize(16, 48)
"""Reserved for the title bar and borders, so that the status bar stays visible on a small screen."""
_DEFAULT_SIZE = QSize(1500, 940)
_AUTOSAVE_INTERVAL_MS = 250
"""The interval at which the view state is saved and the database is polled for other windows' changes."""


class MainThreadDispatcher(QObject):
    """Calls functions from any thread on the main thread, while `is_enabled` is True."""

    _dispatched = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = True
        self._dispatched.connect(self._run_callback, Qt.ConnectionType.QueuedConnection)

    def dispatch(self, callback: Callable[[], object]) -> None:
        """Queue a call of `callback` on the main thread."""
        self._dispatched.emit(callback)

    def _run_callback(self, callback: Callable[[], object]) -> None:
        if self.is_enabled:
            callback()


class MainWindow(QMainWindow):
    """Owns one `Session`, and closes it with the window."""

    def __init__(
        self,
        uses_records: bool = True,
        only_model: ModelBundle | None = None,
        inference_process: WorkerProcess | None = None,
    ) -> None:
        super().__init__()
        self._dispatcher = MainThreadDispatcher()
        self.session = session = Session(self._dispatcher.dispatch, uses_records, only_model, inference_process)
        self.tool_windows = ToolWindowManager(self, session)
        self._reported_errors: set[tuple] = set()
        self._is_discard_confirmed = False
        self.setWindowTitle("ctviewer")
        self.setAcceptDrops(True)
        self.browser = SeriesBrowser(session)
        self.viewport_grid = ViewportGrid(session)
        self._context = context = ActionContext(
            window=self,
            session=session,
            tool_windows=self.tool_windows,
            exports=ExportActions(self, session, self.viewport_grid.grab_screenshot),
            cine=CinePlayer(self, session.viewports),
            get_active_canvas=lambda: self.viewport_grid.active_pane,
            get_key_sheet=build_key_sheet,
        )
        session.label_controller.initials_needed.connect(partial(label_menu.ask_initials, context))
        self.menus = Menus(context)
        self.welcome = WelcomePage(context)
        self.nodule_panel = NodulePanel(session)
        self.model_result_panel = ModelResultPanel(session)
        self.lung_panel = LungPanel(session)
        self.label_panel = LabelPanel(session)
        self.opacity_panel = OpacityPanel(session)
        self.segments_panel = ImportedSegmentsPanel(session)
        self.assertions_panel = AssertionsPanel(session)
        self.follow_up_panel = FollowUpPanel(session, partial(follow_up_menu.show_table, context))
        self.report_panel = ReportPanel(
            session,
            partial(measure_menu.rename_annotation, context),
            partial(measure_menu.show_texture_features, context),
        )
        for pane in self.viewport_grid.panes.values():
            pane.right_clicked.connect(self.menus.show_context_menu)
        self._splitter = self._create_splitter()
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self._splitter)
        self.notification_label = create_label(wrap=True)
        self._banner = self._create_banner()
        central_layout = create_column(self._banner, self._pages, spacing=0)
        central_layout.setStretch(1, 1)
        self.setCentralWidget(wrap_layout(central_layout))
        self._populate_status_bar()
        connect_signals(
            self._refresh, session.studies.changed, session.viewports.series_changed, session.analyses.progressed
        )
        connect_signals(self._update_banner, session.notifications.changed, session.settings.changed)
        session.series_opener.loader.progressed.connect(self._show_progress)
        self._show_progress("", 0)
        self._refresh()
        if not self.restoreGeometry(session.settings.preferences.window_geometry):
            self.resize((self.screen().availableSize() - _DECORATION_SIZE).boundedTo(_DEFAULT_SIZE))
        if uses_records:
            session.series_opener.worklist_requested.connect(self.tool_windows.open_worklist)
        self._update_banner()
        self._autosave_timer = QTimer(self, interval=_AUTOSAVE_INTERVAL_MS)
        self._autosave_timer.timeout.connect(lambda: session.autosave.flush_changes())
        self._autosave_timer.start()

    def _create_banner(self) -> QFrame:
        banner = QFrame()
        banner.setProperty("role", "notice")
        layout = create_row(
            self.notification_label, create_button("Dismiss", self.session.notifications.dismiss, "quiet"), margin=6
        )
        layout.setStretch(0, 1)
        banner.setLayout(layout)
        return banner

    def _populate_status_bar(self) -> None:
        self._progress_label = create_label(role="muted")
        self.progress = create_progress_bar()
        self.progress.setFixedWidth(160)
        self.skipped_files_button = create_button("", partial(file_menu.show_skipped_files, self._context), "quiet")
        self.device_label = create_label(role="muted")
        disclaimer = create_label("  Research use only ", "muted")
        for widget in (self._progress_label, self.progress, self.skipped_files_button, self.device_label, disclaimer):
            self.statusBar().addPermanentWidget(widget)
        self.statusBar().setSizeGripEnabled(False)

    def _create_splitter(self) -> QSplitter:
        side_panel = QScrollArea(widgetResizable=True)
        side_panel.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        side_panel.setWidget(
            wrap_layout(
                create_column(
                    self.nodule_panel,
                    self.follow_up_panel,
                    self.report_panel,
                    self.model_result_panel,
                    self.assertions_panel,
                    self.opacity_panel,
                    self.segments_panel,
                    self.label_panel,
                    self.lung_panel,
                    None,
                    margin=12,
                    spacing=14,
                )
            )
        )
        self.follow_up_panel.row_selected.connect(side_panel.ensureWidgetVisible)
        side_panel.setMinimumWidth(230)
        side_panel.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        splitter = QSplitter(handleWidth=1)
        splitter.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # A click on a thumbnail or a panel also ends typing.
        for widget in (self.browser, self.viewport_grid, side_panel):
            splitter.addWidget(widget)
        splitter.setStretchFactor(1, 1)
        splitter.setCollapsible(1, False)
        splitter.setSizes([205, 900, 275])
        splitter.restoreState(self.session.settings.preferences.splitter)
        return splitter

    def _refresh(self) -> None:
        session = self.session
        has_studies = bool(session.studies.studies or session.viewports.visible_view_models)
        self._pages.setCurrentWidget(self._splitter if has_studies else self.welcome)
        skipped_count = len(session.studies.skipped_files)
        noun = "file" if skipped_count == 1 else "files"
        self.skipped_files_button.setText(f"{skipped_count:,} {noun} not opened")
        self.skipped_files_button.setVisible(skipped_count > 0)
        self.device_label.setText(
            session.analyses.device_name and f"Networks run on the {session.analyses.device_name}"
        )

    def _update_banner(self) -> None:
        text = self.session.notifications.text
        self.notification_label.setText(self.session.settings.redact_message(text))
        self._banner.setVisible(bool(text))

    def report_unexpected_error(self, error: BaseException) -> None:
        """Log and show `error` once per type and traceback, because an error in painting recurs with every frame."""
        signature = (type(error), *(line_number for _, line_number in traceback.walk_tb(error.__traceback__)))
        if signature not in self._reported_errors:
            self._reported_errors.add(signature)
            show_message_box(self, "ctviewer", f"{log_unexpected_error(error)}\n\nYour images have not been changed.")

    def _show_progress(self, description: str, fraction: float) -> None:
        self._progress_label.setText(description)
        self.progress.setVisible(bool(description))
        self.progress.setValue(round(fraction * self.progress.maximum()))

    def dragMoveEvent(self, event: QDropEvent) -> None:
        if event.source() is self.browser:
            event.accept()
        else:
            accept_dropped_paths(event)

    dragEnterEvent = dragMoveEvent

    def dropEvent(self, event: QDropEvent) -> None:
        if isinstance(pane := self.childAt(event.position().toPoint()), Pane):
            self.session.viewports.set_active_viewport(pane.viewport_index, SLICE)
        if event.source() is self.browser:
            self.session.series_opener.show_series(self.browser.dragged_sources)
        else:
            self.session.series_opener.open_paths(accept_dropped_paths(event))

    def _discard_and_close(self) -> None:
        self._is_discard_confirmed = True
        self.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._dispatcher.is_enabled and self.session.autosave.has_unsaved_work and not self._is_discard_confirmed:
            event.ignore()
            file_menu.confirm_discarding_work(self._context, self._discard_and_close)
            return
        if self._dispatcher.is_enabled:
            self.session.settings.change(
                window_geometry=bytes(self.saveGeometry().data()), splitter=bytes(self._splitter.saveState().data())
            )
            self._dispatcher.is_enabled = False
            self._autosave_timer.stop()
            for dialog in self.findChildren(QDialog):
                dialog.close()
                dialog.done(QDialog.DialogCode.Rejected)  # close() only hides a dialog that is retrieving.
            self.tool_windows.close()
            self.browser.stop()
            self.session.close()
        event.accept()
