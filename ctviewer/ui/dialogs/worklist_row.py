"""One study in the worklist's table."""

import html
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTreeWidgetItem

from ctviewer.analysis.opacities import OPACITY_TITLES
from ctviewer.errors import redact_paths
from ctviewer.inference.models.findings import SCORE_NOTE
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.scope import NODULE_FINDING
from ctviewer.inference.results.summary import ResultSummary
from ctviewer.inference.results.urgency import sort_findings
from ctviewer.records.reviews import Review
from ctviewer.records.worklist import WorklistEntry
from ctviewer.ui import theme
from ctviewer.workspace.worklist import get_study_time_key

COLUMN_WIDTHS_PX = {
    "Study time": 120,
    "Patient": 150,
    "ID": 85,
    "Series": 110,
    "Read": 65,
    "Your label": 80,
    "Agreement": 85,
    "Result": 255,
}
"""The fixed columns. They are followed by one column for each score, and by the note."""
_RESULT_COLUMN = len(COLUMN_WIDTHS_PX) - 1
_AGREEMENT_COLUMN = list(COLUMN_WIDTHS_PX).index("Agreement")
_MIN_TOOLTIP_LENGTH = 17
NODULE_COLUMN_TITLE = "Largest nodule"
FINDINGS_COLUMN_TITLE = "Findings and scores"
_AGREEMENT_TEXTS = {True: "Agreed", False: "Disagreed", None: ""}


@dataclass(frozen=True)
class ScoreCell:
    """The content of a cell in a score column."""

    value: float
    text: str
    is_present: bool = False
    tooltip: str = ""


def _build_nodule_cell(summary: ResultSummary) -> ScoreCell:
    if summary.largest_nodule_mm is None:
        return ScoreCell(0, "none", tooltip="No nodule was detected. That does not exclude one.")
    sizes = ", ".join(f"{nodule.long_axis_mm:.0f} mm ({nodule.probability:.0%})" for nodule in summary.nodules or ())
    tooltip = f"Long axis and probability: {sizes}"
    return ScoreCell(summary.largest_nodule_mm, f"{summary.largest_nodule_mm:.0f} mm", True, tooltip)


def _build_finding_cell(finding: FindingPrediction) -> ScoreCell:
    """A finding that is not detected shows no number. One that was stored without a score shows its probability."""
    tooltip = f"{finding.description}: {finding.status_text}, probability {finding.probability:.1%}."
    is_present = finding.status == "present"
    if finding.score is None:
        return ScoreCell(finding.probability, f"{finding.probability:.0%}", is_present, tooltip)
    text = {"present": finding.score_text, "unsure": f"{finding.score_text}?", "absent": "\u2013"}[finding.status]
    return ScoreCell(finding.score, text, is_present, f"{tooltip} Score {finding.score_text}. {SCORE_NOTE}")


def _build_finding_list_cell(findings: list[FindingPrediction]) -> ScoreCell:
    """Return a cell that lists the detected and the borderline ones among the sorted `findings`."""
    listed = [finding for finding in findings if finding.status != "absent"]
    text = ", ".join(f"{finding.title} {_build_finding_cell(finding).text}" for finding in listed)
    sentences = [f"{finding.description}: {finding.status_text}." for finding in listed]
    top_score = max(finding.score or 0 for finding in findings)
    return ScoreCell(top_score, text or "None detected", tooltip=" ".join([*sentences, SCORE_NOTE]))


def build_score_cells(summary: ResultSummary) -> dict[str, ScoreCell]:
    """Return the cells of `summary` that depend on the model, by column title."""
    cells = {
        title: ScoreCell(probability, f"{probability:.0%}")
        for title, probability in summary.abnormal_probabilities.items()
    }
    findings = dict(summary.findings)
    if summary.nodules is not None:
        cells[NODULE_COLUMN_TITLE] = _build_nodule_cell(summary)
        findings.pop(NODULE_FINDING, None)
    scored_findings = [finding for finding in sort_findings(findings).values() if finding.score is not None]
    if len(scored_findings) > 1:
        cells[FINDINGS_COLUMN_TITLE] = _build_finding_list_cell(scored_findings)
    for name in sorted(findings, key=TERMINOLOGY.get_urgency, reverse=True):
        cells[findings[name].title] = _build_finding_cell(findings[name])
    if total_opacity := summary.opacities.get("both"):
        tooltip = ", ".join(
            f"{OPACITY_TITLES[region]} {' '.join(opacity.formatted_values).strip()}"
            for region, opacity in summary.opacities.items()
        )
        cells["Lung affected"] = ScoreCell(
            total_opacity.percent / 100, total_opacity.formatted_values[1], tooltip=tooltip
        )
    if ratio := summary.cardiothoracic_ratio:
        cells["CTR"] = ScoreCell(ratio, f"{ratio:.2f}", tooltip=f"Cardiothoracic ratio. {summary.ratio_note}")
    return cells


