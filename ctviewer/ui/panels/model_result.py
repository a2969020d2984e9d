"""The model's result for the active series: its summary, probabilities, findings and measured performance."""

from functools import partial

from PySide6.QtWidgets import QComboBox, QLabel, QWidget

from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.series import IMAGE_TYPE_NAMES
from ctviewer.inference.active_models import NODULES, is_nodule_detector
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.formatting import (
    format_class_group_accuracy,
    format_detection_outcomes,
    format_error_rate,
    format_heat_outside_lungs,
)
from ctviewer.inference.models.repository import list_models
from ctviewer.inference.results.nodule_filter import NODULES_HIDDEN
from ctviewer.inference.results.scope import format_not_assessed
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.tasks.classification import MAX_KEY_SLICES
from ctviewer.ui.dialogs.model_performance import ModelPerformanceDialog
from ctviewer.ui.panels.detections import DetectionsPanel
from ctviewer.ui.panels.findings import FindingsPanel
from ctviewer.ui.panels.probability_bars import ProbabilityBars
from ctviewer.ui.widgets import (
    ValueComboBox,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_progress_bar,
    create_row,
    set_role,
    wrap_layout,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def _set_optional_text(text_label: QLabel, text: str) -> None:
    text_label.setText(text)
    text_label.setVisible(bool(text))


def _format_slice_score(view_model: SeriesViewModel) -> str:
    """Return the probability of the heat map's class on the current slice; empty if that does not apply."""
    analysis = view_model.analysis
    class_name = view_model.layers.heatmap_class
    if not (class_name and analysis.model and analysis.results and len(analysis.series) > 1):
        return ""
    slice_index = view_model.cursor.slice_index
    slice_result = analysis.results.get(slice_index)
    if slice_result is None:
        return "This slice: not analysed yet"
    if slice_result.probabilities is None or not analysis.scores[slice_index] >= 0:
        return "This slice: no lung on this slice"
    probabilities = [*slice_result.probabilities, *slice_result.finding_probabilities]
    return f"This slice: {class_name} {probabilities[analysis.model.card.logit_names.index(class_name)]:.0%}"


class ModelResultPanel(QWidget):
    """A view of the active series' `SeriesResult`."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._models: dict[str, ModelBundle] = {}
        self._choices_key: object = None
        self._shows_each_class = False
        self.heading = create_label("MODEL", "heading")
        self.reveal_button = create_button("Show the AI (A)", session.viewports.toggle_ai)
        self.image_type = ValueComboBox(
            session.set_image_type, IMAGE_TYPE_NAMES, "The image type; change it if it was detected wrongly"
        )
        self.model = ValueComboBox(lambda name: session.activate_model(self._models[name]), tooltip="Model")
        self.model.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.summary = create_label(role="verdict", wrap=True)
        self.detections = DetectionsPanel(session)
        self.reason = create_label(wrap=True)
        self.warnings = create_label(role="warning", wrap=True)
        self.progress = create_progress_bar()
        self.probability_bars = ProbabilityBars()
        self.class_toggle = create_button("", self._toggle_classes, "link")
        self.class_note = create_label(role="warning", wrap=True)
        self.findings = FindingsPanel(session)
        self.key_slices = [
            create_button("", partial(self._go_to_key_slice, index), "link") for index in range(MAX_KEY_SLICES)
        ]
        self.slice_score = create_label(role="muted")
        self.not_assessed = create_label(role="muted", wrap=True)
        self.error_rate = create_label(wrap=True)
        self.performance_link = create_button("Model performance\u2026", self._show_performance, "link")
        self._create_layout()
        connect_signals(self._refresh, session.viewports.series_changed, session.viewports.layers_changed)
        connect_signals(self._refresh, session.analyses.progressed, session.settings.changed)
        connect_signals(self._refresh_slice_score, session.viewports.view_changed)

    def _create_layout(self) -> None:
        choices = create_row(self.image_type, self.model)
        choices.setStretch(1, 1)
        self._key_slice_row = wrap_layout(
            create_row(create_label("Key slices", "muted"), *self.key_slices, None, spacing=3)
        )
        self._performance = wrap_layout(create_column(self.error_rate, self.performance_link))
        content = create_column(
            choices,
            4,
            self.summary,
            self.detections,
            self.reason,
            self.warnings,
            self.progress,
            self.probability_bars,
            self.class_toggle,
            self.class_note,
            self.findings,
            self._key_slice_row,
            self.slice_score,
            self.not_assessed,
            self._performance,
        )
        self._content_layout = content
        self._content = wrap_layout(content)
        self.setLayout(create_column(self.heading, self.reveal_button, self._content))

    def _refresh_choices(self, view_model: SeriesViewModel | None) -> None:
        image_type = view_model.image_type if view_model else None
        active_model = view_model.analysis.model if view_model else None
        choices_key = (view_model and view_model.identity, image_type, active_model)
        if choices_key == self._choices_key:
            return
        self._choices_key = choices_key
        self._models = {
            model.name: model
            for model in list_models()[0]
            if model.card.image_type in (image_type, None) and not is_nodule_detector(model)
        }
        if active_model:
            self._models[active_model.name] = active_model
        self.image_type.set_value(image_type)
        self.model.set_options({name: f"{name} ({model.card.title})" for name, model in self._models.items()})
        self.model.set_value(active_model.name if active_model else None)

    def _refresh(self) -> None:
        session = self._session
        view_model = session.viewports.active_view_model
        self._refresh_choices(view_model)
        is_prior = view_model is not None and session.follow_up.is_prior(view_model)
        self.heading.setText("MODEL, ON THE PRIOR STUDY" if is_prior else "MODEL")
        set_role(self.heading, "warning" if is_prior else "heading")
        self._content.setVisible(view_model is not None and session.viewports.is_ai_visible)
        self.reveal_button.setVisible(view_model is not None and not session.viewports.is_ai_visible)

        analysis = view_model.analysis if view_model else None
        card = analysis.model.card if analysis and analysis.model else None
        result = (view_model.nodules.displayed_result if view_model else None) or SeriesResult(is_complete=False)
        is_withheld = view_model is not None and view_model.nodules.is_withholding and result.is_complete
        headline = NODULES_HIDDEN if is_withheld and not result.abnormalities else result.summary
        self.summary.setText(headline)
        is_above_nodule_list = bool(result.nodules) and headline == result.detections[NODULES].summary
        self.summary.setVisible(not is_above_nodule_list)
        self.detections.show_result(result)
        self.findings.refresh()
        self._position_findings(result)
        is_superseded = result.is_complete and result.display_text not in (None, headline)
        _set_optional_text(self.reason, (result.display_text if is_superseded else result.displayed_reason) or "")
        _set_optional_text(self.warnings, " ".join(result.warnings))
        self.not_assessed.setText(format_not_assessed(analysis.available_result) if analysis else "")
        self.not_assessed.setVisible(not (view_model and view_model.nodules.is_pending))
        self.progress.setVisible(not (result.is_complete or result.classifications))
        self.progress.setValue(1000 * len(analysis.results) // len(analysis.series) if analysis else 0)
        self._show_probabilities(result)
        self._show_key_slices(view_model, result.key_slice_indices)
        self._performance.setVisible(result.is_analyzed)
        outcomes = [text for model in result.additional_detectors for text in format_detection_outcomes(model.card)[:1]]
        self.error_rate.setText("\n".join([format_error_rate(card), *outcomes]) if card else "")
        self._refresh_slice_score()

    def _position_findings(self, result: SeriesResult) -> None:
        """Put the findings directly below the headline if it names one, and otherwise below the classes."""
        layout = self._content_layout
        is_headed_by_finding = any(abnormality.finding_name for abnormality in result.abnormalities[:1])
        preceding_widget = self.detections if is_headed_by_finding else self.class_note
        if layout.indexOf(self.findings) != layout.indexOf(preceding_widget) + 1:
            layout.removeWidget(self.findings)
            layout.insertWidget(layout.indexOf(preceding_widget) + 1, self.findings)

    def _show_probabilities(self, result: SeriesResult) -> None:
        class_probabilities = result.probabilities or {}
        label_probabilities = result.classification.label_probabilities if result.classification else {}
        has_groups = class_probabilities.keys() != label_probabilities.keys()
        self.probability_bars.set_probabilities(class_probabilities if self._shows_each_class else label_probabilities)
        self.class_toggle.setText("Hide the classes" if self._shows_each_class else "Show each class")
        self.class_toggle.setVisible(has_groups)
        self.class_note.setText(format_class_group_accuracy(result.card) if has_groups and result.card else "")
        self.class_note.setVisible(has_groups and self._shows_each_class)

    def _show_key_slices(self, view_model: SeriesViewModel | None, slice_indices: tuple[int, ...]) -> None:
        self._key_slice_row.setVisible(bool(slice_indices))
        for index, link in enumerate(self.key_slices):
            link.setVisible(index < len(slice_indices))
            if view_model and index < len(slice_indices):
                link.setText(str(view_model.cursor.get_display_index(SLICE, slice_indices[index]) + 1))

    def _show_performance(self) -> None:
        view_model = self._session.viewports.active_view_model
        if not (view_model and view_model.analysis.model):
            return
        result = view_model.analysis.result
        method = view_model.layers.resolve_heatmap_method(self._session.settings.preferences.method)
        fraction = result.compute_saliency_outside_lungs(method, view_model.layers.heatmap_class) if result else None
        models = [view_model.analysis.model, *(result.additional_detectors if result else ())]
        ModelPerformanceDialog(self, models, format_heat_outside_lungs(fraction)).open()

    def _toggle_classes(self) -> None:
        self._shows_each_class = not self._shows_each_class
        self._refresh()

    def _go_to_key_slice(self, index: int) -> None:
        view_model = self._session.viewports.active_view_model
        if view_model and (result := view_model.layers.corrected_result):
            view_model.cursor.set_slice_index(result.key_slice_indices[index])

    def _refresh_slice_score(self) -> None:
        view_model = self._session.viewports.active_view_model
        _set_optional_text(self.slice_score, _format_slice_score(view_model) if view_model else "")
