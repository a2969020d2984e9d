"""Views of an evaluation report and of a comparison of two models."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtWidgets import QFileDialog, QGridLayout, QPushButton, QSpinBox, QTabWidget, QWidget

from ctviewer.errors import InputError, format_error_message
from ctviewer.export.evaluation_report import DEFAULT_SENSITIVITY, export_comparison, export_run
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.metrics import FindingMetrics
from ctviewer.storage import find_unused_path
from ctviewer.training.data.cases import ExcludedCase
from ctviewer.training.evaluation.comparison import Comparison
from ctviewer.training.evaluation.curves import create_comparison_charts, create_report_charts
from ctviewer.training.evaluation.report import CaseReference, EvaluationReport
from ctviewer.training.evaluation.report_tables import (
    build_cohort_table,
    build_operating_point_table,
    build_subgroup_table,
)
from ctviewer.ui import theme
from ctviewer.ui.plots import Plot
from ctviewer.ui.widgets import (
    MAX_TABLE_ROWS,
    Table,
    ValueComboBox,
    create_button,
    create_column,
    create_label,
    create_row,
    show_message_box,
    wrap_layout,
)
from ctviewer.workspace.session import Session

_MAX_MISCLASSIFIED_CASES = 100
_EMBEDDING_COLUMN_COUNT = 3


def create_export_button(parent: QWidget, write_results: Callable[[Path], None]) -> QPushButton:
    """Return a button that asks for a directory, and calls `write_results` with a new subdirectory of it."""

    def export_results() -> None:
        if directory := QFileDialog.getExistingDirectory(parent, "Select where to create the results folder"):
            try:
                output_directory = find_unused_path(Path(directory), "results")
                write_results(output_directory)
                text = (
                    f"The plots and tables are in the folder {output_directory.name}. "
                    "Its table of cases contains each file's name."
                )
            except (InputError, OSError) as error:
                text = format_error_message(error)
            show_message_box(parent, "Export", text)

    return create_button("Export\u2026", export_results)


def _create_table_page(table: Table, hint: str = "") -> QWidget:
    layout = create_column(table, margin=8)
    if hint:
        layout.addWidget(create_label(hint, "muted", wrap=True))
    return wrap_layout(layout)


def create_exclusions_page(exclusions: list[ExcludedCase], session: Session) -> QWidget:
    """Return a page that lists `exclusions`."""
    is_patient_hidden = session.settings.preferences.hide_patient
    table = Table("Reason", "Source")
    table.set_rows(
        (exclusion.reason, "" if is_patient_hidden else exclusion.source) for exclusion in exclusions[:MAX_TABLE_ROWS]
    )
    return _create_table_page(table)


def open_case(session: Session, model_directory: str, case: CaseReference) -> None:
    """Open `case` in the viewer, with the model in `model_directory`."""
    model = None
    with suppress(InputError):  # The model may have been removed since the run.
        model = open_model(Path(model_directory))
    if case.files:
        session.open_with_model(model, case.files, case.series_key, case.slice_index)


class ComparisonView(QWidget):
    """Shows the ROC curves of two models on the same cases, and the paired difference in AUC."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._charts = list(create_comparison_charts(comparison).values())
        self._plot = QWidget()
        table = Table().show_rows(comparison.table)
        table.setMaximumHeight(40 + 26 * min(len(self._charts), 4))
        chart_titles = {index: chart.title for index, chart in enumerate(self._charts)}
        chart_combo = ValueComboBox(self._show_chart, chart_titles, "Curves")
        export_button = create_export_button(self, partial(export_comparison, comparison))
        explanation = (
            "The difference is the second model's AUC minus the first's. "
            "It is not significant if its interval includes 0."
        )
        notes_label = create_label(" ".join([explanation, *comparison.reports[1].notes]), "muted", wrap=True)
        self._layout = create_column(
            table, notes_label, create_row(chart_combo, None, export_button), self._plot, margin=8
        )
        self.setLayout(self._layout)
        self._show_chart(0)

    def _show_chart(self, chart_index: int) -> None:
        previous_plot = self._plot
        self._plot = Plot.from_chart(self._charts[chart_index])
        self._layout.replaceWidget(previous_plot, self._plot)
        previous_plot.deleteLater()


