"""The worklist's panel: a table that fills as the studies are analyzed."""

from collections import Counter
from collections.abc import Callable
from typing import get_args

from PySide6.QtCore import Qt
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from ctviewer.errors import format_error_message
from ctviewer.export.results_csv import write_results_csv
from ctviewer.inference.results.nodule_filter import omit_summary_nodules
from ctviewer.inference.results.summary import State
from ctviewer.ui.dialogs.worklist_row import (
    COLUMN_WIDTHS_PX,
    FINDINGS_COLUMN_TITLE,
    NODULE_COLUMN_TITLE,
    WorklistRow,
    build_score_cells,
)
from ctviewer.ui.widgets import (
    Table,
    ValueComboBox,
    accept_dropped_paths,
    ask_output_path,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_progress_bar,
    create_row,
    show_message_box,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_FILTERS: dict[str, Callable[[WorklistRow], bool]] = {
    "All": lambda item: True,
    "Unread": lambda item: not item.review.done,
    "Done": lambda item: item.review.done,
    "Flagged by the model": lambda item: item.is_flagged,
    "Disagreed": lambda item: item.has_disagreement,
}
_SCORE_COLUMN_PADDING_PX = 22
_FINDINGS_COLUMN_WIDTH_PX = 330
_CAUTION = "A low score does not exclude disease. Each result's tooltip lists what was not assessed."


class WorklistPanel(QWidget):
    """The table of studies and their results. `viewer` receives the focus when a study is opened."""

    def __init__(self, viewer: QWidget, session: Session) -> None:
        super().__init__()
        self._viewer = viewer
        self._session = session
        self._worklist = session.worklist
        self._class_titles: set[str] = set()
        self._score_titles: list[str] = []
        self._hide_patient = session.settings.preferences.hide_patient
        self._blinded_keys: set[str] = set()
        """The rows of the displayed studies, while the viewer hides the model's results."""
        self._hide_nodules = session.settings.preferences.hide_nodules
        self._revealed_keys: set[str] = set()
        """The rows of the displayed studies whose nodules the reader has asked for."""
        self.rows: dict[str, WorklistRow] = {}
        self.setAcceptDrops(True)
        self._create_widgets()
        self._worklist.changed.connect(self._update_rows)
        self._worklist.progressed.connect(self._show_progress)
        self._worklist.failed.connect(self._show_error)
        connect_signals(self._on_settings_changed, session.settings.changed)
        viewports = session.viewports
        connect_signals(
            self._update_blinding, viewports.series_changed, viewports.layers_changed, session.settings.changed
        )
        self._update_columns()
        self._update_rows(list(self._worklist.entries))
        self._show_progress("", 0)

    def _create_widgets(self) -> None:
        self.table = Table()
        self.table.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        self.table.setSortingEnabled(True)
        self.table.itemActivated.connect(self._open_row)
        self.table.itemSelectionChanged.connect(self._update_controls)
        self.search_field = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.search_field.setFixedWidth(170)
        self.search_field.textChanged.connect(lambda: self._filter_all_rows())
        self.filter_choice = ValueComboBox(
            lambda _name: self._filter_all_rows(), {name: name for name in _FILTERS}, "Show"
        )
        self.unread_button = create_button("Mark unread", self._mark_selection_unread)
        self.run_button = create_button("", self._toggle_analysis)
        self.remove_button = create_button("Remove\u2026", self._confirm_removal)
        self.export_button = create_button("Export CSV\u2026", self._export_csv)
        self.summary_label = create_label()
        self._progress_label = create_label(role="muted")
        self._progress_bar = create_progress_bar()
        self._progress_bar.setFixedWidth(110)
        toolbar = create_row(
            create_button("Done, next (F12)", self.finish_and_open_next, "primary"),
            create_button("Add a folder\u2026", self._add_directory),
            self.unread_button,
            self.remove_button,
            self.export_button,
            None,
            self._progress_label,
            self._progress_bar,
            self.run_button,
            self.filter_choice,
            self.search_field,
        )
        footer = create_row(self.summary_label, None, create_label(_CAUTION, "muted"))
        self.setLayout(create_column(toolbar, self.table, footer, margin=8, spacing=5))

    def _show_error(self, error_message: str) -> None:
        show_message_box(self, "Worklist", self._session.settings.redact_message(error_message))

    def _on_settings_changed(self) -> None:
        preferences = self._session.settings.preferences
        if (preferences.hide_patient, preferences.hide_nodules) != (self._hide_patient, self._hide_nodules):
            self._hide_patient = preferences.hide_patient
            self._hide_nodules = preferences.hide_nodules
            self._update_rows(list(self.rows))

    def _find_displayed_keys(self, predicate: Callable[[SeriesViewModel], bool]) -> set[str]:
        """Return the keys of the studies that have a displayed series for which `predicate` is True."""
        view_models = filter(predicate, self._session.viewports.visible_view_models)
        entries = [self._worklist.find_entry(view_model.identity) for view_model in view_models if view_model.identity]
        return {entry.key for entry in entries if entry}

    def _find_blinded_keys(self) -> set[str]:
        return self._find_displayed_keys(lambda _view_model: not self._session.viewports.is_ai_visible)

    def _find_revealed_keys(self) -> set[str]:
        return self._find_displayed_keys(lambda view_model: self._hide_nodules and not view_model.nodules.is_hidden)

    def _update_blinding(self) -> None:
        changed_keys = self._blinded_keys ^ self._find_blinded_keys()
        changed_keys |= self._revealed_keys ^ self._find_revealed_keys()
        if changed_keys:
            self._update_rows(list(changed_keys))

    def _update_columns(self) -> None:
        """Set the column titles and widths. The table stays sorted by the column with the same title."""
        header = self.table.header()
        sort_title = self.table.headerItem().text(self.table.sortColumn())
        sort_order = header.sortIndicatorOrder()
        titles = [*COLUMN_WIDTHS_PX, *self._score_titles, "Note"]
        self.table.setHeaderLabels(titles)
        widths_px = list(COLUMN_WIDTHS_PX.values())
        for title in self._score_titles:
            title_width_px = self.fontMetrics().horizontalAdvance(title) + _SCORE_COLUMN_PADDING_PX
            widths_px.append(_FINDINGS_COLUMN_WIDTH_PX if title == FINDINGS_COLUMN_TITLE else title_width_px)
        for index, width_px in enumerate(widths_px):
            self.table.setColumnWidth(index, width_px)
        if sort_title in titles:
            header.setSortIndicator(titles.index(sort_title), sort_order)
        else:
            header.setSortIndicator(titles.index("Result"), Qt.SortOrder.AscendingOrder)

    def _update_rows(self, keys: list[str]) -> None:
        self._blinded_keys = self._find_blinded_keys()
        self._revealed_keys = self._find_revealed_keys()
        entries = self._worklist.entries
        summaries = [entries[key].summary for key in keys if key in entries]
        self._class_titles.update(title for summary in summaries for title in summary.abnormal_probabilities)
        new_titles = (title for summary in summaries for title in build_score_cells(summary))
        score_titles = list(dict.fromkeys([*sorted(self._class_titles), *self._score_titles, *new_titles]))
        score_titles.sort(key=lambda title: (title != NODULE_COLUMN_TITLE, title != FINDINGS_COLUMN_TITLE))
        have_columns_changed = score_titles != self._score_titles
        # Qt repositions a single changed row quickly, but for many rows one sort at the end is faster.
        defer_sorting = len(keys) > 1 or have_columns_changed
        if defer_sorting:
            self.table.setSortingEnabled(False)
        if have_columns_changed:
            self._score_titles = score_titles
            self._update_columns()
            keys = [*keys, *self.rows]
        for key in keys:
            self._update_row(key)
        if defer_sorting:
            self.table.setSortingEnabled(True)
        self._filter_rows([self.rows[key] for key in keys if key in self.rows])
        self._update_controls()

    def _update_row(self, key: str) -> None:
        entry = self._worklist.entries.get(key)
        if entry:
            item = self.rows.get(key) or WorklistRow(entry)
            self.rows[key] = item
            review = self._worklist.get_review(entry)
            summary = self._worklist.get_reviewed_summary(entry)
            if self._hide_nodules and key not in self._revealed_keys:
                summary = omit_summary_nodules(summary)
            item.set_content(entry, summary, review, self._score_titles, self._hide_patient)
            if key in self._blinded_keys:
                item.hide_result()
            if item.treeWidget() is None:
                self.table.addTopLevelItem(item)
        elif key in self.rows:
            self.table.invisibleRootItem().removeChild(self.rows.pop(key))

    def _filter_all_rows(self) -> None:
        self._filter_rows(list(self.rows.values()))

    def _filter_rows(self, items: list[WorklistRow]) -> None:
        search_text = self.search_field.text()
        passes_filter = _FILTERS[self.filter_choice.currentText()]
        for item in items:
            item.setHidden(not (item.contains_text(search_text) and passes_filter(item)))

    def _update_controls(self) -> None:
        state_counts = Counter(entry.summary.state for entry in self._worklist.entries.values())
        counts_text = ", ".join(f"{state_counts[state]:,} {state}" for state in get_args(State) if state_counts[state])
        selected_rows = self._get_selected_rows()
        self.summary_label.setText(
            f"{counts_text}. Double-click a row to open it." if counts_text else "Drop a folder of studies here."
        )
        self.run_button.setText("Cancel" if self._worklist.running else "Analyse the rest")
        self.run_button.setVisible(self._worklist.running or state_counts["waiting"] > 0)
        self.remove_button.setEnabled(bool(selected_rows))
        self.unread_button.setEnabled(any(item.review.done for item in selected_rows))
        self.export_button.setEnabled(bool(counts_text))

    def _show_progress(self, description: str, fraction: float) -> None:
        self._progress_label.setText(description)
        self._progress_bar.setVisible(bool(description))
        self._progress_bar.setValue(round(fraction * 1000))
        self._update_controls()

    def _toggle_analysis(self) -> None:
        if self._worklist.running:
            self._worklist.cancel()
        else:
            self._worklist.resume()

    def _open_row(self, item: WorklistRow) -> None:
        self.table.setCurrentItem(item)
        self._session.series_opener.open_entry(item.entry)
        next_row = self._find_next_unread_row(item)
        self._session.series_opener.prefetch_entry(next_row.entry if next_row else None)
        self._viewer.setFocus()

    def _get_selected_rows(self) -> list[WorklistRow]:
        return [item for item in self.table.selectedItems() if isinstance(item, WorklistRow) and not item.isHidden()]

    def _find_next_unread_row(self, current_row: WorklistRow | None) -> WorklistRow | None:
        """Return the first visible, unread row with a result after `current_row`, wrapping around to the top."""
        row_count = self.table.topLevelItemCount()
        start_index = self.table.indexOfTopLevelItem(current_row) + 1 if current_row else 0
        for offset in range(row_count):
            item = self.table.topLevelItem((start_index + offset) % row_count)
            assert isinstance(item, WorklistRow)
            has_result = item.entry.series_id is not None
            if has_result and item is not current_row and not item.review.done and not item.isHidden():
                return item
        return None

    def finish_and_open_next(self) -> None:
        """Mark the open study as read, close its patient, and open the next unread study."""
        view_model = self._session.viewports.view_models[0]
        if view_model and self._session.follow_up.is_prior(view_model):
            view_model = self._session.viewports.view_models[1]
        if view_model and not view_model.identity:
            return
        entry = self._worklist.find_entry(view_model.identity) if view_model and view_model.identity else None
        next_row = self._find_next_unread_row(self.rows.get(entry.key) if entry else None)
        if view_model and entry and entry.series_id is not None:
            if not self._worklist.set_done([entry], True):
                return
            self._session.close_patient(view_model.series.header)
        if next_row:
            self._open_row(next_row)
        else:
            self._session.notifications.show_message("No unread study with a result is left in the worklist.")

    def _mark_selection_unread(self) -> None:
        self._worklist.set_done([item.entry for item in self._get_selected_rows()], False)

    def _add_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Add a folder of studies"):
            self._worklist.add_paths([directory])

    def _confirm_removal(self) -> None:
        keys = [item.entry.key for item in self._get_selected_rows()]
        question = f"Remove {len(keys):,} from the worklist? The images are not deleted."
        show_message_box(self, "Worklist", question, lambda: self._worklist.remove_entries(keys))

    def _export_csv(self) -> None:
        if output_path := ask_output_path(self, "Export the worklist", "worklist.csv"):
            items = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
            summaries = [
                self._worklist.get_reviewed_summary(item.entry) for item in items if isinstance(item, WorklistRow)
            ]
            try:  # Without the byte order mark, Excel misreads names that are not ASCII.
                write_results_csv(output_path, summaries, "utf-8-sig")
            except OSError as error:
                self._show_error(format_error_message(error))

    def dragMoveEvent(self, event: QDropEvent) -> None:
        accept_dropped_paths(event)

    dragEnterEvent = dragMoveEvent

    def dropEvent(self, event: QDropEvent) -> None:
        self._worklist.add_paths(accept_dropped_paths(event))
