"""The user's labels for the active series and its slices."""

from collections.abc import Callable, Sequence
from functools import partial

from psygnal import Signal

from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.database import DatabaseError
from ctviewer.records.labels import Label
from ctviewer.records.series import StoredSeries
from ctviewer.services.worker_thread import CancellationToken, Dispatcher, WorkerThread
from ctviewer.workspace.notifications import NotificationModel
from ctviewer.workspace.settings.user import Settings
from ctviewer.workspace.viewer.analysis_state import AnalysisState
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel
from ctviewer.workspace.viewer.viewports import Viewports

MAX_LABEL_COUNT = 6
"""One for each of the keys F1 to F6."""
_MAX_INITIALS_LENGTH = 12


class LabelController:
    """Each label is written to the database before it is displayed."""

    changed = Signal()
    initials_needed = Signal(object)
    """Emitted with a callback that takes the user's initials. A shared login requests them for each series."""

    def __init__(
        self, dispatcher: Dispatcher, settings: Settings, viewports: Viewports, notifications: NotificationModel
    ) -> None:
        self._settings = settings
        self._viewports = viewports
        self._notifications = notifications
        self._store = settings.records.labels
        self._worker = WorkerThread("confirm", dispatcher)
        self._labels: dict[int | None, Label] = {}
        """By slice index. The key None holds the label of the series."""
        self._initials = ""
        self._initials_identity: SeriesIdentity | None = None
        """The series for which `_initials` were entered."""
        self.unconfirmed_label: str | None = None
        """A label from format 1 for this path, whose files have been modified since it was set."""
        self.review_source_key = ""
        """The `SeriesReader.key` of a series that was opened to review a model's result, with that model's labels."""
        viewports.series_changed.connect(self.reload)
        self._worker.submit(self._confirm_migrated_labels)

    def _confirm_migrated_labels(self, token: CancellationToken) -> None:
        self._settings.records.confirm_labels(lambda _completed_count, _total_count: token.raise_if_cancelled())

    @property
    def _view_model(self) -> SeriesViewModel | None:
        """The active view model, unless it displays the phantom."""
        view_model = self._viewports.active_view_model
        return view_model if view_model and not view_model.series.header.synthetic else None

    @property
    def label_names(self) -> tuple[str, ...]:
        """The available label names: those in the preferences, or else the model's classes."""
        view_model = self._viewports.active_view_model
        model = view_model.analysis.model if view_model else None
        if not (view_model and model):
            return self._settings.preferences.label_names
        classification = model.card.classification
        if not (view_model.source and view_model.source.key == self.review_source_key):
            return self._settings.preferences.label_names or classification.classes
        if finding_names := tuple(finding.name for finding in model.card.findings):
            return (classification.negative_class, *finding_names) if classification.negative_class else finding_names
        return classification.classes

    def reload(self) -> None:
        """Read the active series' labels from the database."""
        identity = self._view_model.identity if self._view_model else None
        self._labels = self._store.get_labels(identity) if identity else {}
        self.unconfirmed_label = self._store.get_unconfirmed_label(identity) if identity else None
        self.changed.emit()

    def _get_slice_index(self, per_slice: bool) -> int | None:
        view_model = self._view_model
        return view_model.cursor.slice_index if view_model and per_slice and len(view_model.series) > 1 else None

    def get_label(self, per_slice: bool) -> str | None:
        """Return the label name of the current slice if `per_slice` is True, else that of the active series."""
        label = self._labels.get(self._get_slice_index(per_slice))
        return label.label if label else None

    def toggle_label(self, label_index: int, per_slice: bool) -> None:
        """Set the label `names[label_index]` on the current slice or the series, or remove it if it is already set."""
        view_model = self._view_model
        if not (view_model and view_model.identity and label_index < len(self.label_names)):
            return
        identity = view_model.identity
        initials = self._initials if self._initials_identity is identity else ""
        if self._settings.site.shared_login and not initials:

            def retry_with_initials(entered_initials: str) -> None:
                self._initials = entered_initials
                self._initials_identity = identity
                if self._view_model and self._view_model.identity is identity:
                    self.toggle_label(label_index, per_slice)

            self._request_initials(retry_with_initials)
            return
        name = self.label_names[label_index]
        slice_index = self._get_slice_index(per_slice)
        try:
            if self.get_label(per_slice) == name:
                self._store.remove_label(identity, slice_index)
            else:
                overridden = _get_overridden_prediction(view_model.analysis, name) if slice_index is None else None
                self._store.set_label(identity, Label(name, slice_index, overridden, reader=initials))
        except DatabaseError as error:
            self._notifications.show_message(f"The label was not saved. {error}")
        self.reload()

    def _request_initials(self, on_entered: Callable[[str], None]) -> None:
        def accept_text(text: str) -> None:
            if initials := text.strip()[:_MAX_INITIALS_LENGTH]:
                on_entered(initials)

        self.initials_needed.emit(accept_text)

    def update_labels(self, labels: Sequence[tuple[StoredSeries, Label]], name: str | None, initials: str = "") -> None:
        """Change the stored `labels` to `name`, or delete them if `name` is None."""
        if name and self._settings.site.shared_login and not initials:
            self._request_initials(partial(self.update_labels, labels, name))
            return
        try:
            with self._settings.records.settings.transaction():
                for stored_series, label in labels:
                    self._store.correct_label(stored_series, label, name, initials)
        except DatabaseError as error:
            self._notifications.show_message(f"The labels were not changed. {error}")
        self.reload()

    def close(self) -> None:
        """Shut down the worker thread."""
        self._worker.close()


def _get_overridden_prediction(analysis: AnalysisState, label_name: str) -> str | None:
    """Return the predicted label of `analysis` if it disagrees with `label_name`, else None."""
    result = analysis.latest_result
    if not (result and analysis.model):
        return None
    agrees = result.predicted_label == analysis.model.card.classification.get_label(label_name)
    return None if agrees else result.predicted_label
