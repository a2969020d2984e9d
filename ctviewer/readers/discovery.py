"""Discovery of series: files are identified by their content and grouped by their headers."""

import os
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod

from ctviewer.errors import InputError
from ctviewer.imaging.series import MANUFACTURER, Series
from ctviewer.readers.dicom.frames import Frame, read_frames
from ctviewer.readers.dicom.parsing import is_dicom, parse_header
from ctviewer.readers.dicom.reader import DicomReader
from ctviewer.readers.dicom.series_grouping import group_frames
from ctviewer.readers.files import (
    GZIP_MAGIC,
    PREFIX_BYTE_COUNT,
    File,
    FilesChangedError,
    NotAnImageError,
    SkippedFile,
    find_files,
)
from ctviewer.readers.modality import infer_image_type
from ctviewer.readers.raster_images import RasterPage, group_pages, is_raster_image, read_pages
from ctviewer.readers.segmentations.dicom import DicomSegmentationFile, is_segmentation_dataset
from ctviewer.readers.segmentations.file import SegmentationFile
from ctviewer.readers.segmentations.label_maps import find_label_maps
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.readers.volumes.itk import detect_itk_extension
from ctviewer.readers.volumes.nifti import is_nifti
from ctviewer.readers.volumes.reader import VolumeReader

# pydicom's warnings quote attribute values, and patient data must not be logged.
warnings.filterwarnings("ignore", module=r"pydicom\..*")

ProgressCallback = Callable[[int, int], None]
"""Called with the completed item count and the total item count."""
_MIN_PREVIEW_FILE_COUNT = 8


@dataclass
class ScanResult:
    """The series that a scan discovered, and the files that it skipped."""

    sources: list[SeriesReader] = field(default_factory=list)
    """Sorted by descending voxel count, with screen captures last."""
    skipped: list[SkippedFile] = field(default_factory=list)
    dicom_segmentation_files: list[SegmentationFile] = field(default_factory=list)
    segmentation_files: dict[SeriesReader, list[SegmentationFile]] = field(default_factory=dict)
    """The segmentation files of each series. It is empty until they have been matched."""

    def match_segmentations(
        self, open_sources: Sequence[SeriesReader] = (), visible_source: SeriesReader | None = None
    ) -> ScanResult:
        """Return a copy with each segmentation file matched to its series, and matched label maps not in `sources`.

        A DICOM segmentation without a series in this scan may match one of `open_sources`. A label map identifies no
        patient, so if this scan has no series, it can match only `visible_source`.
        """
        label_maps = find_label_maps(self.sources, visible_source)
        label_map_sources = {label_map.source for label_map in label_maps}
        image_sources = [source for source in self.sources if source not in label_map_sources]
        label_map_candidates = image_sources or ([visible_source] if visible_source else [])
        remaining_sources = dict.fromkeys(self.sources)
        files_by_source: dict[SeriesReader, list[SegmentationFile]] = defaultdict(list)
        for label_map in label_maps:
            for source in label_map.select_matching_series(label_map_candidates):
                files_by_source[source].append(label_map)
                remaining_sources.pop(label_map.source, None)
        for file in self.dicom_segmentation_files:
            matches = file.select_matching_series(image_sources) or file.select_matching_series(open_sources)
            for source in matches:
                files_by_source[source].append(file)
            if not matches:
                reason = "it is a segmentation, and its series was not opened with it"
                self.skipped.append(SkippedFile(file.path, reason, True))
        return replace(self, sources=list(remaining_sources), segmentation_files=dict(files_by_source))

    def read_all(self) -> Iterator[tuple[SeriesReader, Series]]:
        """Yield the series one at a time, to bound memory use. Raises InputError if none is readable."""
        has_series = False
        for source in self.sources:
            try:
                series = source.try_read_series(self.skipped)
            except FilesChangedError as error:
                self.skipped.append(SkippedFile.from_error(source.header.source, error))
                continue
            if series:
                has_series = True
                yield source, series
        if not has_series:
            raise InputError(self.format_error_message())

    def format_error_message(self) -> str:
        """Return the error message for a scan with no readable series."""
        if not self.skipped:
            if self.dicom_segmentation_files:
                return "There is a segmentation, but no series to display it on."
            return "There is nothing to open."
        message = str(self.skipped[0])
        remaining_count = len(self.skipped) - 1
        return f"{message.removesuffix('.')} (nor {remaining_count:,} more)." if remaining_count else message


