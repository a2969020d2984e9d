"""The lesions that are carried between two displayed studies, for the reader to confirm."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QWidget

from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.reporting.follow_up_text import format_response, format_size
from ctviewer.reporting.growth import Change, LesionSize
from ctviewer.reporting.study_report import ReportEntry
from ctviewer.reporting.tracking import build_history, get_lesion_size
from ctviewer.ui.widgets import (
    LayoutItem,
    Placeholder,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
    escape_mnemonics,
    wrap_layout,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer import lesion_decisions
from ctviewer.workspace.viewer.lesion_proposals import Proposal
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_TITLE_WIDTH_PX = 135
_POINTING_HINTS = {
    "lesion": "Click it in the current study. Esc cancels.",
    "arrow": "Draw an arrow at its site in the current study. Esc cancels.",
}


def _get_size(
    view_model: SeriesViewModel, entry: ReportEntry | None, proposed_lesion: Lesion | None
) -> LesionSize | None:
    """Return the stored size of `entry` or, without one, the size of `proposed_lesion` on `view_model`."""
    header = view_model.series.header
    if entry:
        return get_lesion_size(entry, header.metadata.study_date)
    return LesionSize.from_lesion(proposed_lesion, header) if proposed_lesion else None


def _format_title(entry: ReportEntry) -> str:
    """Return the reader's name for the lesion `entry` or, without one, its type and lobe."""
    description = entry.annotation.lesion_description
    if entry.annotation.name or not (description and description.lobe):
        return entry.annotation.title
    return f"{description.title.removesuffix(' nodule')}, {description.lobe}"


