"""The series reader for a stack of DICOM frames."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np
from pydicom.dataset import Dataset

from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.orientation import DirectionCosines, parse_direction
from ctviewer.imaging.series import RADIOGRAPH_MODALITIES, Series, SeriesHeader
from ctviewer.imaging.windows import Window
from ctviewer.readers import limits
from ctviewer.readers.dicom.attributes import get_code_string, get_decimal_values, iter_tag_rows, read_metadata
from ctviewer.readers.dicom.decoding import DECODERS, PixelFormat
from ctviewer.readers.dicom.frames import Frame, FunctionalGroups
from ctviewer.readers.dicom.parsing import EncodedHeader, parse_header
from ctviewer.readers.dicom.pixel_transforms import get_lut_warnings, read_windows
from ctviewer.readers.dicom.presentation import get_presentation_warnings, has_inverse_lut_shape
from ctviewer.readers.dicom.series_grouping import Stack
from ctviewer.readers.modality import is_hu_distribution
from ctviewer.readers.series_reader import DecodedSlice, SeriesReader, TagRow


@dataclass(frozen=True, eq=False)
class FileHeaders:
    """An in-memory copy of the DICOM headers of a series, so that an export does not depend on the source files."""

    _encoded_headers: list[EncodedHeader]
    frame_indices: list[int]
    """The 0-based frame index of each slice within its file."""

    def parse_dataset(self, index: int) -> Dataset:
        """Return the parsed header of the file of slice `index`."""
        return self._encoded_headers[index].parse_dataset()


class DicomReader(SeriesReader):
    """A reader for a stack of frames from DICOM files."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(_build_header(stack), (frame.pixel_data.file for frame in stack.frames))
        self._frames = stack.frames

    def read_slice(self, index: int) -> DecodedSlice:
        return self._frames[index].decode_slice()

    def _open_shared_resources(self, exit_stack: ExitStack) -> None:
        for pixel_data in {frame.pixel_data for frame in self._frames if frame.pixel_data.frame_count > 1}:
            exit_stack.enter_context(pixel_data.cache_content())

    @property
    def instances(self) -> tuple[tuple[str, int], ...]:
        return tuple((frame.instance_uid, frame.index) for frame in self._frames)

    def _get_key_components(self) -> object:
        return [
            (
                frame.series_key,
                frame.instance_uid or frame.pixel_data.file.path,
                frame.instance_number,
                frame.position_mm,
            )
            for frame in self._frames
        ]

    def copy_file_headers(self, series: Series) -> FileHeaders:
        """Read the header of each slice of `series`, which this reader returned."""
        frames = [self._frames[series.header.get_original_index(index)] for index in range(len(series))]
        encoded_headers = {
            data: EncodedHeader.from_file(data.file, data.pixel_format.transfer_syntax, data.offset)
            for data in dict.fromkeys(frame.pixel_data for frame in frames)
        }
        return FileHeaders([encoded_headers[frame.pixel_data] for frame in frames], [frame.index for frame in frames])

    def read_tags(self, index: int) -> list[TagRow]:
        pixel_data = self._frames[index].pixel_data
        transfer_syntax = pixel_data.pixel_format.transfer_syntax
        return [
            ("", "File", pixel_data.file.path),
            ("(0002,0010)", "Transfer Syntax", transfer_syntax.name),
            ("", "Decoder", DECODERS[transfer_syntax].name),
            *iter_tag_rows(parse_header(pixel_data.file).dataset),
        ]


def read_file_headers(source: SeriesReader, series: Series) -> FileHeaders | None:
    """Return the DICOM headers of `series`, or None if `source` does not read DICOM."""
    return source.copy_file_headers(series) if isinstance(source, DicomReader) else None


