"""A compact record for each frame of a DICOM file, with the attributes needed to group, sort and decode it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from ctviewer.errors import InputError
from ctviewer.imaging.series import SliceOverlays
from ctviewer.readers import limits
from ctviewer.readers.dicom.attributes import (
    get_code_string,
    get_decimal_value,
    get_decimal_values,
    get_sequence_items,
    get_unsigned_short,
)
from ctviewer.readers.dicom.decoding import DECODERS, NATIVE_SYNTAXES, PixelData, PixelFormat
from ctviewer.readers.dicom.parsing import UNDEFINED_LENGTH, ParsedHeader, parse_header
from ctviewer.readers.dicom.pixel_transforms import ModalityTransform, read_modality_transform
from ctviewer.readers.dicom.presentation import apply_presentation, has_presentation_attributes
from ctviewer.readers.files import File, NotAnImageError
from ctviewer.readers.series_reader import DecodedSlice

_INVARIANT_KEYWORDS = ("PatientSex", "StudyDate", "SeriesNumber", "ConvolutionKernel")
_PHASE_KEYWORDS = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber")
_LOSSY_BY_DEFAULT_SYNTAXES = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
_SCREEN_CAPTURE_TERMS = ("SCREEN SAVE", "SCREENSAVE", "DOSE", "PROT")
"""Substrings of Image Type (0008,0008). Siemens writes CT_SOM5 PROT on its protocol page."""
_CODESTREAM_MARKERS = {
    b"\xff\x4f\xff\x51": uid.JPEG2000,
    b"\xff\xd8\xff\xf7": uid.JPEGLSLossless,
    b"\xff\xc3": uid.JPEGLosslessSV1,
}


class ScanInvariants(NamedTuple):
    """Attributes that are constant within one scan, and so distinguish scans whose UIDs are equal."""

    frame_of_reference: str
    series_time: str
    attribute_values: tuple[str, ...]
    """The values of `_INVARIANT_KEYWORDS`."""


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """One frame of a DICOM file, not yet decoded."""

    pixel_data: PixelData
    index: int
    modality_transform: ModalityTransform
    series_key: tuple[str, str, str]
    """Patient ID, study UID and series UID (or the directory). Stored keys hash its `repr`: it must stay a tuple."""
    name_and_birth_date: tuple[str, str]
    """The undecoded values. Frames that differ in them are never in the same stack."""
    modality: str
    instance_uid: str
    instance_number: int | None
    """Instance Number (0020,0013), or the frame number in a multi-frame file."""
    phase: tuple[float, ...]
    """The temporal position, echo and acquisition numbers, which distinguish frames at the same position."""
    is_localizer: bool
    is_screen_capture: bool
    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_mm: tuple[float, ...]
    invariants: ScanInvariants
    needs_dataset: bool
    """The file has presentation attributes, so decoding must parse its header again."""

    @property
    def has_geometry(self) -> bool:
        return bool(self.position_mm and self.orientation)

    def decode_slice(self) -> DecodedSlice:
        """Return the frame with its modality transform and presentation attributes applied."""
        pixel_format = self.pixel_data.pixel_format
        stored_values, masked_values = self.pixel_data.read_stored_values(self.index)
        dataset = parse_header(self.pixel_data.file).dataset if self.needs_dataset else None
        decoded_slice = apply_presentation(stored_values, self.index, pixel_format, self.modality_transform, dataset)
        if masked_values is None:
            return decoded_slice
        masked_slice = apply_presentation(masked_values, self.index, pixel_format, self.modality_transform, dataset)
        overlays = replace(decoded_slice.overlays or SliceOverlays(), content_hash=masked_slice.content_hash)
        return DecodedSlice(decoded_slice.values, overlays)


class FunctionalGroups:
    """Attribute lookup in the Multi-frame Functional Groups module (PS3.3 C.7.6.16)."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._per_frame_groups = get_sequence_items(dataset, "PerFrameFunctionalGroupsSequence")
        self._shared_groups = get_sequence_items(dataset, "SharedFunctionalGroupsSequence")

    def find_macro(self, frame_index: int, keyword: str) -> Dataset:
        """Return the item of the sequence `keyword` for `frame_index`: per-frame, else shared, else the top level."""
        for groups in self._per_frame_groups[frame_index : frame_index + 1] + self._shared_groups:
            if items := get_sequence_items(groups, keyword):
                return items[0]
        return self._dataset


