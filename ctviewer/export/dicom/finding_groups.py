"""A model's finding, with its score and its marks, in a Structured Report."""

import numpy as np
from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ctviewer.export.content import ReportContent
from ctviewer.export.dicom.content_items import (
    LATERALITY_CODES,
    STATUS_CODES,
    ZONE_CODES,
    Group,
    create_finding_code,
    create_group,
    create_image_references,
    create_measurement,
    create_private_code,
    create_probability,
    get_frame_numbers,
)
from ctviewer.export.dicom.source_attributes import SourceDatasets
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.marks import FindingMark
from ctviewer.inference.results.parts import FindingPrediction

_NOT_DETECTED_CODE = Code("260415000", "SCT", "Not detected")


def _create_coordinates(origin: SourceDatasets, mark: FindingMark) -> sr.CoordinatesForMeasurement:
    image, frame_index = origin.get_frame(mark.slice_index)
    source = sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, get_frame_numbers(image, frame_index))
    x, y = mark.points[0]
    if mark.radius_px:
        return sr.CoordinatesForMeasurement("CIRCLE", np.array([(x, y), (x + mark.radius_px, y)]), source)
    return sr.CoordinatesForMeasurement("POLYLINE", np.array([*mark.points, (x, y)]), source)


def create_finding_group(
    content: ReportContent, origin: SourceDatasets, name: str, finding: FindingPrediction
) -> Group:
    """Return the group of the finding `name`. Its probability has the coordinates of its marks."""
    coordinates = [_create_coordinates(origin, mark) for mark in content.result.marks.get(name, ())]
    measurements = [create_probability(name, finding.probability, coordinates)]
    if finding.score_text:
        score_code = create_private_code("score", "Score: borderline from 40, detected from 50")
        measurements.append(create_measurement(score_code, int(finding.score_text), ""))
    status_code = STATUS_CODES[finding.status]
    status_text = finding.status_text
    if finding.status == "absent":
        status_text += ", which does not exclude it"
        if TERMINOLOGY.get_finding_term(name).is_never_excluded:
            status_code = _NOT_DETECTED_CODE
    site_code = ZONE_CODES.get(finding.zone or "", codes.SCT.Lung)
    # The finding is named as a qualitative evaluation: as the group's Finding, it would imply presence.
    return create_group(
        f"Model finding: {finding.title}",
        [content.format_reader_status(name).capitalize(), f"Model: {status_text}."],
        finding_sites=[sr.FindingSite(site_code, LATERALITY_CODES[finding.laterality])] if finding.laterality else None,
        measurements=measurements,
        qualitative_evaluations=[sr.QualitativeEvaluation(create_finding_code(name, finding.title), status_code)],
        source_images=create_image_references(origin, content.key_slice_indices),
    )
