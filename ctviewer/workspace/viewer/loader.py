"""Scans paths and reads series on worker threads."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from psygnal import Signal

from ctviewer.errors import InputError
from ctviewer.imaging.phantom import create_chest_phantom
from ctviewer.imaging.segmentation import Segment
from ctviewer.imaging.series import Series
from ctviewer.inference.selection import select_series
from ctviewer.readers.dicom.reader import FileHeaders, read_file_headers
from ctviewer.readers.discovery import ScanResult, read_preview_slice, scan_files, scan_paths
from ctviewer.readers.files import FilesChangedError, SkippedFile, UnreadableSeriesError, find_files
from ctviewer.readers.identity import SeriesIdentity, identify_series
from ctviewer.readers.segmentations.file import SegmentationFile
from ctviewer.readers.series_reader import MemoryReader, SeriesReader
from ctviewer.services.worker_thread import CancellationToken, Dispatcher, WorkerThread

PREFETCH_INDEX = 2
"""Passed as `viewport_index` for a series that is loaded before it is requested."""
_PROGRESS_INTERVAL_S = 0.05
_PREVIEW_PAINT_TIMEOUT_S = 0.2


@dataclass(frozen=True, eq=False)
class LoadedSeries:
    """A fully loaded series, with everything that is needed from its files."""

    source: SeriesReader
    series: Series
    identity: SeriesIdentity
    headers: FileHeaders | None
    skipped_files: list[SkippedFile]


def _create_loaded_series(source: SeriesReader, series: Series, skipped_files: list[SkippedFile]) -> LoadedSeries:
    try:
        return LoadedSeries(
            source, series, identify_series(source, series), read_file_headers(source, series), skipped_files
        )
    except OSError:
        raise FilesChangedError from None


class SeriesLoader:
    """Has one thread for scanning, one for segmentations, and one for each viewport and for prefetching."""

    progressed = Signal(str, float)
    """Emitted with a description of the work and the completed fraction. An empty description means finished."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._scan_worker = WorkerThread("scan", dispatcher)
        self._segmentation_worker = WorkerThread("read-outlines", dispatcher)
        self._read_workers = [WorkerThread(f"read-{index}", dispatcher) for index in range(PREFETCH_INDEX + 1)]
        self._workers = (self._scan_worker, self._segmentation_worker, *self._read_workers)
        self._last_progress_time = 0.0

    @property
    def busy(self) -> bool:
        return any(worker.busy for worker in self._workers)

    def _report_progress(self, token: CancellationToken, description: str, get_fraction: Callable[[], float]) -> None:
        token.raise_if_cancelled()
        if time.monotonic() - self._last_progress_time > _PROGRESS_INTERVAL_S:
            self._last_progress_time = time.monotonic()
            token.dispatch(partial(self.progressed.emit, description, get_fraction()))

    def _report_finished(self) -> None:
        self.progressed.emit("", 1)

    def scan(
        self,
        paths: Sequence[Path | str],
        on_preview: Callable[[Series], None],
        on_done: Callable[[ScanResult], None],
        open_sources: Sequence[SeriesReader],
        active_source: SeriesReader | None,
    ) -> None:
        """Find the series at `paths`. Segmentation files there may belong to `open_sources` or `active_source`."""

        def scan_paths(token: CancellationToken) -> None:
            def report_file_count(scanned_count: int, total_count: int) -> None:
                self._report_progress(token, "Finding series", lambda: scanned_count / total_count)

            skipped_files: list[SkippedFile] = []
            files = find_files(paths, skipped_files)
            if preview := read_preview_slice(files):
                token.dispatch(partial(on_preview, preview))
                # Header parsing holds the GIL, which would triple the time to paint the preview.
                preview_painted = threading.Event()
                token.dispatch(preview_painted.set)
                preview_painted.wait(_PREVIEW_PAINT_TIMEOUT_S)
            scan_result = scan_files(files, skipped_files, progress=report_file_count)
            scan_result = scan_result.match_segmentations(open_sources, active_source)
            token.dispatch(self._report_finished)
            token.dispatch(partial(on_done, scan_result))

        self.progressed.emit("Finding series", 0)
        self._scan_worker.submit(scan_paths, queue=True)

    def generate_sample(self, on_done: Callable[[ScanResult], None]) -> None:
        """Generate the phantom, and pass it to `on_done` as a scan result."""

        def generate_phantom(token: CancellationToken) -> None:
            token.dispatch(partial(on_done, ScanResult([MemoryReader(create_chest_phantom())])))

        self._scan_worker.submit(generate_phantom, queue=True)

    def read(
        self,
        sources: Sequence[SeriesReader],
        viewport_index: int,
        on_first_slice: Callable[[SeriesReader, Series], None],
        on_done: Callable[[LoadedSeries], None],
        on_failure: Callable[[SeriesReader | None, InputError], None],
    ) -> None:
        """Read the primary series among `sources`, cancelling any other read for `viewport_index`."""

        def read_series(token: CancellationToken) -> None:
            source = None
            skipped_files: list[SkippedFile] = []
            is_first_slice = True

            def on_slice(series: Series) -> None:
                nonlocal is_first_slice
                if source and is_first_slice:
                    is_first_slice = False
                    token.dispatch(partial(on_first_slice, source, series))
                self._report_progress(token, "Reading slices", lambda: float(series.loaded.mean()))

            try:
                source = select_series(sources)[0]
                if (series := source.try_read_series(skipped_files, on_slice)) is None:
                    raise UnreadableSeriesError(skipped_files[0])
                callback = partial(on_done, _create_loaded_series(source, series, skipped_files))
            except InputError as error:
                callback = partial(on_failure, source, error)
            token.dispatch(self._report_finished)
            token.dispatch(callback)

        self._read_workers[viewport_index].submit(read_series)

    def locate_series(
        self,
        paths: Sequence[str],
        viewport_index: int,
        select_candidates: Callable[[list[SeriesReader]], list[SeriesReader]],
        matches_identity: Callable[[SeriesIdentity], bool],
        on_located: Callable[[ScanResult, LoadedSeries], None],
        on_failure: Callable[[SeriesReader | None, InputError], None],
    ) -> None:
        """Read the candidate series at `paths` until one satisfies `matches_identity`, and report only that one."""

        def locate_series(token: CancellationToken) -> None:
            scan_result = scan_paths(paths, progress=lambda _scanned_count, _total_count: token.raise_if_cancelled())
            candidates = select_candidates(scan_result.sources)
            callback: Callable[[], None] = partial(on_failure, None, FilesChangedError())
            for source in candidates:
                skipped_files: list[SkippedFile] = []
                with suppress(InputError):
                    series = source.try_read_series(skipped_files, lambda _series: token.raise_if_cancelled())
                    loaded = _create_loaded_series(source, series, skipped_files) if series else None
                    if loaded and matches_identity(loaded.identity):
                        candidate_result = replace(scan_result, sources=candidates, skipped=[]).match_segmentations()
                        callback = partial(on_located, candidate_result, loaded)
                        break
            token.dispatch(self._report_finished)
            token.dispatch(callback)

        if viewport_index != PREFETCH_INDEX:
            self.progressed.emit("Reading slices", 0)
        self._read_workers[viewport_index].submit(locate_series)

    def read_segments(
        self,
        files: Sequence[SegmentationFile],
        series: Series,
        on_done: Callable[[list[Segment], list[SkippedFile]], None],
    ) -> None:
        """Read the segments of `files` onto the grid of `series`."""

        def read_segments(token: CancellationToken) -> None:
            skipped_files: list[SkippedFile] = []
            segments = [segment for file in files for segment in file.read_segments(series.header, skipped_files)]
            token.dispatch(partial(on_done, segments, skipped_files))

        self._segmentation_worker.submit(read_segments, queue=True)

    def cancel_read(self, viewport_index: int) -> None:
        """Cancel the read for `viewport_index`."""
        self._read_workers[viewport_index].cancel()

    def cancel(self) -> None:
        """Cancel all scans and reads."""
        for worker in self._workers:
            worker.cancel()
        self._report_finished()

    def close(self) -> None:
        """Shut down the worker threads."""
        for worker in self._workers:
            worker.close()
