"""Fault-tolerant access to DICOM attributes: a malformed attribute is treated as absent."""

import math
import re
from collections.abc import Iterator
from functools import cache, lru_cache

from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

from ctviewer.imaging.series import DicomMetadata
from ctviewer.readers.series_reader import TagRow

_MAX_DISPLAY_LENGTH = 500


@cache
def _get_tag(keyword: str) -> BaseTag:
    return BaseTag(keyword_dict[keyword])


def get_code_string(dataset: Dataset, keyword: str) -> str:
    """Return the ASCII attribute `keyword`, or an empty string.

    The raw bytes are decoded directly, because pydicom's value conversion takes longer than reading the file.
    """
    element = dataset.get_item(_get_tag(keyword))
    value = element.value if element is not None else None
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else _join_values(value, "\\")


def get_decimal_values(dataset: Dataset, keyword: str, multiplicity: int | None = None) -> tuple[float, ...]:
    """Return the values of the DS or IS attribute `keyword`, or () unless all are finite and match `multiplicity`."""
    values = _parse_decimal_string(get_code_string(dataset, keyword))
    return values if multiplicity in (None, len(values)) else ()


@lru_cache(32)  # Most values are identical in every file of a series.
def _parse_decimal_string(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, text.replace(",", ".").split("\\")))  # Some scanners write decimal commas.
    except ValueError:
        return ()
    return values if all(map(math.isfinite, values)) else ()


def get_decimal_value(dataset: Dataset, keyword: str, default: float) -> float:
    """Return the first value of the DS or IS attribute `keyword`, or `default`."""
    values = get_decimal_values(dataset, keyword)
    return values[0] if values else default


def get_unsigned_short(dataset: Dataset, keyword: str, default: int) -> int:
    """Return the US attribute `keyword`, or `default`."""
    element = dataset.get_item(_get_tag(keyword))
    value = element.value if element is not None else None
    if isinstance(value, bytes) and value:
        return int.from_bytes(value[:2], "little" if dataset.original_encoding[1] else "big")
    return value if isinstance(value, int) else default


def get_sequence_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of the sequence `keyword`, or an empty list if it is absent."""
    tag = _get_tag(keyword)
    return list(dataset[tag].value or ()) if tag in dataset else []


def get_text_value(dataset: Dataset, keyword: str) -> str:
    """Return the attribute `keyword` decoded with Specific Character Set (0008,0005), or as Latin-1 if that fails."""
    try:
        return " ".join(_join_values(dataset.get(keyword), " ").replace("^", " ").split())
    except Exception:
        return get_code_string(dataset, keyword)


def _join_values(value: object, separator: str) -> str:
    if isinstance(value, MultiValue | list):
        return separator.join(map(str, value))
    return "" if value is None else str(value)


def read_metadata(dataset: Dataset) -> DicomMetadata:
    """Return the patient, study and series attributes of `dataset`."""
    manufacturer = get_text_value(dataset, "Manufacturer")
    model_name = get_text_value(dataset, "ManufacturerModelName")
    return DicomMetadata(
        patient_name=re.sub(r"\b=+\b", " = ", get_text_value(dataset, "PatientName")),
        patient_id=get_text_value(dataset, "PatientID"),
        birth_date=get_code_string(dataset, "PatientBirthDate"),
        accession=get_text_value(dataset, "AccessionNumber"),
        study_date=get_code_string(dataset, "StudyDate"),
        study_time=get_code_string(dataset, "StudyTime"),
        sex=get_code_string(dataset, "PatientSex"),
        study_uid=get_code_string(dataset, "StudyInstanceUID"),
        study_description=get_text_value(dataset, "StudyDescription"),
        series_uid=get_code_string(dataset, "SeriesInstanceUID"),
        series_number=get_code_string(dataset, "SeriesNumber"),
        frame_of_reference=get_code_string(dataset, "FrameOfReferenceUID"),
        description=get_text_value(dataset, "SeriesDescription"),
        image_type_values=tuple(value.strip() for value in get_code_string(dataset, "ImageType").upper().split("\\")),
        body_part=get_code_string(dataset, "BodyPartExamined").upper(),
        view_position=get_code_string(dataset, "ViewPosition").upper(),
        scanner=f"{manufacturer} {model_name}".strip(),
        institution=get_text_value(dataset, "InstitutionName"),
        patient_age=get_code_string(dataset, "PatientAge").upper(),
        kernel=get_text_value(dataset, "ConvolutionKernel"),
        contrast=get_text_value(dataset, "ContrastBolusAgent"),
        burned_in_annotation=get_code_string(dataset, "BurnedInAnnotation").upper(),
        quality_control="YES"
        in (get_code_string(dataset, "QualityControlSubject"), get_code_string(dataset, "QualityControlImage")),
        for_processing="PROCESSING" in get_code_string(dataset, "PresentationIntentType").upper()
        or get_code_string(dataset, "SOPClassUID") == uid.DigitalXRayImageStorageForProcessing,
        thickness_mm="".join(f"{value:.3g}" for value in get_decimal_values(dataset, "SliceThickness", 1)),
    )


def iter_tag_rows(dataset: Dataset, depth: int = 0) -> Iterator[TagRow]:
    """Yield a display row for each attribute of `dataset`, recursively, with its name indented by nesting `depth`."""
    for tag in sorted(dataset.keys()):
        try:
            element = dataset[tag]
        except Exception:
            yield str(tag), "", "(unreadable)"
            continue
        name = "    " * depth + element.name
        if element.VR == "SQ":
            yield str(tag), name, f"{len(element.value)} item(s)"
            for item in element.value:
                yield from iter_tag_rows(item, depth + 1)
        elif isinstance(element.value, bytes):
            yield str(tag), name, f"{len(element.value)} bytes"
        else:
            yield str(tag), name, _join_values(element.value, " \\ ")[:_MAX_DISPLAY_LENGTH]