def read_frames(file: File, parsed_header: ParsedHeader) -> list[Frame]:
    """Return the frames of `file`, from its `parsed_header`."""
    dataset = parsed_header.dataset
    pixel_data = locate_pixel_data(file, parsed_header)
    pixel_format = pixel_data.pixel_format
    groups = FunctionalGroups(dataset)
    modality = get_code_string(dataset, "Modality").upper() or "OT"
    series_key = (
        get_code_string(dataset, "PatientID"),
        get_code_string(dataset, "StudyInstanceUID"),
        get_code_string(dataset, "SeriesInstanceUID") or file.directory,
    )
    name_and_birth_date = (
        get_code_string(dataset, "PatientName").upper().rstrip("^ "),
        get_code_string(dataset, "PatientBirthDate"),
    )
    instance_numbers = get_decimal_values(dataset, "InstanceNumber", 1)
    instance_number = int(instance_numbers[0]) if instance_numbers else None
    phase = tuple(get_decimal_value(dataset, keyword, 0) for keyword in _PHASE_KEYWORDS)
    invariants = ScanInvariants(
        get_code_string(dataset, "FrameOfReferenceUID"),
        get_code_string(dataset, "SeriesTime"),
        tuple(get_code_string(dataset, keyword) for keyword in _INVARIANT_KEYWORDS),
    )
    image_type = get_code_string(dataset, "ImageType").upper()
    needs_dataset = has_presentation_attributes(dataset, pixel_format)
    is_secondary_capture = get_code_string(dataset, "SOPClassUID").startswith(uid.SecondaryCaptureImageStorage)
    is_multi_frame = pixel_data.frame_count > 1

    frames = []
    for index in range(pixel_data.frame_count):
        pixel_mm = get_decimal_values(groups.find_macro(index, "PixelMeasuresSequence"), "PixelSpacing", 2)
        orientation_macro = groups.find_macro(index, "PlaneOrientationSequence")
        orientation = get_decimal_values(orientation_macro, "ImageOrientationPatient", 6)
        position_mm = get_decimal_values(groups.find_macro(index, "PlanePositionSequence"), "ImagePositionPatient", 3)
        temporal_index = 0
        if is_multi_frame:
            temporal_index = groups.find_macro(index, "FrameContentSequence").get("TemporalPositionIndex") or 0
        is_screen_capture = modality == "CT" and (
            (is_secondary_capture and not position_mm)
            or any(term in image_type for term in _SCREEN_CAPTURE_TERMS)
            or pixel_format.samples_per_pixel > 1
        )
        rescale_macro = groups.find_macro(index, "PixelValueTransformationSequence")
        transform = read_modality_transform(dataset, rescale_macro, pixel_format, modality)
        frames.append(
            Frame(
                pixel_data=pixel_data,
                index=index,
                modality_transform=replace(transform, is_hounsfield=False) if is_screen_capture else transform,
                series_key=series_key,
                name_and_birth_date=name_and_birth_date,
                modality=modality,
                instance_uid=get_code_string(dataset, "SOPInstanceUID"),
                instance_number=index + 1 if is_multi_frame else instance_number,
                phase=(temporal_index, *phase),
                is_localizer="LOCALIZER" in image_type,
                is_screen_capture=is_screen_capture,
                position_mm=position_mm,
                orientation=orientation if _is_orthonormal(orientation) else (),
                pixel_mm=pixel_mm if pixel_mm and min(pixel_mm) > 0 else (),
                invariants=invariants,
                needs_dataset=needs_dataset,
            )
        )
    return frames


@lru_cache(256)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    axes = np.reshape(orientation, (-1, 3))
    return len(axes) == 2 and np.allclose(axes @ axes.T, np.eye(2), atol=0.01)


