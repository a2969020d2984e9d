"""Creates and connects the state models of one window."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ctviewer.export.content import AnnotatedSeries, ReportContent
from ctviewer.imaging.series import ImageType, SeriesHeader
from ctviewer.inference.active_models import NODULES, is_nodule_detector, override_model
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.records.patients import Key, get_patient_key
from ctviewer.records.result_cache import ResultCache
from ctviewer.records.view_states import ViewStateStore
from ctviewer.reporting.study_report import ReportEntry
from ctviewer.services.analysis_queue import AnalysisQueue
from ctviewer.services.worker_process import WorkerProcess
from ctviewer.services.worker_thread import Dispatcher
from ctviewer.storage import get_user_data_directory
from ctviewer.temporary_files import create_temporary_directory
from ctviewer.workspace.notifications import NotificationModel
from ctviewer.workspace.settings.user import Settings
from ctviewer.workspace.viewer.analysis_scheduler import AnalysisScheduler
from ctviewer.workspace.viewer.autosave import AutosaveService
from ctviewer.workspace.viewer.follow_up import FollowUp
from ctviewer.workspace.viewer.label_controller import LabelController
from ctviewer.workspace.viewer.lesion_segmenter import LesionSegmenter
from ctviewer.workspace.viewer.lesion_tracker import LesionTracker
from ctviewer.workspace.viewer.lobe_proposer import LobeProposer
from ctviewer.workspace.viewer.report_content import build_report_content, prepare_series_reader
from ctviewer.workspace.viewer.report_importer import ReportImporter
from ctviewer.workspace.viewer.series_opener import SeriesOpener
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel
from ctviewer.workspace.viewer.studies import OpenStudies
from ctviewer.workspace.viewer.viewports import Viewports

if TYPE_CHECKING:
    from ctviewer.workspace.worklist import Worklist


class Session:
    """Its methods are the operations that involve several models."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        uses_records: bool = True,
        only_model: ModelBundle | None = None,
        inference_process: WorkerProcess | None = None,
    ) -> None:
        """Unless `uses_records` is True, the user's records are neither read nor written.

        `only_model` overrides the active models. `inference_process` is already started.
        """
        self.dispatcher = dispatcher
        self._only_model = only_model
        self._exit_stack = ExitStack()
        self._trial_model: ModelBundle | None = None
        self.notifications = NotificationModel()
        self.settings = Settings(self.notifications.show_message, uses_records)
        self.records = self._exit_stack.enter_context(self.settings.records)
        self.studies = OpenStudies()
        self.viewports = Viewports(self.settings)
        self.series_opener = SeriesOpener(dispatcher, self.settings, self.studies, self.viewports, self.notifications)
        self._analysis_queue = AnalysisQueue(
            dispatcher, self.get_result_cache, self.records.worklist, inference_process or WorkerProcess()
        )
        self.analyses = AnalysisScheduler(self._analysis_queue)
        self.autosave = AutosaveService(dispatcher, self.records, self._get_view_states, self.notifications)
        self.label_controller = LabelController(dispatcher, self.settings, self.viewports, self.notifications)
        self.follow_up = FollowUp(dispatcher, self.viewports)
        self.lesion_tracker = LesionTracker(dispatcher, self.viewports, self.follow_up)
        self.report_importer = ReportImporter(dispatcher, self.records, self.studies, self.notifications)
        self.lesion_segmenter = LesionSegmenter(dispatcher, self.viewports, self.notifications)
        self._lobe_proposer = LobeProposer(dispatcher)
        for model in (
            self._lobe_proposer,
            self.lesion_segmenter,
            self.report_importer,
            self.lesion_tracker,
            self.follow_up,
            self.label_controller,
            self.autosave,
            self._analysis_queue,
            self.series_opener.loader,
        ):
            self._exit_stack.callback(model.close)
        self.analyses.progressed.connect(self.lesion_tracker.refresh_proposals)
        self.analyses.progressed.connect(self._lobe_proposer.request_lobes)
        self.series_opener.series_loaded.connect(self._on_series_loaded)
        self.series_opener.files_attached.connect(self.report_importer.complete_report)
        self.report_importer.imported.connect(self.autosave.reload_reports)
        self.viewports.series_removed.connect(self._on_series_removed)
        self.settings.changed.connect(self._on_settings_changed)
        self.autosave.externally_changed.connect(self.settings.reload)
        self.autosave.externally_changed.connect(self.label_controller.reload)
        self.records.report_error = lambda message: dispatcher(lambda: self.notifications.add_warning(message))
        for message in filter(None, (self.settings.site_error_message, *self.records.error_messages)):
            self.notifications.add_warning(message)

    def _get_view_states(self) -> ViewStateStore:
        return self.records.get_view_states(persistent=self.settings.stores_history)

    def get_result_cache(self) -> ResultCache:
        """Return the cache of analysis results: on disk if history is stored, and otherwise in memory."""
        return self.records.get_result_cache(persistent=self.settings.stores_history)

    @cached_property
    def worklist(self) -> Worklist:
        from ctviewer.workspace.worklist import Worklist

        worklist = Worklist(
            self._analysis_queue, self.records.worklist, self.records.reviews, self.settings.get_active_models
        )
        self.autosave.externally_changed.connect(worklist.reload)
        self.viewports.series_changed.connect(worklist.reload)  # Opening an unconfirmed row confirms it.
        self.report_importer.imported.connect(worklist.reload_reviews)
        self.autosave.review_saved.connect(worklist.reload_reviews)
        self.label_controller.changed.connect(worklist.reload_reviews)
        return worklist

    @cached_property
    def retrieval_directory(self) -> Path:
        """The directory for studies that are retrieved from a PACS."""
        is_shared_login = self.settings.site.shared_login
        return (
            self._exit_stack.enter_context(create_temporary_directory())
            if is_shared_login
            else get_user_data_directory()
        ) / "retrieved"

    @property
    def busy(self) -> bool:
        models = (
            self.series_opener.loader,
            self.analyses,
            self.follow_up,
            self.report_importer,
            self.lesion_segmenter,
            self.lesion_tracker,
            self._lobe_proposer,
        )
        return any(model.busy for model in models)

    def _on_series_loaded(self, view_model: SeriesViewModel) -> None:
        view_model.nodules.set_hidden(self.settings.preferences.hide_nodules)
        self.autosave.attach_series(view_model)
        self._lobe_proposer.attach_series(view_model)
        self._restart_analysis([view_model])

    def _on_series_removed(self, view_model: SeriesViewModel) -> None:
        self.autosave.detach_series(view_model)
        self._lobe_proposer.detach_series(view_model)
        self._restart_analysis([])

    def _on_settings_changed(self, names: frozenset[str]) -> None:
        if "layout" in names:
            self.viewports.apply_layout_change()
            if self.settings.preferences.layout == "compare":
                self.series_opener.show_comparison_series()
        if "project" in names:
            self.label_controller.reload()
        if "hide_nodules" in names:
            for view_model in self.viewports.visible_view_models:
                view_model.nodules.set_hidden(self.settings.preferences.hide_nodules)
        if "models" in names:
            self._restart_analysis(self.viewports.visible_view_models)

    def _restart_analysis(self, view_models: Sequence[SeriesViewModel]) -> None:
        for view_model in view_models:
            if view_model.is_loaded:
                is_trial = view_model.source and view_model.source.key == self.label_controller.review_source_key
                models = self.settings.get_active_models()
                if model := (self._trial_model if is_trial else None) or self._only_model:
                    models = override_model(models, model)
                view_model.reset_analysis(models.get(view_model.image_type), models.get(NODULES))
        self.analyses.schedule(self.viewports.visible_view_models)

    def open_with_model(
        self, model: ModelBundle | None, paths: Sequence[str], key: str, slice_index: int | None
    ) -> None:
        """Open the series `key` in `paths` with `model`, which need not be the active one, and offer its labels."""
        self._trial_model = model
        self.label_controller.review_source_key = key
        self.series_opener.open_paths(paths, key, slice_index)

    def set_image_type(self, image_type: ImageType) -> None:
        """Override the image type of the active series, and analyze it again."""
        if (view_model := self.viewports.active_view_model) and view_model.is_loaded:
            view_model.set_image_type(image_type)
            self._restart_analysis([view_model])

    def activate_model(self, model: ModelBundle) -> None:
        """Make `model` the active one in its slot. Selecting the active one again restarts its analysis."""
        view_model = self.viewports.active_view_model
        previous_models = self.settings.preferences.models
        self.label_controller.review_source_key = ""
        image_type = model.card.image_type or (view_model.image_type if view_model else None) or "ct"
        self.settings.set_active_model(NODULES if is_nodule_detector(model) else image_type, model)
        if self.settings.preferences.models == previous_models:
            self._restart_analysis(self.viewports.visible_view_models)

    def _close_series(self, predicate: Callable[[SeriesHeader], bool]) -> None:
        self.series_opener.loader.cancel()
        self.report_importer.cancel()
        self.viewports.close_series(lambda view_model: predicate(view_model.series.header) or not view_model.is_loaded)
        self.studies.remove_sources(lambda source: predicate(source.header))

    def close_patient(self, header: SeriesHeader) -> None:
        """Close every study of the patient of `header`."""
        key = get_patient_key(header.metadata.patient, header.source)
        self._close_series(lambda candidate: get_patient_key(candidate.metadata.patient, candidate.source) == key)

    def get_report_content(self, view_model: SeriesViewModel) -> ReportContent:
        """Return the content of an export of `view_model`, without the pixels of its study's other series."""
        preferences = self.settings.preferences
        content = build_report_content(view_model, preferences.method)
        return replace(
            content, reader=preferences.reader, opacity_change=self.follow_up.format_opacity_change(view_model)
        )

    def prepare_series_reader(self, view_model: SeriesViewModel) -> Callable[[], tuple[AnnotatedSeries, ...]]:
        """Return a function, for a worker thread, that reads the other annotated series of the loaded `view_model`."""
        assert view_model.identity and view_model.source
        sources = self.studies.get_sibling_sources(view_model.source)
        return prepare_series_reader(self.records.reports, view_model.identity, sources)

    def open_annotated_series(self, view_model: SeriesViewModel, entry: ReportEntry) -> None:
        """Show the series on which `entry`, of the report of the loaded `view_model`, is measured."""
        assert view_model.identity and view_model.source
        annotated_series = self.records.reports.list_annotated_series(view_model.identity)
        sources = self.studies.get_sibling_sources(view_model.source)
        for stored in (stored for stored in annotated_series if stored.id == entry.series.id):
            if open_sources := [source for source in sources if source.key == stored.source_key]:
                self.series_opener.show_series(open_sources)
            else:
                self.series_opener.open_stored_series(stored, None)

    def close_all(self) -> None:
        """Close every study. It discards any work that is not on disk, so ask the user first."""
        self.series_opener.prefetch_entry(None)
        self._close_series(lambda header: True)
        self.autosave.discard_unsaved_work()

    def delete_records(self, keys: Sequence[Key] | None) -> None:
        """Close the studies and delete the records of the patients `keys`, or of all patients if it is None."""
        self._close_series(
            lambda header: keys is None or get_patient_key(header.metadata.patient, header.source) in keys
        )
        self.series_opener.prefetch_entry(None)
        self.autosave.wait()
        try:
            with self._analysis_queue.suspend_writes():
                self.records.delete_patients(keys)
        finally:
            self.settings.reload()
            self.worklist.reload()
            self.analyses.schedule(self.viewports.visible_view_models)

    def close(self) -> None:
        """Stop all background work, and close the records."""
        self._exit_stack.close()
