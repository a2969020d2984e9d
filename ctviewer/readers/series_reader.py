"""The base class of series readers, with the parallel loop that decodes slices."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctviewer.imaging.fingerprint import compute_digest, compute_slice_hash, compute_stored_key
from ctviewer.imaging.series import Series, SeriesHeader, SliceOverlays
from ctviewer.parallel import WORKER_COUNT
from ctviewer.readers.color import has_color_overlay
from ctviewer.readers.files import File, FilesChangedError, SkippedFile, UnreadableSeriesError, get_disk_path

SliceCallback = Callable[[Series], None]
"""Called with the partially loaded series after each slice is decoded."""
TagRow = tuple[str, str, str]
"""The tag, name and value of an attribute, formatted for display."""


@dataclass(frozen=True, eq=False)
class DecodedSlice:
    """The pixel data of one slice."""

    values: np.ndarray
    """The final grayscale values, in the narrowest dtype that represents them exactly."""
    overlays: SliceOverlays | None = None

    @property
    def content_hash(self) -> int:
        return (self.overlays and self.overlays.content_hash) or compute_slice_hash(self.values)


class SeriesReader(ABC):
    """A reader for a discovered series. Every read verifies that the files are unchanged since the scan."""

    def __init__(self, header: SeriesHeader, files: Iterable[File] = ()) -> None:
        self.header = header
        self._files = tuple(dict.fromkeys(files))
        self._expected_hashes: dict[int, int] = {}

    @cached_property
    def key(self) -> str:
        """A key from UIDs or paths, unique within one scan. Only record format 1 used it as a persistent identity."""
        return compute_stored_key(self._get_key_components())

    @cached_property
    def file_signature(self) -> str:
        """A digest of file metadata that changes if the files are modified, but not if they are moved."""
        disk_paths = dict.fromkeys(
            (file.zip_member.archive.filename or "") if file.zip_member else file.path for file in self._files
        )
        modification_times = sorted(os.stat(path).st_mtime_ns for path in disk_paths if os.path.exists(path))
        hashes_and_sizes = [(file.prefix_hash, file.size) for file in self._files]
        return compute_digest((hashes_and_sizes, modification_times, self.header.incomplete))

    def set_expected_hashes(self, series: Series) -> None:
        """Make later reads raise FilesChangedError if they differ from `series`, which this reader returned."""
        self._expected_hashes = {
            series.header.get_original_index(index): content_hash
            for index, content_hash in enumerate(series.fingerprint.slices)
        }

    def _verify_slice(self, index: int, decoded_slice: DecodedSlice) -> None:
        if index in self._expected_hashes and decoded_slice.content_hash != self._expected_hashes[index]:
            raise FilesChangedError

    @property
    def paths(self) -> tuple[str, ...]:
        """The files or archives to scan in order to discover this series again."""
        return tuple(dict.fromkeys(map(get_disk_path, dict.fromkeys(self.header.files))))

    @property
    def instances(self) -> tuple[tuple[str, int], ...]:
        """The SOP Instance UID (0008,0018) and the frame index of each slice. Empty unless the files are DICOM."""
        return ()

    def _get_key_components(self) -> object:
        return self.header.files

    @abstractmethod
    def read_slice(self, index: int) -> DecodedSlice:
        """Decode slice `index`."""

    def _open_shared_resources(self, exit_stack: ExitStack) -> None:  # noqa: B027 (most readers have none)
        """Open multi-slice files on `exit_stack`, so that they are not reread from the start for each slice."""

    def read_tags(self, index: int) -> list[TagRow]:
        """Return the attributes of the file of slice `index`, for display."""
        header = self.header
        return [("", "File", header.files[index]), ("", "Size", " x ".join(map(str, header.shape)))]

    def read_preview(self, index: int | None = None) -> Series:
        """Return a series that contains only slice `index`, by default the central slice."""
        slice_count = self.header.shape[0]
        if index is None:
            index = slice_count // 2
        decoded_slice = self.read_slice(index)
        self._verify_slice(index, decoded_slice)
        dropped_indices = [other_index for other_index in range(slice_count) if other_index != index]
        row_count, column_count = decoded_slice.values.shape
        header = replace(self.header.drop_slices(dropped_indices), shape=(1, row_count, column_count))
        overlays = {0: decoded_slice.overlays} if decoded_slice.overlays else {}
        return Series(header, decoded_slice.values[None], overlays=overlays)

    def try_read_series(self, skipped_files: list[SkippedFile], on_slice: SliceCallback | None = None) -> Series | None:
        """Decode all slices, from the center outward. Slices that fail are dropped and appended to `skipped_files`.

        Returns None if no slice is readable. Raises FilesChangedError if a file has changed since the scan.
        """
        slice_count = self.header.shape[0]
        read_order = sorted(range(slice_count), key=lambda index: abs(index - slice_count // 2))
        series: Series | None = None
        failed_indices = []
        overlays: dict[int, SliceOverlays] = {}
        pool = ThreadPoolExecutor(WORKER_COUNT, "decode")
        exit_stack = ExitStack()

        def decode_slice(index: int) -> np.ndarray | SkippedFile:
            try:
                decoded_slice = self.read_slice(index)
                self._verify_slice(index, decoded_slice)
                values = decoded_slice.values
                if decoded_slice.overlays:
                    overlays[index] = decoded_slice.overlays
                # The page faults of the first write to the array cost more than decoding, so the workers do it.
                if series and np.can_cast(values.dtype, (pixels := series.pixels).dtype):
                    return _copy_slice(pixels, index, values)
                return values
            except FilesChangedError:
                raise
            except Exception as error:
                return SkippedFile.from_error(self.header.files[index], error)

        def decode_slices() -> Iterator[np.ndarray | SkippedFile]:
            # The first slice is decoded synchronously, so that the array exists when the workers start.
            yield decode_slice(read_order[0])
            yield from pool.map(decode_slice, read_order[1:])

        try:
            with suppress(Exception):  # Each slice reports the error when it is read.
                self._open_shared_resources(exit_stack)
            for index, result in zip(read_order, decode_slices(), strict=True):
                if isinstance(result, SkippedFile):
                    skipped_files.append(result)
                    failed_indices.append(index)
                    continue
                series = self._store_slice(series, index, result)
                series.overlays = overlays
                if on_slice:
                    on_slice(series)
            central_overlays = overlays.get(read_order[0])
            if series and central_overlays and central_overlays.colors is not None:
                series.header = replace(series.header, has_color_overlay=has_color_overlay(central_overlays.colors))
            return _drop_failed_slices(series, sorted(failed_indices)) if series and failed_indices else series
        except MemoryError as error:
            skipped_files.append(SkippedFile.from_error(self.header.source, error))
            return None
        finally:
            pool.shutdown(cancel_futures=True)
            exit_stack.close()

    def read_series(self) -> Series:
        """Return the series without its damaged slices. Raises UnreadableSeriesError if no slice is readable."""
        skipped_files: list[SkippedFile] = []
        if series := self.try_read_series(skipped_files):
            return series
        raise UnreadableSeriesError(skipped_files[0])

    def _store_slice(self, series: Series | None, index: int, values: np.ndarray) -> Series:
        """Write `values` to slice `index` of `series`, allocating the series or widening its dtype as required."""
        if series is None:
            shape = self.header.shape
            series = Series(self.header, np.zeros(shape, values.dtype), np.zeros(shape[0], bool))
        elif not np.can_cast(values.dtype, series.pixels.dtype):
            common_dtype = np.promote_types(values.dtype, series.pixels.dtype)
            series.pixels = series.pixels.astype(common_dtype if common_dtype.itemsize <= 2 else np.float32)
        _copy_slice(series.pixels, index, values)
        series.loaded[index] = True
        return series


def _copy_slice(pixels: np.ndarray, index: int, values: np.ndarray) -> np.ndarray:
    """Copy `values` into `pixels[index]` and return the view. NumPy skips the copy if `values` is that view."""
    destination = pixels[index, : values.shape[0], : values.shape[1]]
    destination[:] = values
    return destination


def _drop_failed_slices(series: Series, failed_indices: list[int]) -> Series:
    subject = f"{len(failed_indices)} damaged slices were" if len(failed_indices) > 1 else "1 damaged slice was"
    header = series.header.drop_slices(failed_indices)
    header = replace(header, reader_warnings=(*header.reader_warnings, f"{subject} left out."))
    overlays = {
        index: series.overlays[source_index]
        for index, source_index in enumerate(header.retained_indices)
        if source_index in series.overlays
    }
    return Series(header, np.delete(series.pixels, failed_indices, axis=0), overlays=overlays)


class MemoryReader(SeriesReader):
    """A reader for a series that is already in memory, such as the phantom."""

    def __init__(self, series: Series) -> None:
        super().__init__(series.header)
        self._series = series

    def read_slice(self, index: int) -> DecodedSlice:
        return DecodedSlice(self._series.get_slice(index))


def to_narrowest_dtype(values: np.ndarray) -> np.ndarray:
    """Return `values` as int16 or uint16 if that is lossless, otherwise as float32. uint8 is returned unchanged."""
    if values.dtype in (np.int16, np.uint8):
        return values
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=float(np.nanmin(values, initial=0)), posinf=0, neginf=0)
    minimum, maximum = values.min(), values.max()
    for dtype in (np.int16, np.uint16):
        if np.iinfo(dtype).min <= minimum and maximum <= np.iinfo(dtype).max:
            integers = values.view(dtype) if values.dtype == np.uint16 else values.astype(dtype, copy=False)
            if values.dtype.kind != "f" or np.array_equal(integers, values):
                return integers
    return values.astype(np.float32, copy=False)