def _detect_transfer_syntax(file: File, parsed_header: ParsedHeader) -> uid.UID:
    """Return the actual encoding of the pixel data. Some converters do not update Transfer Syntax UID (0002,0010)."""
    declared_syntax = parsed_header.transfer_syntax
    is_encapsulated = parsed_header.pixel_data_length == UNDEFINED_LENGTH
    if is_encapsulated and declared_syntax in NATIVE_SYNTAXES:
        prefix = file.read(1024, parsed_header.pixel_data_offset or 0)
        return next(
            (syntax for marker, syntax in _CODESTREAM_MARKERS.items() if marker in prefix), uid.JPEGExtended12Bit
        )
    if not is_encapsulated and declared_syntax in DECODERS and declared_syntax not in NATIVE_SYNTAXES:
        return uid.ExplicitVRLittleEndian
    return declared_syntax


def _read_pixel_format(dataset: Dataset, transfer_syntax: uid.UID, is_float: bool) -> PixelFormat:
    if transfer_syntax not in DECODERS:
        raise InputError(f"its transfer syntax ({transfer_syntax.name}) is not supported")
    bits_allocated = get_unsigned_short(dataset, "BitsAllocated", 16)
    if bits_allocated not in (1, 8, 16, 32, 64):
        raise InputError(f"its {bits_allocated}-bit pixels are not supported")
    bits_stored = min(get_unsigned_short(dataset, "BitsStored", bits_allocated) or bits_allocated, bits_allocated)
    lossy_flag = get_code_string(dataset, "LossyImageCompression")
    is_lossy = (
        lossy_flag == "01"
        or transfer_syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
        or (transfer_syntax in _LOSSY_BY_DEFAULT_SYNTAXES and lossy_flag != "00")
    )
    return PixelFormat(
        rows=get_unsigned_short(dataset, "Rows", 0),
        columns=get_unsigned_short(dataset, "Columns", 0),
        samples_per_pixel=3 if get_unsigned_short(dataset, "SamplesPerPixel", 1) > 1 else 1,
        bits_allocated=bits_allocated,
        bits_stored=bits_stored,
        high_bit=min(max(get_unsigned_short(dataset, "HighBit", 0), bits_stored - 1), bits_allocated - 1),
        is_signed=get_unsigned_short(dataset, "PixelRepresentation", 0) == 1,
        is_float=is_float,
        is_planar=get_unsigned_short(dataset, "PlanarConfiguration", 0) == 1,
        photometric=get_code_string(dataset, "PhotometricInterpretation").upper() or "MONOCHROME2",
        transfer_syntax=transfer_syntax,
        is_lossy=is_lossy,
    )


def locate_pixel_data(file: File, parsed_header: ParsedHeader) -> PixelData:
    """Return the location and format of the frames of `file`. Raises InputError if it has no readable frames."""
    dataset = parsed_header.dataset
    offset = parsed_header.pixel_data_offset
    if offset is None:
        file_meta = getattr(dataset, "file_meta", dataset)
        sop_class = uid.UID(
            get_code_string(dataset, "SOPClassUID") or get_code_string(file_meta, "MediaStorageSOPClassUID")
        )
        if "Rows" in dataset or sop_class.name == sop_class or "Image Storage" in sop_class.name:
            raise InputError("it is damaged or truncated: Pixel Data (7FE0,0010) is missing")
        raise NotAnImageError(f"it is a DICOM object with no image ({sop_class.name.removesuffix(' Storage')})")
    pixel_format = _read_pixel_format(dataset, _detect_transfer_syntax(file, parsed_header), parsed_header.is_float)
    frame_count = int(get_decimal_value(dataset, "NumberOfFrames", 1)) or 1
    limits.validate_shape(frame_count, pixel_format.rows, pixel_format.columns)
    if pixel_format.transfer_syntax in NATIVE_SYNTAXES:
        expected_bytes = frame_count * pixel_format.frame_bit_count // 8
        available_bytes = parsed_header.pixel_data_length
        if not parsed_header.transfer_syntax.is_deflated:
            available_bytes = min(available_bytes, file.size - offset)
        if available_bytes < expected_bytes:
            raise InputError(f"it is truncated: it has {available_bytes:,} of {expected_bytes:,} bytes of pixel data")
    return PixelData(file, pixel_format, offset, frame_count)