def _build_header(stack: Stack) -> SeriesHeader:
    """Return the series header of `stack`. Attributes that are not per-slice come from its central frame."""
    central_frame = stack.frames[len(stack.frames) // 2]
    pixel_format = central_frame.pixel_data.pixel_format
    transform = central_frame.modality_transform
    shape = (len(stack.frames), pixel_format.rows, pixel_format.columns)
    limits.validate_shape(*shape)
    dataset = parse_header(central_frame.pixel_data.file).dataset
    file_paths = tuple(frame.pixel_data.file.path for frame in stack.frames)
    directions = _read_direction_cosines(central_frame, dataset)
    geometry = None
    if directions and stack.has_positions:
        geometry = Geometry(directions, np.array([frame.position_mm for frame in stack.frames]))

    voi_macro = FunctionalGroups(dataset).find_macro(central_frame.index, "FrameVOILUTSequence")
    messages = stack.warnings + get_presentation_warnings(dataset, pixel_format, transform)
    messages += get_lut_warnings(dataset, voi_macro, pixel_format)
    is_hounsfield = transform.is_hounsfield and not central_frame.is_localizer
    if _has_unspecified_unit(central_frame, dataset):
        with suppress(Exception):  # The error is reported when the series is read.
            is_hounsfield = is_hu_distribution(central_frame.decode_slice().values)
            if is_hounsfield:
                messages.append("The file does not specify its unit. The values resemble HU, and are taken as HU.")

    is_inverted = not transform.is_hounsfield and (
        pixel_format.photometric == "MONOCHROME1" or has_inverse_lut_shape(dataset, pixel_format)
    )
    padding_value = None
    if transform.stored_padding_value is not None and not is_hounsfield:
        padding = transform.rescale_values(np.array([[transform.stored_padding_value]]))
        padding_value = (transform.invert_values(padding, pixel_format) if is_inverted else padding).item()

    is_color = pixel_format.samples_per_pixel > 1
    is_color_rendering = is_color and central_frame.modality not in (*RADIOGRAPH_MODALITIES, "OT", "SC")
    windows = read_windows(voi_macro, pixel_format, transform, is_inverted) or _read_palette_windows(
        dataset, pixel_format
    )
    header = SeriesHeader(
        source=_get_common_path(file_paths),
        modality=central_frame.modality,
        shape=shape,
        files=file_paths,
        metadata=read_metadata(dataset),
        instance_numbers=tuple(frame.instance_number for frame in stack.frames),
        geometry=geometry,
        directions=directions,
        hounsfield=is_hounsfield,
        is_screen_capture=central_frame.is_screen_capture or is_color_rendering,
        lossy=any(frame.pixel_data.pixel_format.is_lossy for frame in stack.frames),
        padding_value=padding_value,
        windows=windows,
        decoder=DECODERS[pixel_format.transfer_syntax].name,
        incomplete=central_frame.pixel_data.file.has_incomplete_marker,
        reader_warnings=tuple(messages),
    )
    return _add_pixel_spacing(header, central_frame, dataset)


def _get_common_path(file_paths: tuple[str, ...]) -> str:
    """Return the common path of those `file_paths` that are on the same drive as the first."""
    drive = os.path.splitdrive(file_paths[0])[0]
    return os.path.commonpath([path for path in file_paths if os.path.splitdrive(path)[0] == drive])


def _has_unspecified_unit(frame: Frame, dataset: Dataset) -> bool:
    """Return whether `frame` is a CT slice with no rescale, or with Rescale Type US (unspecified) as ITK writes it."""
    if frame.modality != "CT" or frame.is_localizer or frame.is_screen_capture:
        return False
    if "SharedFunctionalGroupsSequence" in dataset or frame.modality_transform.is_hounsfield:
        return False
    return get_code_string(dataset, "RescaleType").upper() in ("US", "")


def _read_palette_windows(dataset: Dataset, pixel_format: PixelFormat) -> tuple[Window, ...]:
    if pixel_format.photometric != "PALETTE COLOR":
        return ()
    bits_per_entry = int(dataset.RedPaletteColorLookupTableDescriptor[2])
    return (Window.from_range(0, 2**bits_per_entry - 1, "Full range"),)


def _read_direction_cosines(frame: Frame, dataset: Dataset) -> DirectionCosines | None:
    """Return the orientation of `frame`, or else that of Patient Orientation (0020,0020) in `dataset`."""
    if frame.orientation:
        axes = np.reshape(frame.orientation, (2, 3))
        return DirectionCosines(*(axes / np.linalg.norm(axes, axis=1, keepdims=True)))
    vectors = [parse_direction(value) for value in get_code_string(dataset, "PatientOrientation").split("\\")]
    if len(vectors) == 2 and vectors[0] is not None and vectors[1] is not None and vectors[0] @ vectors[1] == 0:
        return DirectionCosines(vectors[0], vectors[1])
    return None


def _add_pixel_spacing(header: SeriesHeader, frame: Frame, dataset: Dataset) -> SeriesHeader:
    """Return `header` with pixel spacing, which for an uncalibrated projection is at the detector (PS3.3 10.7)."""
    imager_spacing = get_decimal_values(dataset, "ImagerPixelSpacing", 2)
    imager_spacing = imager_spacing or get_decimal_values(dataset, "NominalScannedPixelSpacing", 2)
    spacing = frame.pixel_mm or imager_spacing
    if not spacing or min(spacing) <= 0:
        messages = ("The file gives no pixel size: lengths are in pixels.",) if header.modality == "CT" else ()
        height, width = get_decimal_values(dataset, "PixelAspectRatio", 2) or (1, 1)
        aspect_ratio = height / width if width > 0 and 0.1 <= height / width <= 10 else 1
        return replace(header, aspect_ratio=aspect_ratio, reader_warnings=header.reader_warnings + messages)
    is_calibrated = "PixelSpacingCalibrationType" in dataset or (bool(imager_spacing) and spacing != imager_spacing)
    is_projection = header.modality in RADIOGRAPH_MODALITIES or header.is_localizer or bool(imager_spacing)
    return replace(header, pixel_mm=(spacing[0], spacing[1]), at_detector=is_projection and not is_calibrated)