class FollowUpPanel(QWidget):
    """It is hidden unless the reported study has a lesion to confirm, earlier lesions or targets."""

    row_selected = Signal(QWidget)
    """Emitted with the row of a newly selected proposal, once it has its position."""

    def __init__(self, session: Session, show_table: Callable[[], object]) -> None:
        super().__init__()
        self._session = session
        self._tracker = session.lesion_tracker
        self._displayed_state: object = None
        self._selected_id: str | None = None
        self.rows = Placeholder()
        self.table_button = create_button("Table and chart\u2026", show_table, "link")
        self.table_button.setToolTip("The lesions in all studies (Ctrl+U)")
        heading = create_row(create_label("FOLLOW-UP", "heading"), None, self.table_button)
        self.setLayout(create_column(heading, self.rows))
        viewports = session.viewports
        connect_signals(self._refresh, viewports.series_changed, viewports.view_changed, self._tracker.changed)
        self.hide()

    def _refresh(self) -> None:
        tracker = self._tracker
        view_model = self._session.follow_up.reported_view_model
        report = view_model.report.value if view_model and view_model.series.header.hounsfield else None
        state = (
            report and (report.entries, report.prior_studies),
            tracker.proposals,
            tracker.selected_id,
            tracker.pointing_request,
            view_model and view_model.annotations.selected_id,
        )
        if state == self._displayed_state:
            return
        self._displayed_state = state
        rows = {proposal.id: self._create_row(proposal) for proposal in tracker.proposals}
        parts: list[LayoutItem] = [*rows.values()]
        if tracker.proposals:
            parts.append(create_label("U: next.  Shift+U: confirm.", "muted", wrap=True))
        if view_model and report:
            history = build_history(report, view_model.series.header.metadata.study_date)
            missing_count = sum(track.status == "not yet measured" for track in history.tracks)
            if missing_count and not tracker.pair:
                subject = "1 earlier lesion is" if missing_count == 1 else f"{missing_count} earlier lesions are"
                text = f"{subject} not yet measured. Open the prior and press Ctrl+4."
                parts.append(create_label(text, "muted", wrap=True))
            if not tracker.proposals and (response := format_response(history)):
                parts.append(create_label(response, wrap=True))
        self.rows.set_parts(parts)
        self.setVisible(bool(parts or (report and report.prior_studies)))
        if tracker.selected_id in rows:
            QTimer.singleShot(0, self.rows.content, partial(self._announce_row, rows[tracker.selected_id]))

    def _announce_row(self, row: QWidget) -> None:
        if row.isVisible() and self._selected_id != self._tracker.selected_id:
            self._selected_id = self._tracker.selected_id
            self.row_selected.emit(row)

    def _create_row(self, proposal: Proposal) -> QWidget:
        assert self._tracker.pair
        current, prior = self._tracker.pair
        match = proposal.match
        size = _get_size(current, proposal.current_entry, match.current)
        prior_size = _get_size(prior, proposal.prior_entry, match.prior)
        change = Change(prior_size, size) if prior_size and size else None
        status = "" if match.reason else change.status if change else match.status
        is_selected = proposal.id == self._tracker.selected_id
        number = (prior if proposal.prior_entry else current).report.value.get_number(proposal.id)
        title_text = self.fontMetrics().elidedText(
            f"{number}  {_format_title(proposal.entries[0])}", Qt.TextElideMode.ElideRight, _TITLE_WIDTH_PX
        )
        title = create_button(escape_mnemonics(title_text), partial(self._tracker.select_proposal, proposal), "link")
        font = title.font()
        font.setBold(is_selected)
        title.setFont(font)
        percent_text = f" {change.volume_ratio - 1:+z.0%}" if change else ""
        status_label = create_label(
            status and f"{status}{percent_text}", "present" if status in ("grown", "new") else "muted"
        )
        lines = [f"{name} {format_size(item)}" for name, item in (("Was", prior_size), ("Now", size)) if item]
        parts: list[LayoutItem] = [create_row(title, None, status_label), create_label("\n".join(lines), wrap=True)]
        if note := self._format_note(proposal, size, prior_size):
            parts.append(create_label(note, "muted", wrap=True))
        request = self._tracker.pointing_request
        if request and request.prior_entry.id == proposal.id:
            parts.append(create_label(_POINTING_HINTS[request.tool], "warning", wrap=True))
        else:
            parts += self._create_actions(proposal, current, prior)
        return wrap_layout(create_column(*parts, spacing=2))

    def _format_note(self, proposal: Proposal, size: LesionSize | None, prior_size: LesionSize | None) -> str:
        if proposal.match.reason:
            return proposal.match.reason
        if not (size and prior_size):
            return "The prior shows only lung there." if size else "Its site now shows only lung."
        if size.is_uncertain or prior_size.is_uncertain:
            return "A segmentation is uncertain."
        return "" if proposal.prior_entry else "Confirming adds it to the prior's findings."

    def _create_actions(self, proposal: Proposal, current: SeriesViewModel, prior: SeriesViewModel) -> list[LayoutItem]:
        tracker = self._tracker
        match = proposal.match
        prior_entry = proposal.prior_entry
        is_absent = not (match.reason or match.change)
        buttons = []
        if proposal.can_be_confirmed:
            buttons.append(create_button("Confirm", partial(tracker.confirm_proposal, proposal), "compact"))
        if prior_entry:
            buttons.append(create_button("Point to it", partial(tracker.request_pointing, proposal, "lesion"), "link"))
            if not is_absent:
                buttons.append(create_button("Resolved", partial(tracker.resolve_proposal, proposal), "link"))
        elif not is_absent:
            prior_date = prior.series.header.metadata.study_date
            mark_new = partial(lesion_decisions.set_absent_date, current, proposal.id, prior_date)
            buttons.append(create_button("It is new", mark_new, "link"))
        rows: list[LayoutItem] = [create_row(*buttons, None, spacing=8)]
        selected_id = current.annotations.selected_id
        unrelated_entries = (other.current_entry for other in tracker.proposals if other is not proposal)
        selected = next((entry for entry in unrelated_entries if entry and entry.id == selected_id), None)
        if prior_entry and selected:
            pair = partial(lesion_decisions.pair_entries, current, selected, prior_entry)
            text = f"It is finding {current.report.value.get_number(selected.id)}"
            rows.append(create_row(create_button(text, pair, "link"), None))
        return rows