def _compute_agreement(summary: ResultSummary, review: Review) -> bool | None:
    return review.agrees_with({name: finding.status for name, finding in summary.findings.items()})


def _format_result(summary: ResultSummary) -> str:
    if summary.state == "waiting":
        return "Waiting"
    if summary.state == "analysed":
        return summary.summary
    return f"Not analysed: {summary.state}"


def _format_fixed_columns(summary: ResultSummary, review: Review, hide_patient: bool) -> list[str]:
    patient_texts = [summary.study_time, summary.patient or Path(summary.source).name, summary.patient_id]
    if hide_patient:
        patient_texts = ["(hidden)"] * len(patient_texts)
    slice_count_text = f"{summary.slice_count} slices" if summary.slice_count > 1 else ""
    return [
        *patient_texts,
        ", ".join(filter(None, (summary.modality, slice_count_text, summary.series_description))),
        "Done" if review.done else "Unread",
        review.label,
        _AGREEMENT_TEXTS[_compute_agreement(summary, review)],
        _format_result(summary),
    ]


def _format_note(summary: ResultSummary, hide_patient: bool) -> str:
    note = " ".join(dict.fromkeys(filter(None, (summary.reason, summary.warnings))))
    return redact_paths(note) if hide_patient else note


class WorklistRow(QTreeWidgetItem):
    """The table row of one `WorklistEntry`."""

    def __init__(self, entry: WorklistEntry) -> None:
        super().__init__()
        self.entry = entry
        self.review = Review()
        self.is_flagged = False
        self.has_disagreement = False
        self._sort_keys: list[tuple] = []

    def set_content(
        self, entry: WorklistEntry, summary: ResultSummary, review: Review, score_titles: list[str], hide_patient: bool
    ) -> None:
        """Show `summary` and `review` for `entry`, with one score column for each of `score_titles`."""
        self.entry = entry
        self.review = review
        self.has_disagreement = _compute_agreement(summary, review) is False
        cells_by_title = build_score_cells(summary)
        score_cells = [cells_by_title.get(title) for title in score_titles]
        texts = [
            *_format_fixed_columns(summary, review, hide_patient),
            *(cell.text if cell else "" for cell in score_cells),
            _format_note(summary, hide_patient),
        ]
        time_key = get_study_time_key(entry)
        self._sort_keys = [(text.casefold(), time_key) for text in texts]
        self._sort_keys[0] = time_key
        self._sort_keys[_RESULT_COLUMN] = (-summary.urgency, -(summary.largest_nodule_mm or 0), time_key)
        tooltips = {column: text for column, text in enumerate(texts) if len(text) >= _MIN_TOOLTIP_LENGTH}
        if summary.state == "analysed":
            tooltips[_RESULT_COLUMN] = f"{texts[_RESULT_COLUMN]}. {summary.note}"
        for column, cell in enumerate(score_cells, _RESULT_COLUMN + 1):
            # Ascending order puts the highest score first, and the rows without a score last.
            self._sort_keys[column] = (-cell.value if cell else 1, time_key)
            is_present = cell is not None and cell.is_present
            self._set_style(column, is_present, theme.WARNING if is_present else theme.TEXT)
            if cell and cell.tooltip:
                tooltips[column] = cell.tooltip
        for column, text in enumerate(texts):
            self.setText(column, text)
            self.setToolTip(column, f"<p>{html.escape(tooltips[column])}</p>" if column in tooltips else "")
        self.is_flagged = summary.urgency > 0
        state_colors = {"waiting": theme.MUTED, "analysed": theme.TEXT}
        self._set_style(_RESULT_COLUMN, self.is_flagged, state_colors.get(summary.state, theme.WARNING))

    def hide_result(self) -> None:
        """Remove the model's result from the cells, tooltips and filters until `set_content`. The sort keys stay."""
        self.is_flagged = False
        self.has_disagreement = False
        for column in range(_AGREEMENT_COLUMN, len(self._sort_keys)):
            self.setText(column, "(hidden)" if column == _RESULT_COLUMN else "")
            self.setToolTip(column, "")
            self._set_style(column, False, theme.MUTED)

    def contains_text(self, search_text: str) -> bool:
        """Return whether any cell contains `search_text`, ignoring case."""
        return any(search_text.casefold() in self.text(column).casefold() for column in range(len(self._sort_keys)))

    def _set_style(self, column: int, is_bold: bool, color: QColor) -> None:
        font = self.font(column)
        font.setBold(is_bold)
        self.setFont(column, font)
        self.setForeground(column, color)

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        assert isinstance(other, WorklistRow)
        column = self.treeWidget().sortColumn()
        return self._sort_keys[column] < other._sort_keys[column]