def scan_paths(
    paths: Iterable[str | os.PathLike[str]], per_file: bool = False, progress: ProgressCallback | None = None
) -> ScanResult:
    """Discover the series under `paths` from their headers. If `per_file` is True, no series spans two files."""
    skipped_files: list[SkippedFile] = []
    return scan_files(find_files(paths, skipped_files), skipped_files, per_file, progress)


def scan_files(
    files: list[File],
    skipped_files: list[SkippedFile],
    per_file: bool = False,
    progress: ProgressCallback | None = None,
) -> ScanResult:
    """Read the headers of `files` and group them into series. Unreadable files are appended to `skipped_files`."""
    frames: list[Frame] = []
    pages_by_path: dict[str, list[RasterPage]] = defaultdict(list)
    sources: list[SeriesReader] = []
    segmentation_files: list[SegmentationFile] = []
    for file_index, file in enumerate(files):
        if progress:
            progress(file_index, len(files))
        try:
            file, prefix = _read_prefix(file)
            if is_dicom(prefix):
                parsed_header = parse_header(file, prefix)
                if is_segmentation_dataset(parsed_header.dataset):
                    segmentation_files.append(DicomSegmentationFile(file, parsed_header))
                else:
                    frames += read_frames(file, parsed_header)
            elif is_raster_image(prefix):
                pages = read_pages(file)
                pages_by_path[file.path if per_file or len(pages) > 1 else file.directory] += pages
            elif prefix.startswith(GZIP_MAGIC) or is_nifti(prefix):
                sources.append(VolumeReader(file, is_nifti=True))
            elif detect_itk_extension(prefix):
                sources.append(VolumeReader(file, is_nifti=False))
            elif prefix:
                raise NotAnImageError("it is not a DICOM image, a volume or a raster image")
            else:
                raise InputError("it is empty")
        except Exception as error:
            skipped_files.append(SkippedFile.from_error(file.path, error))
    for stack in group_frames(frames, per_file):
        try:
            source = DicomReader(stack)
            _infer_missing_image_type(source)
            sources.append(source)
        except Exception as error:
            skipped_files.append(SkippedFile.from_error(stack.frames[0].pixel_data.file.path, error))
    for pages in pages_by_path.values():
        sources += group_pages(pages, skipped_files)
    return ScanResult(sorted(sources, key=_get_sort_key), skipped_files, segmentation_files)


def _read_prefix(file: File) -> tuple[File, bytes]:
    """Return `file` with its prefix hash set, and the prefix. A gzip file other than NIfTI is decompressed."""
    prefix = file.read(PREFIX_BYTE_COUNT)
    if prefix.startswith(GZIP_MAGIC) and not is_nifti(zlib.decompressobj(31).decompress(prefix, 400)):
        file = file.as_decompressed()
        prefix = file.read(PREFIX_BYTE_COUNT)
    return file.with_prefix_hash(prefix), prefix


def _get_sort_key(source: SeriesReader) -> tuple[bool, int]:
    header = source.header
    return header.is_screen_capture or header.metadata.scanner.startswith(MANUFACTURER), -prod(header.shape)


def _infer_missing_image_type(source: SeriesReader) -> None:
    """Classify the central slice of `source` if its Modality is OT or SC, as that of a converted image is."""
    header = source.header
    if header.modality in ("OT", "SC"):
        central_slice = source.read_slice(header.shape[0] // 2)
        source.header = replace(header, inferred_image_type=infer_image_type(central_slice.values))


def read_preview_slice(files: list[File]) -> Series | None:
    """Return the central file of `files` if it is an unprocessed axial CT slice, for display during the scan."""
    if len(files) < _MIN_PREVIEW_FILE_COUNT:
        return None
    central_file = files[len(files) // 2]
    if not _is_dicom_file(central_file):
        return None
    for source in scan_files([central_file], []).sources:
        header = source.header
        if header.hounsfield and header.plane == "axial" and header.priority.unprocessed and header.shape[0] == 1:
            with suppress(FilesChangedError):
                return source.try_read_series([])
    return None


def _is_dicom_file(file: File) -> bool:
    try:
        return is_dicom(file.read(132))
    except Exception:
        return False  # `scan_files` reports the error.
