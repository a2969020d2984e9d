"""Opens dropped paths, browser entries and worklist entries in a viewport."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from psygnal import Signal

from ctviewer.errors import InputError
from ctviewer.imaging.fingerprint import PatientKey
from ctviewer.imaging.segmentation import Segment
from ctviewer.imaging.series import Series
from ctviewer.inference.selection import select_series
from ctviewer.readers.discovery import ScanResult
from ctviewer.readers.files import SkippedFile, UnreadableSeriesError
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.readers.studies import Study, find_comparison_series, group_studies
from ctviewer.records.series import StoredSeries
from ctviewer.records.worklist import WorklistEntry
from ctviewer.services.worker_thread import Dispatcher
from ctviewer.workspace.notifications import NotificationModel
from ctviewer.workspace.settings.user import Settings
from ctviewer.workspace.viewer.loader import PREFETCH_INDEX, LoadedSeries, SeriesLoader
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel
from ctviewer.workspace.viewer.studies import OpenStudies
from ctviewer.workspace.viewer.viewports import Viewports

_MIN_WORKLIST_STUDY_COUNT = 20


@dataclass(frozen=True)
class _PrefetchedEntry:
    entry: WorklistEntry
    scan_result: ScanResult
    loaded: LoadedSeries


def _get_study_priority(study: Study) -> tuple[bool, bool]:
    header = study.primary_source.header
    return header.priority.ct_stack, header.image_type is not None


class SeriesOpener:
    """The displayed series is replaced only once a slice of the new series has been read."""

    series_loaded = Signal(SeriesViewModel)
    """Emitted with a view model whose series has finished loading."""
    files_attached = Signal(SeriesViewModel)
    """The study of this loaded view model may have new segmentation or report files."""
    worklist_requested = Signal(tuple)
    """Emitted with opened paths that contain enough studies for a worklist."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: Settings,
        studies: OpenStudies,
        viewports: Viewports,
        notifications: NotificationModel,
    ) -> None:
        self._settings = settings
        self._studies = studies
        self._viewports = viewports
        self._notifications = notifications
        self.loader = SeriesLoader(dispatcher)
        self._prefetched: _PrefetchedEntry | None = None

    def open_paths(self, paths: Sequence[Path | str], source_key: str = "", slice_index: int | None = None) -> None:
        """Scan `paths`, and display the series whose `SeriesReader.key` is `source_key`, or else the primary series."""
        viewport_index = self._viewports.active_index
        absolute_paths = tuple(str(Path(path).absolute()) for path in paths)

        def on_scanned(scan_result: ScanResult) -> None:
            self._show_scan_result(scan_result, viewport_index, source_key, slice_index)
            if not source_key and len(group_studies(scan_result.sources)) >= _MIN_WORKLIST_STUDY_COUNT:
                self.worklist_requested.emit(absolute_paths)
            if scan_result.sources:
                self._settings.add_recent_paths(absolute_paths)

        self._notifications.show_message("")
        on_preview = partial(self._show_partial_series, viewport_index, None)
        self.loader.scan(absolute_paths, on_preview, on_scanned, self._studies.sources, self._active_source)

    @property
    def _active_source(self) -> SeriesReader | None:
        view_model = self._viewports.active_view_model
        return view_model.source if view_model else None

    def open_prior(self, paths: Sequence[Path | str], patient: PatientKey) -> None:
        """Display the study at `paths` in the second viewport. If `patient` is no longer displayed, only list it."""

        def on_scanned(scan_result: ScanResult) -> None:
            self._studies.add_scan_result(scan_result)
            current = self._viewports.view_models[0]
            if current and current.series.header.metadata.patient == patient and scan_result.sources:
                self._settings.change(layout="compare")
                self.show_series(scan_result.sources, 1)

        self.loader.scan(paths, lambda _preview: None, on_scanned, (), None)

    def add_to_browser(self, paths: Sequence[Path | str]) -> None:
        """Add the series at `paths` to the browser without displaying any."""

        def on_scanned(scan_result: ScanResult) -> None:
            self._studies.add_scan_result(scan_result)
            for view_model in self._find_segmented_view_models(scan_result):
                self._load_segmentations(view_model)

        self.loader.scan(paths, lambda _preview: None, on_scanned, self._studies.sources, None)

    def open_sample(self) -> None:
        """Display the phantom."""
        self.loader.generate_sample(partial(self._show_scan_result, viewport_index=self._viewports.active_index))

    def _locate_entry(
        self, entry: WorklistEntry, viewport_index: int, on_located: Callable[[ScanResult, LoadedSeries], None]
    ) -> None:
        records = self._settings.records
        stored = records.worklist.get_series(entry)

        def select_candidates(sources: list[SeriesReader]) -> list[SeriesReader]:
            patient_sources = [source for source in sources if source.header.metadata.patient[:2] == entry.patient[:2]]
            if stored:
                preferred_sources = [source for source in patient_sources if source.paths == stored.paths]
            else:
                preferred_sources = select_series(patient_sources)
            return list(dict.fromkeys(preferred_sources + patient_sources))

        def on_failure(source: SeriesReader | None, error: InputError) -> None:
            if viewport_index != PREFETCH_INDEX:
                self._on_load_failed(viewport_index, source, error)

        matches_identity = partial(records.is_same_series, stored) if stored else lambda _identity: True
        self.loader.locate_series(
            entry.paths, viewport_index, select_candidates, matches_identity, on_located, on_failure
        )

    def open_entry(self, entry: WorklistEntry) -> None:
        """Display the series of the worklist `entry`, or report that its files have changed."""
        viewport_index = self._viewports.active_index
        prefetched = self._prefetched
        self._prefetched = None
        on_located = partial(self._show_located_series, viewport_index, None)
        self._notifications.show_message("")
        if prefetched and prefetched.entry == entry:
            self.loader.cancel_read(viewport_index)
            on_located(prefetched.scan_result, prefetched.loaded)
        elif entry.series_id is None and not any(entry.patient):  # It has no fingerprint or patient to verify.
            self.open_paths(entry.paths)
        else:
            self._locate_entry(entry, viewport_index, on_located)

    def open_stored_series(self, stored: StoredSeries, slice_index: int | None) -> None:
        """Display the series `stored` at `slice_index`, or report that its files have changed."""
        viewport_index = self._viewports.active_index

        def select_candidates(sources: list[SeriesReader]) -> list[SeriesReader]:
            return [source for source in sources if source.header.metadata.patient == stored.patient]

        self._notifications.show_message("")
        self.loader.locate_series(
            stored.paths,
            viewport_index,
            select_candidates,
            partial(self._settings.records.is_same_series, stored),
            partial(self._show_located_series, viewport_index, slice_index),
            partial(self._on_load_failed, viewport_index),
        )

    def _show_located_series(
        self, viewport_index: int, slice_index: int | None, scan_result: ScanResult, loaded: LoadedSeries
    ) -> None:
        self._studies.add_scan_result(scan_result)
        self._show_partial_series(viewport_index, loaded.source, loaded.series)
        self._on_series_loaded(viewport_index, slice_index, loaded)

    def prefetch_entry(self, entry: WorklistEntry | None) -> None:
        """Discard any prefetched series, and load that of `entry` in the background unless `entry` is None."""
        self._prefetched = None
        self.loader.cancel_read(PREFETCH_INDEX)
        if entry is None or entry.series_id is None:
            return

        def store_prefetched(scan_result: ScanResult, loaded: LoadedSeries) -> None:
            self._prefetched = _PrefetchedEntry(entry, scan_result, loaded)

        self._locate_entry(entry, PREFETCH_INDEX, store_prefetched)

    def show_series(
        self, sources: Sequence[SeriesReader], viewport_index: int | None = None, slice_index: int | None = None
    ) -> None:
        """Display the primary series among `sources` in `viewport_index`, by default the active viewport."""
        if not sources:
            return
        if viewport_index is None:
            viewport_index = self._viewports.active_index
        self.loader.read(
            sources,
            viewport_index,
            partial(self._show_partial_series, viewport_index),
            partial(self._on_series_loaded, viewport_index, slice_index),
            partial(self._on_load_failed, viewport_index),
        )

    def step_series(self, step_count: int, by_study: bool) -> None:
        """Display the series, or with `by_study` the study, that is `step_count` entries after the active one."""
        self.show_series(self._studies.get_adjacent_sources(self._active_source, step_count, by_study))

    def show_comparison_series(self) -> None:
        """Display the best comparison for the active series in the second viewport."""
        if source := self._active_source:
            self.show_series(find_comparison_series(source, self._studies.sources), 1)

    def _find_segmented_view_models(self, scan_result: ScanResult) -> list[SeriesViewModel]:
        view_models = self._viewports.visible_view_models
        return [view_model for view_model in view_models if view_model.source in scan_result.segmentation_files]

    def _show_scan_result(
        self, scan_result: ScanResult, viewport_index: int, source_key: str = "", slice_index: int | None = None
    ) -> None:
        self._studies.add_scan_result(scan_result)
        if scan_result.sources:
            requested_sources = [source for source in scan_result.sources if source_key and source.key == source_key]
            primary_study = max(group_studies(scan_result.sources), key=_get_study_priority)
            self.show_series(requested_sources or primary_study.sources, viewport_index, slice_index)
        elif not scan_result.segmentation_files:
            self._notifications.show_message(scan_result.format_error_message())
        elif view_models := self._find_segmented_view_models(scan_result):
            for view_model in view_models:
                self._load_segmentations(view_model)
        else:
            self.show_series(list(scan_result.segmentation_files)[:1], viewport_index)

    def _show_partial_series(self, viewport_index: int, source: SeriesReader | None, series: Series) -> None:
        if viewport_index == 0 or self._settings.preferences.layout == "compare":
            view_model = SeriesViewModel(source, series)
            if previous := self._viewports.view_models[viewport_index]:
                view_model.cursor.inherited_position = previous.cursor.get_patient_position()
            self._viewports.set_view_model(viewport_index, view_model)

    def _on_series_loaded(self, viewport_index: int, slice_index: int | None, loaded: LoadedSeries) -> None:
        if loaded.skipped_files:
            self._studies.add_sources([], loaded.skipped_files)
        # A layout change during loading may have moved the view model to the other viewport.
        for candidate_index in (viewport_index, 1 - viewport_index):
            view_model = self._viewports.view_models[candidate_index]
            if view_model and view_model.source is loaded.source and not view_model.is_loaded:
                self._finish_loading(view_model, slice_index, loaded)
                return

    def _finish_loading(self, view_model: SeriesViewModel, slice_index: int | None, loaded: LoadedSeries) -> None:
        view_model.finish_loading(loaded)
        if slice_index is not None:
            view_model.cursor.set_slice_index(slice_index)
        inherited_position = view_model.cursor.inherited_position
        self.series_loaded.emit(view_model)  # This restores the stored view, whose slice is overridden below.
        if inherited_position:
            view_model.cursor.move_to_patient_position(inherited_position)
        self._viewports.notify_series_loaded()
        self._load_segmentations(view_model)

    def _load_segmentations(self, view_model: SeriesViewModel) -> None:
        source = view_model.source
        if not (source and view_model.is_loaded):
            return
        self.files_attached.emit(view_model)
        files = list(self._studies.segmentation_files.get(source, {}).values())
        if not files:
            return
        study_sources = [source, *self._studies.get_sibling_sources(source)]
        reported_ids = {entry.id for entry in view_model.report.value.entries}
        for file in files:
            if any(map(file.references_source, study_sources)):
                reported_ids |= file.lesion_ids

        def show_segments(segments: list[Segment], skipped_files: list[SkippedFile]) -> None:
            """Omit the segments that the report already displays as lesions."""
            view_model.layers.set_imported_segments(
                [segment for segment in segments if segment.description.tracking_id not in reported_ids]
            )
            if skipped_files:
                self._studies.add_sources([], skipped_files)
                self._notifications.show_message(str(skipped_files[0]))

        self.loader.read_segments(files, view_model.series, show_segments)

    def _on_load_failed(self, viewport_index: int, source: SeriesReader | None, error: InputError) -> None:
        self._notifications.show_error(error)
        if isinstance(error, UnreadableSeriesError):
            self._studies.add_sources([], [error.skipped])
        view_model = self._viewports.view_models[viewport_index]
        if view_model and not view_model.is_loaded:
            if view_model.source in (source, None):
                self._viewports.set_view_model(viewport_index, None)
            elif view_model.source:
                self.show_series([view_model.source], viewport_index)  # The failed request had cancelled its loading.
