"""Codes and content items that the reader's and the model's parts of a Structured Report share."""

from collections.abc import Sequence
from typing import Any

from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ctviewer.analysis.annotations import CARDIOTHORACIC_RATIO
from ctviewer.export.dicom.source_attributes import SourceDatasets, generate_uid
from ctviewer.inference.models.terminology import TERMINOLOGY

Group = sr.MeasurementsAndQualitativeEvaluations
PRIVATE_SCHEME = "99CTVIEWER"
"""The coding scheme of the concepts for which the standard has no code (PS3.3 8.2)."""
UNIT_CODES = {
    "mm": Code("mm", "UCUM", "mm"),
    "mm\u00b2": Code("mm2", "UCUM", "mm2"),
    "mm\u00b3": Code("mm3", "UCUM", "mm3"),
    "px": Code("{pixels}", "UCUM", "pixels"),
    "px\u00b2": Code("{pixels}", "UCUM", "pixels"),
    "\u00b0": Code("deg", "UCUM", "degrees"),
    "HU": Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    "mL": Code("mL", "UCUM", "mL"),
    "%": Code("%", "UCUM", "percent"),
    "": Code("1", "UCUM", "no units"),
}
QUANTITY_CODES = {
    "Length": Code("410668003", "SCT", "Length"),
    "Angle": Code("1483009", "SCT", "Angle"),
    "Area": Code("42798000", "SCT", "Area"),
    "Mean": Code("373098007", "SCT", "Mean"),
    CARDIOTHORACIC_RATIO: Code("CTR", PRIVATE_SCHEME, CARDIOTHORACIC_RATIO),
    "Long axis": Code("103339001", "SCT", "Long Axis"),
    "Short axis": Code("103340004", "SCT", "Short Axis"),
    "Volume": Code("118565006", "SCT", "Volume"),
    "Min": Code("255605001", "SCT", "Minimum"),
    "Max": Code("56851009", "SCT", "Maximum"),
    "SD": Code("386136009", "SCT", "Standard Deviation"),
}
STATUS_CODES = {"present": codes.SCT.Present, "absent": codes.SCT.Absent, "unsure": codes.SCT.Undetermined}
LATERALITY_CODES = {"right": codes.SCT.Right, "left": codes.SCT.Left, "both": codes.SCT.Bilateral}
ZONE_CODES = {
    "upper": codes.SCT.UpperZoneOfLung,
    "middle": codes.SCT.MiddleZoneOfLung,
    "lower": codes.SCT.LowerZoneOfLung,
}


def format_long_string(text: str) -> str:
    """Return `text` as a value of the VR LO: at most 64 bytes, without a backslash."""
    return text.replace("\\", "/").encode()[:64].decode(errors="ignore")


def create_private_code(value: str, meaning: str) -> Code:
    """Return the code `value` in `PRIVATE_SCHEME`."""
    return Code(value, PRIVATE_SCHEME, format_long_string(meaning))


def create_finding_code(name: str, title: str) -> Code:
    """Return the SNOMED CT code of the finding `name` if the catalog has one, else a private code."""
    snomed_code = TERMINOLOGY.get_finding_term(name).snomed if name in TERMINOLOGY.findings else ""
    return Code(snomed_code, "SCT", title) if snomed_code else create_private_code(f"F-{name}", title)


def create_measurement(name: Code, value: float, unit: str, coordinates: list[Any] | None = None) -> sr.Measurement:
    """Return `value`, rounded to two decimals, with the spatial `coordinates` that it was measured on."""
    unit_code = UNIT_CODES.get(unit) or Code(unit, "UCUM", unit)
    return sr.Measurement(name, round(float(value), 2), unit_code, referenced_coordinates=coordinates or None)


def create_probability(name: str, probability: float, coordinates: list[Any] | None = None) -> sr.Measurement:
    """Return the `probability` of the label, finding or detection `name` as a percentage."""
    return create_measurement(
        create_private_code(f"P-{name}", f"Probability of {name}"), 100 * probability, "%", coordinates
    )


def create_group(title: str, comments: Sequence[str], tracking_uid: str = "", **items: Any) -> Group:
    """Return a measurement group (TID 1501) with highdicom's keyword `items` and the non-empty `comments`."""
    group = Group(sr.TrackingIdentifier(tracking_uid or generate_uid(), title), **items)
    for comment in filter(None, comments):
        text = comment.replace("\t", " ").replace("\n", "\r\n")
        group[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS"))
    return group


def get_frame_numbers(image: Dataset, frame_index: int) -> list[int] | None:
    """Return the Referenced Frame Number (0008,1160) for `frame_index`; None if `image` has a single frame."""
    return [frame_index + 1] if int(image.get("NumberOfFrames") or 1) > 1 else None


def create_image_references(
    origin: SourceDatasets, slice_indices: Sequence[int]
) -> list[sr.SourceImageForMeasurementGroup]:
    """Return references to the slices `slice_indices` of `origin`."""
    return [
        sr.SourceImageForMeasurementGroup(
            image.SOPClassUID, image.SOPInstanceUID, get_frame_numbers(image, frame_index)
        )
        for image, frame_index in map(origin.get_frame, slice_indices)
    ]
