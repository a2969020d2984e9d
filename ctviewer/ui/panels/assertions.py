"""The findings that the reader has asserted to be present or absent."""

from functools import partial

import msgspec
from PySide6.QtWidgets import QWidget

from ctviewer.reporting.assertions import LATERALITIES, ZONES, Assertion
from ctviewer.reporting.text import list_confirmed_assertions
from ctviewer.ui.panels.study_title import format_study_title
from ctviewer.ui.widgets import (
    LayoutItem,
    Placeholder,
    ValueComboBox,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.report_model import ReportModel

_LATERALITY_TITLES = {None: "No side"} | {laterality: laterality.capitalize() for laterality in LATERALITIES}
_ZONE_TITLES = {None: "No zone"} | {zone: f"{zone.capitalize()} zone" for zone in ZONES}


def _update_assertion(report: ReportModel, assertion: Assertion, field_name: str, value: str | None) -> None:
    report.put_assertion(msgspec.structs.replace(assertion, note="", **{field_name: value}))


def _create_remove_link(report: ReportModel, assertion: Assertion) -> QWidget:
    return create_button("Remove", partial(report.remove_assertion, assertion.finding), "link")


def _create_confirmed_row(report: ReportModel, assertion: Assertion) -> LayoutItem:
    title = create_row(
        create_label(f"{assertion.title}: {assertion.status}", wrap=True), _create_remove_link(report, assertion)
    )
    title.setStretch(0, 1)
    if assertion.status == "absent":
        return title
    laterality = ValueComboBox(partial(_update_assertion, report, assertion, "laterality"), _LATERALITY_TITLES, "Side")
    laterality.set_value(assertion.laterality)
    zone = ValueComboBox(partial(_update_assertion, report, assertion, "zone"), _ZONE_TITLES, "Zone")
    zone.set_value(assertion.zone)
    return create_column(title, create_row(laterality, zone), spacing=2)


def _create_unconfirmed_row(report: ReportModel, assertion: Assertion) -> LayoutItem:
    confirm = partial(_update_assertion, report, assertion, "status")
    buttons = [create_button(status.capitalize(), partial(confirm, status)) for status in ("present", "absent")]
    return create_column(
        create_label(f"{assertion.title}: present or absent?", "warning", wrap=True),
        create_label(f"{assertion.note} It is not reported until you confirm it.", "muted", wrap=True),
        create_row(*buttons, None, _create_remove_link(report, assertion)),
        spacing=2,
    )


class AssertionsPanel(QWidget):
    """It lies below the model's findings, so that adding a row does not move their buttons."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._displayed_state: object = None
        self.rows = Placeholder()
        self.setLayout(create_column(create_label("YOUR ASSESSMENT", "heading"), self.rows))
        connect_signals(
            self._refresh, session.viewports.series_changed, session.viewports.view_changed, session.settings.changed
        )
        self.hide()

    def _refresh(self) -> None:
        session = self._session
        view_model = session.viewports.active_view_model
        assertions = view_model.report.value.assertions if view_model else {}
        study_title = (
            format_study_title(session, view_model) if view_model and session.follow_up.is_prior(view_model) else ""
        )
        state = (view_model and view_model.report, assertions, study_title)
        if state == self._displayed_state:
            return
        self._displayed_state = state
        self.setVisible(bool(assertions))
        parts: list[LayoutItem] = [create_label(study_title, "warning", wrap=True)] if study_title else []
        if view_model:
            report = view_model.report
            unconfirmed = (assertion for assertion in assertions.values() if assertion.status == "unconfirmed")
            parts += [_create_unconfirmed_row(report, assertion) for assertion in unconfirmed]
            parts += [_create_confirmed_row(report, assertion) for assertion in list_confirmed_assertions(report.value)]
        self.rows.set_parts(parts)
