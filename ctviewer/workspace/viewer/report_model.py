"""The editable state of one study's report, with undo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import msgspec
from psygnal import Signal

from ctviewer.analysis.lesions.description import LesionOverrides
from ctviewer.analysis.measurements import ImageLocation, Measurement
from ctviewer.reporting.assertions import Assertion
from ctviewer.reporting.guidelines.inputs import GuidelineInputs
from ctviewer.reporting.study_report import DecisionEntry, ReportEntry, StudyReport

MAX_NAME_LENGTH = 200


def _omit_measurement(entry: ReportEntry | None) -> ReportEntry | None:
    """Return `entry` without the values that can change while the reader does not edit it."""
    if entry is None:
        return None
    annotation = msgspec.structs.replace(
        entry.annotation,
        measurement=Measurement(),
        location=ImageLocation(),
        is_provisional=False,
        lesion_properties=msgspec.structs.replace(entry.annotation.lesion_properties, lobe=None, is_near_fissure=False),
    )
    return replace(entry, annotation=annotation)


class _EntryChange(NamedTuple):
    """One change of one entry. None means that the entry does not exist."""

    annotation_id: str
    before: ReportEntry | None
    after: ReportEntry | None

    def is_current(self, report: StudyReport) -> bool:
        return _omit_measurement(report.get_entry(self.annotation_id)) == _omit_measurement(self.after)

    def revert_report(self, report: StudyReport) -> StudyReport:
        return report.put_entry(self.before) if self.before else report.remove_entry(self.annotation_id)

    def swap_states(self) -> _EntryChange:
        return _EntryChange(self.annotation_id, self.after, self.before)


class _DecisionChange(NamedTuple):
    """The addition or the removal of one nodule decision."""

    decision_id: str
    before: DecisionEntry | None
    after: DecisionEntry | None

    def is_current(self, report: StudyReport) -> bool:
        return report.get_decision(self.decision_id) == self.after

    def revert_report(self, report: StudyReport) -> StudyReport:
        return report.put_decision(self.before) if self.before else report.remove_decision(self.decision_id)

    def swap_states(self) -> _DecisionChange:
        return _DecisionChange(self.decision_id, self.after, self.before)


_UndoStep = list[_EntryChange | _DecisionChange]


class ReportModel:
    """Each displayed series has one. Those of one study are kept equal through the records."""

    changed = Signal()
    """`value` changed, by an edit or by loading."""
    edited = Signal(object)
    """Emitted with this model when `value` has a change that must be saved."""

    def __init__(self) -> None:
        self.value = StudyReport()
        self._undo_stack: list[_UndoStep] = []
        self._redo_stack: list[_UndoStep] = []

    def load_value(self, report: StudyReport) -> None:
        """Show the stored `report`."""
        if report != self.value:
            self.value = report
            self.changed.emit()

    def edit_value(self, report: StudyReport) -> None:
        """Replace `value` with `report` and have it saved, without an undo step."""
        if report != self.value:
            self.value = report
            self.changed.emit()
            self.edited.emit(self)

    def set_impression(self, impression: str) -> None:
        """Set the text of the impression."""
        self.edit_value(replace(self.value, impression=impression))

    def set_guideline(self, inputs: GuidelineInputs) -> None:
        """Replace the reader's inputs to the guideline."""
        self.edit_value(replace(self.value, guideline=inputs))

    def set_pixel_scale(self, pixel_scale_mm: float | None) -> None:
        """Calibrate the displayed series, or restore the file's pixel spacing if `pixel_scale_mm` is None."""
        self.edit_value(replace(self.value, pixel_scale_mm=pixel_scale_mm))

    def put_assertion(self, assertion: Assertion) -> None:
        """Add `assertion`, replacing any other on its finding."""
        self.edit_value(replace(self.value, assertions={**self.value.assertions, assertion.finding: assertion}))

    def remove_assertion(self, finding: str) -> None:
        """Withdraw the assertion on `finding`."""
        assertions = {name: assertion for name, assertion in self.value.assertions.items() if name != finding}
        self.edit_value(replace(self.value, assertions=assertions))

    def put_entry(self, entry: ReportEntry) -> None:
        """Add `entry` or replace the one with its ID, as one undo step."""
        self._record_step(entry.id, self.value.put_entry(entry))

    def remove_entry(self, annotation_id: str) -> None:
        """Delete the entry `annotation_id`, as one undo step."""
        self._record_step(annotation_id, self.value.remove_entry(annotation_id))

    def rename_entry(self, annotation_id: str, name: str) -> None:
        """Set the name of the entry `annotation_id`, if it still exists."""
        if entry := self.value.get_entry(annotation_id):
            annotation = msgspec.structs.replace(entry.annotation, name=name.strip()[:MAX_NAME_LENGTH])
            self.put_entry(replace(entry, annotation=annotation))

    def set_lesion_overrides(self, annotation_id: str, overrides: LesionOverrides) -> None:
        """Replace the reader's values of the lesion `annotation_id`, if it still exists."""
        if entry := self.value.get_entry(annotation_id):
            self.put_entry(replace(entry, annotation=msgspec.structs.replace(entry.annotation, overrides=overrides)))

    def set_prior_lesion(self, annotation_id: str, prior_lesion_id: str | None) -> None:
        """Pair the lesion `annotation_id` with `prior_lesion_id`, or unpair it if that is None."""
        if entry := self.value.get_entry(annotation_id):
            self.put_entry(replace(entry, prior_lesion_id=prior_lesion_id, outdated_pairing=None))

    def add_decision(self, entry: DecisionEntry) -> None:
        """Add the new nodule decision `entry`, as one undo step."""
        self._record_change(_DecisionChange(entry.decision.id, None, entry), self.value.put_decision(entry))

    def remove_decision(self, decision_id: str) -> None:
        """Withdraw the nodule decision `decision_id`, as one undo step."""
        change = _DecisionChange(decision_id, self.value.get_decision(decision_id), None)
        self._record_change(change, self.value.remove_decision(decision_id))

    @contextmanager
    def group_changes(self) -> Iterator[None]:
        """Merge the undo steps of the block into one. Each must concern a different entry or decision."""
        step_count = len(self._undo_stack)
        yield
        if steps := self._undo_stack[step_count:]:
            self._undo_stack[step_count:] = [[change for step in steps for change in step]]

    def _record_step(self, annotation_id: str, report: StudyReport) -> None:
        change = _EntryChange(annotation_id, self.value.get_entry(annotation_id), report.get_entry(annotation_id))
        self._record_change(change, report)

    def _record_change(self, change: _EntryChange | _DecisionChange, report: StudyReport) -> None:
        if report != self.value:
            self._undo_stack.append([change])
            self._redo_stack.clear()
            self.edit_value(report)

    def undo(self) -> None:
        """Revert the last change of an entry or a nodule decision."""
        self._revert_step(self._undo_stack, self._redo_stack)

    def redo(self) -> None:
        """Reapply the last change that was undone."""
        self._revert_step(self._redo_stack, self._undo_stack)

    def _revert_step(self, stack: list[_UndoStep], opposite_stack: list[_UndoStep]) -> None:
        """Revert the top of `stack`, unless another viewport or window has changed any part of it since."""
        if not stack:
            return
        step = stack.pop()
        report = self.value
        if all(change.is_current(report) for change in step):
            opposite_stack.append([change.swap_states() for change in step])
            for change in step:
                report = change.revert_report(report)
            self.edit_value(report)
