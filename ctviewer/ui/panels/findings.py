"""The model's findings, with those that are not detected collapsed into one line, and the cardiothoracic ratio."""

from functools import partial

from PySide6.QtWidgets import QWidget

from ctviewer.analysis.cardiothoracic import get_projection_warning
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.scope import NODULE_FINDING
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.urgency import sort_findings
from ctviewer.reporting.assertions import Status
from ctviewer.ui.panels.finding_row import FindingRow
from ctviewer.ui.widgets import connect_signals, create_button, create_column, create_label
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.nodule_review import step_nodules
from ctviewer.workspace.viewer.reader_work import get_proposed_calipers, get_user_calipers, toggle_assertion


def _get_sensitivities(result: SeriesResult) -> dict[str, float | None]:
    findings = (finding for model in result.models for finding in model.card.reported_findings)
    return {finding.name: finding.test_metrics.sensitivity for finding in findings if finding.test_metrics}


class FindingsPanel(QWidget):
    """A click on a row toggles that finding's heat map or, if it has a segment instead, goes to its widest slice."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._displayed_assertions: object = None
        self.rows: dict[str, FindingRow] = {}
        self._shows_undetected = False
        self.undetected_toggle = create_button("", self._toggle_undetected, "link")
        self.undetected_toggle.setFixedHeight(self.fontMetrics().height() + 6)
        self._ordered_widgets: list[QWidget] = [self.undetected_toggle]
        self._rows_layout = create_column(self.undetected_toggle, spacing=2)
        self.ratio = create_label(wrap=True)
        self.ratio.setToolTip("Drag the ends of the calipers to correct it. Delete restores the model's.")
        self.ratio_note = create_label(role="muted", wrap=True)
        self.setLayout(create_column(self._rows_layout, self.ratio, self.ratio_note))
        connect_signals(self._on_view_changed, session.viewports.view_changed)

    def _on_view_changed(self) -> None:
        view_model = self._session.viewports.active_view_model
        if view_model and view_model.report.value.assertions != self._displayed_assertions:
            self.refresh()
        else:
            self._refresh_ratio()

    def _select_finding(self, name: str) -> None:
        view_model = self._session.viewports.active_view_model
        result = view_model.layers.corrected_result if view_model else None
        if not (view_model and result and result.card):
            return
        if name in result.card.logit_names:
            is_selected = view_model.layers.heatmap_class == name and not view_model.nodules.shows_saliency
            view_model.layers.select_heatmap_class((is_selected and result.most_probable_abnormal_class) or name)
            return
        if name == NODULE_FINDING:
            step_nodules(view_model, 1)
        self._session.settings.change(show_contours=True)
        for segment in result.segments:
            if segment.description.name == name and (region := segment.compute_mask()).mask.size:
                view_model.cursor.set_slice_index(region.largest_slice_index)
        self.refresh()

    def _toggle_assertion(self, name: str, status: Status) -> None:
        if view_model := self._session.viewports.active_view_model:
            toggle_assertion(view_model, name, status)
        self.refresh()

    def _toggle_undetected(self) -> None:
        self._shows_undetected = not self._shows_undetected
        self.refresh()

    def _create_row(self, name: str) -> FindingRow:
        row = FindingRow(partial(self._toggle_assertion, name))
        row.setParent(self)
        row.clicked.connect(lambda: self._select_finding(name))
        return row

    def _arrange_rows(self, findings: dict[str, FindingPrediction]) -> None:
        """Lay out a row for each of the sorted `findings`, with the toggle above those that are not detected."""
        self.rows |= {name: self._create_row(name) for name in findings if name not in self.rows}
        widgets: list[QWidget] = [self.rows[name] for name in findings]
        widgets.insert(sum(finding.status != "absent" for finding in findings.values()), self.undetected_toggle)
        if widgets != self._ordered_widgets:
            for widget in self._ordered_widgets:
                self._rows_layout.removeWidget(widget)
            for widget in widgets:
                self._rows_layout.addWidget(widget)
            self._ordered_widgets = widgets
        for name, row in self.rows.items():
            row.setVisible(name in findings and (self._shows_undetected or findings[name].status != "absent"))

    def _refresh_toggle(self, findings: dict[str, FindingPrediction]) -> None:
        titles = [finding.title for finding in findings.values() if finding.status == "absent"]
        arrow = "\u25be" if self._shows_undetected else "\u25b8"
        self.undetected_toggle.setText(f"{arrow} Not detected ({len(titles)})")
        self.undetected_toggle.setToolTip(f"{', '.join(titles).capitalize()}.\nNot detected does not mean excluded.")
        self.undetected_toggle.setVisible(bool(titles))

    def refresh(self) -> None:
        """Show the findings of the active series."""
        view_model = self._session.viewports.active_view_model
        result = (view_model.nodules.displayed_result if view_model else None) or SeriesResult()
        findings = sort_findings(result.findings)
        assertions = self._displayed_assertions = view_model.report.value.assertions if view_model else {}
        heatmap_class = view_model.layers.heatmap_class if view_model else None
        sensitivities = _get_sensitivities(result)
        self._arrange_rows(findings)
        self._refresh_toggle(findings)
        for name, finding in findings.items():
            self.rows[name].show_finding(finding, sensitivities.get(name), heatmap_class == name, assertions.get(name))
        self._refresh_ratio()

    def _refresh_ratio(self) -> None:
        view_model = self._session.viewports.active_view_model
        user_calipers = get_user_calipers(view_model) if view_model else None
        calipers = user_calipers or (get_proposed_calipers(view_model) if view_model else None)
        note = get_projection_warning(view_model.series.header.metadata) if view_model and calipers else ""
        if calipers:
            text = f"Cardiothoracic ratio {calipers.ratio:.2f}"
            self.ratio.setText(f"{text} (yours)" if user_calipers else text)
        self.ratio.setVisible(calipers is not None)
        self.ratio_note.setText(note)
        self.ratio_note.setVisible(bool(note))
        self.setVisible(calipers is not None or any(not widget.isHidden() for widget in self._ordered_widgets))