class ReportTabs(QTabWidget):
    """Shows `report`. `apply_threshold` takes a target sensitivity, and sets the model's operating threshold."""

    def __init__(
        self, report: EvaluationReport, session: Session, apply_threshold: Callable[[float], None] | None = None
    ) -> None:
        super().__init__()
        self._report = report
        self._session = session
        sensitivity = report.card.training.settings.get("sensitivity") or DEFAULT_SENSITIVITY
        self._sensitivity_spin = QSpinBox(minimum=50, maximum=100, value=round(100 * sensitivity), suffix="%")
        self._sensitivity_spin.setKeyboardTracking(False)
        self._operating_point_table = Table()
        self._subgroup_table = Table()
        self.addTab(self._create_metrics_page(), "Metrics")
        if report.finding_metrics:
            self.addTab(self._create_findings_page(), "Findings")
        if report.development_splits:
            self.addTab(self._create_threshold_page(apply_threshold), "Threshold")
        self.addTab(
            wrap_layout(create_row(*map(Plot.from_chart, create_report_charts(report).values()), margin=8)), "Curves"
        )
        if any(case.metadata.keys() - {"date"} for case in report.test_split.case_references):
            threshold_text = "the selected threshold" if report.development_splits else "a probability of 0.5"
            hint = f"On the test cases, at {threshold_text}."
            self.addTab(_create_table_page(self._subgroup_table, hint), "Subgroups")
        self.addTab(_create_table_page(Table().show_rows(build_cohort_table(report))), "Cohort")
        if report.embeddings:
            self.addTab(self._create_embeddings_page(), "t-SNE")
        self.addTab(self._create_misclassified_page(), "Misclassified")
        if report.exclusions:
            self.addTab(create_exclusions_page(report.exclusions, session), "Excluded")
        self.export_button = create_export_button(
            self, lambda directory: export_run(report, directory, self._sensitivity)
        )
        self.setCornerWidget(self.export_button)
        self.currentChanged.connect(self._update_visible_table)
        self._sensitivity_spin.valueChanged.connect(self._update_visible_table)

    @property
    def _sensitivity(self) -> float:
        return self._sensitivity_spin.value() / 100

    @property
    def _is_patient_hidden(self) -> bool:
        return self._session.settings.preferences.hide_patient

    def _update_visible_table(self) -> None:
        """Fill these two tables only while they are visible, because their confidence intervals take a second."""
        for table, build_rows in (
            (self._operating_point_table, build_operating_point_table),
            (self._subgroup_table, build_subgroup_table),
        ):
            if self.currentWidget().isAncestorOf(table) and table.property("sensitivity") != self._sensitivity:
                table.setProperty("sensitivity", self._sensitivity)
                table.show_rows(build_rows(self._report, self._sensitivity))

    def _create_metrics_page(self) -> QWidget:
        report = self._report
        classification = report.card.classification
        self.metrics_table = Table(
            "Metric (95% CI)",
            f"By image or series ({report.case_metrics.case_count:,})",
            f"By {report.group_noun[:-1]} ({report.group_metrics.group_count:,})",
        )
        self.metrics_table.set_rows(report.metric_rows)
        confusion_table = Table("Confusion matrix", *(f"Predicted {name}" for name in classification.classes))
        confusion_table.set_rows(
            (f"Actual {name}", *counts)
            for name, counts in zip(classification.classes, report.case_metrics.confusion, strict=True)
        )
        needs_warning = classification.probabilities_only_reason or report.test_set_use_count > 1
        notes = [*report.notes, f"The model predicted a label for {report.case_metrics.coverage:.0%} of the cases."]
        notes_label = create_label(" ".join(notes), "warning" if needs_warning else "muted", wrap=True)
        layout = create_column(notes_label, self.metrics_table, confusion_table, margin=8)
        layout.setStretch(1, 2)
        layout.setStretch(2, 1)
        return wrap_layout(layout)

    def _create_findings_page(self) -> QWidget:
        table = Table("Finding", *FindingMetrics.HEADINGS)
        table.set_rows(
            (self._report.card.get_heatmap_title(name), *metrics.format_row())
            for name, metrics in self._report.finding_metrics.items()
        )
        hint = (
            "A finding can be reported as absent only if at least 22 validation cases had it. "
            "The absent threshold misses about 5% of positive cases."
        )
        return _create_table_page(table, hint)

    def _create_threshold_page(self, apply_threshold: Callable[[float], None] | None) -> QWidget:
        classification = self._report.card.classification
        header = create_row(create_label("Sensitivity on the validation set"), self._sensitivity_spin, None)
        if apply_threshold and classification.negative_class and not classification.probabilities_only_reason:
            self.apply_button = create_button("Apply this threshold", lambda: apply_threshold(self._sensitivity))
            header.addWidget(self.apply_button)
        hint = "Choose by the validation rows. PPV and NPV apply only at the prevalence of these cases."
        if classification.operating_threshold:
            hint += f" The model's operating threshold is {classification.operating_threshold:.3g}."
        return wrap_layout(
            create_column(header, self._operating_point_table, create_label(hint, "muted", wrap=True), margin=8)
        )

    def _create_embeddings_page(self) -> QWidget:
        class_names = self._report.card.classification.classes
        legend = create_row(None, spacing=18)
        for name, color in zip(class_names, theme.PLOT_COLORS, strict=False):
            entry = create_label(f"\u25cf {name}")
            entry.setStyleSheet(f"color: {color}")
            legend.addWidget(entry)
        legend.addStretch(1)
        grid = QGridLayout()
        for layer_index, (layer_name, points) in enumerate(self._report.embeddings.items()):
            plot = Plot(layer_name)
            for class_index in range(len(class_names)):
                is_in_class = points[:, 2] == class_index
                class_points = points[is_in_class]
                plot.draw_curve(class_points[:, 0], class_points[:, 1], class_index, show_line=False, marker_size_px=4)
            grid.addWidget(plot, *divmod(layer_index, _EMBEDDING_COLUMN_COUNT))
        return wrap_layout(create_column(legend, grid, margin=8))

    def _create_misclassified_page(self) -> QWidget:
        class_names = self._report.card.classification.classes
        test_split = self._report.test_split
        predictions = test_split.predictions
        case_indices = test_split.get_misclassified_indices()[:_MAX_MISCLASSIFIED_CASES]
        table = Table("Actual", "Predicted", "Probability", "Image")
        table.set_rows(
            (
                class_names[predictions.labels[index]],
                class_names[np.argmax(predictions.probabilities[index])],
                f"{predictions.probabilities[index].max():.0%}",
                "(hidden)" if self._is_patient_hidden else test_split.case_references[index].name,
            )
            for index in case_indices
        )
        table.clicked.connect(
            lambda index: open_case(
                self._session, self._report.model_directory, test_split.case_references[case_indices[index.row()]]
            )
        )
        hint = (
            "Click a case to open it with this model. A label that you set there is used in the next run."
            if case_indices
            else "No case was misclassified."
        )
        return wrap_layout(create_column(create_label(hint, "muted"), table, margin=8))
