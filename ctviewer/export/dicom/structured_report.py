"""The model's result and all measurements, as an unverified Measurement Report (PS3.16 TID 1500)."""

import re
from collections.abc import Iterator

import numpy as np
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ctviewer import __version__
from ctviewer.analysis.annotations import CARDIOTHORACIC_RATIO
from ctviewer.analysis.opacities import DENSITY_THRESHOLD_NOTE, OPACITY_TITLES
from ctviewer.analysis.reformat import SLICE
from ctviewer.errors import InputError
from ctviewer.export.content import INCOMPLETE_WARNING, RESEARCH_USE_NOTICE, ReportContent
from ctviewer.export.dicom.content_items import (
    LATERALITY_CODES,
    PRIVATE_SCHEME,
    QUANTITY_CODES,
    ZONE_CODES,
    Group,
    create_group,
    create_image_references,
    create_measurement,
    create_private_code,
    create_probability,
)
from ctviewer.export.dicom.finding_groups import create_finding_group
from ctviewer.export.dicom.nodule_groups import create_nodule_groups, create_recommendation_group
from ctviewer.export.dicom.reader_groups import create_reader_groups
from ctviewer.export.dicom.source_attributes import SourceDatasets, generate_uid
from ctviewer.export.report import validate_impression
from ctviewer.imaging.series import MANUFACTURER
from ctviewer.inference.active_models import NODULES
from ctviewer.inference.results.parts import Quantity
from ctviewer.inference.results.scope import format_not_assessed
from ctviewer.inference.results.urgency import NO_VERDICT

_DEVICE_UID = uid.generate_uid(entropy_srcs=[MANUFACTURER])


def _format_person_name(reader: str) -> str:
    """Return the free text `reader` as a single-component DICOM person name."""
    return re.sub(r"[\\^=]", " ", reader).encode()[:60].decode(errors="ignore") + "^"


def _create_model_result_group(content: ReportContent, origin: SourceDatasets) -> Group:
    result = content.result
    label_probabilities = result.classification.label_probabilities if result.classification else {}
    label_code = create_private_code(
        f"V-{result.predicted_label}" if result.predicted_label else "none", result.display_text or NO_VERDICT
    )
    notes = (
        RESEARCH_USE_NOTICE,
        result.reason or "",
        format_not_assessed(result),
        " ".join(content.performance_notes),
    )
    group = create_group(
        "Model result",
        (*notes, *content.warnings),
        algorithm_id=sr.AlgorithmIdentification(f"{MANUFACTURER} {result.model.name}", __version__)
        if result.model
        else None,
        measurements=[create_probability(label, value) for label, value in label_probabilities.items()],
        qualitative_evaluations=[sr.QualitativeEvaluation(create_private_code("verdict", "Model verdict"), label_code)],
        source_images=create_image_references(origin, content.key_slice_indices),
    )
    group[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Conclusion, result.summary, "CONTAINS"))
    return group


def _convert_quantity(quantity: Quantity) -> sr.Measurement:
    concept = QUANTITY_CODES.get(quantity.title) or create_private_code(quantity.key, quantity.title)
    return create_measurement(concept, quantity.value, quantity.unit)


def _create_detection_groups(content: ReportContent) -> Iterator[Group]:
    """Yield a group for each detection. Its probability has the position, if the series has a frame of reference."""
    frame_of_reference = content.series.header.metadata.frame_of_reference
    for name, detection_set in content.result.detections.items():
        if name == NODULES:
            continue
        if not detection_set.detections:
            yield create_group(f"Model detection: {detection_set.plural_title}", [detection_set.summary])
        for number, detection in enumerate(detection_set.detections, 1):
            coordinates = []
            if frame_of_reference:
                point = np.array([detection.position_mm])
                coordinates.append(sr.CoordinatesForMeasurement3D("POINT", point, frame_of_reference))
            yield create_group(
                f"Model detection: {detection_set.title} {number}",
                [detection.description],
                measurements=[
                    create_probability(name, detection.probability, coordinates),
                    *map(_convert_quantity, detection.measurements),
                ],
            )


def _create_measurement_groups(content: ReportContent) -> Iterator[Group]:
    for group in content.result.measurement_groups:
        yield create_group(group.title, [group.note], measurements=list(map(_convert_quantity, group.measurements)))


def _create_finding_groups(content: ReportContent, origin: SourceDatasets) -> Iterator[Group]:
    for name, finding in content.model_findings.items():
        yield create_finding_group(content, origin, name, finding)
    if content.ratio_annotation:
        ratio = create_measurement(QUANTITY_CODES[CARDIOTHORACIC_RATIO], content.ratio_annotation.ratio, "")
        yield create_group(
            CARDIOTHORACIC_RATIO,
            [content.ratio_note],
            measurements=[ratio],
            source_images=create_image_references(origin, [0]),
        )


def _create_lung_groups(content: ReportContent) -> Iterator[Group]:
    for laterality, density in content.densities.items():
        range_measurements = (
            create_measurement(create_private_code(name, f"Share of lung {name} HU"), 100 * fraction, "%")
            for name, fraction in density.range_fractions.items()
        )
        yield create_group(
            f"{laterality.capitalize()} lung",
            [content.series.header.acquisition],
            finding_sites=[
                sr.FindingSite(codes.SCT.Lung, codes.SCT.Right if laterality == "right" else codes.SCT.Left)
            ],
            measurements=[
                create_measurement(codes.SCT.Volume, density.volume_ml, "mL"),
                create_measurement(codes.DCM.AttenuationCoefficient, density.mean_hu, "HU"),
                *range_measurements,
            ],
        )


def _create_opacity_groups(content: ReportContent) -> Iterator[Group]:
    for region_name, opacity in content.lung_measurements.opacities.items():
        volume = [] if opacity.ml is None else [create_measurement(codes.SCT.Volume, opacity.ml, "mL")]
        site = sr.FindingSite(
            ZONE_CODES.get(region_name, codes.SCT.Lung), LATERALITY_CODES.get(region_name, codes.SCT.Bilateral)
        )
        yield create_group(
            f"Opacity: {OPACITY_TITLES[region_name].lower()}",
            [
                content.lung_measurements.reason,
                "" if region_name in LATERALITY_CODES | ZONE_CODES else DENSITY_THRESHOLD_NOTE,
            ],
            finding_sites=[site],
            measurements=[
                *volume,
                create_measurement(create_private_code("opaque", "Share of lung that is opaque"), opacity.percent, "%"),
            ],
        )


def create_structured_report(content: ReportContent) -> list[Dataset]:
    """Return `content` as a TID 1500 Comprehensive SR, or Comprehensive 3D SR if it has patient coordinates."""
    validate_impression(content.report.impression)
    origins = {annotated: SourceDatasets(annotated) for annotated in content.annotated_series}
    origin = origins[content.annotated_series[0]]
    groups = []
    if content.with_model:
        groups = [
            _create_model_result_group(content, origin),
            *create_nodule_groups(content, origin),
            *_create_detection_groups(content),
            *_create_finding_groups(content, origin),
        ]
        groups += [
            *_create_lung_groups(content),
            *_create_opacity_groups(content),
            *_create_measurement_groups(content),
        ]
    groups += create_reader_groups(content, origins)
    if content.recommendation:
        groups.append(create_recommendation_group(content.recommendation))
    if not groups:
        raise InputError("Without the model's result there is nothing to report.")
    if not content.result.is_complete:
        groups.insert(0, create_group("Incomplete analysis", [INCOMPLETE_WARNING]))
    person = (
        sr.ObserverContext(
            codes.DCM.Person, sr.PersonObserverIdentifyingAttributes(_format_person_name(content.reader))
        )
        if content.reader
        else None
    )
    device = sr.ObserverContext(codes.DCM.Device, sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, MANUFACTURER))
    content_tree = sr.MeasurementReport(
        sr.ObservationContext(person, device),
        Code("363679005", "SCT", "Imaging procedure"),
        groups,
        codes.DCM.ImagingMeasurementReport,
    )
    has_detections = content.with_model and any(group.detections for group in content.result.detections.values())
    has_3d_coordinates = has_detections or any(
        item.axis != SLICE for annotated in origins for item in annotated.annotations
    )
    dataset = (sr.Comprehensive3DSR if has_3d_coordinates else sr.ComprehensiveSR)(
        [file for series_origin in origins.values() for file in series_origin.datasets],
        content_tree,
        sop_instance_uid=generate_uid(),
        instance_number=1,
        is_complete=content.result.is_complete,
        is_final=False,
        is_verified=False,
        coding_schemes=[CodingSchemeIdentificationItem(PRIVATE_SCHEME, "The codes of ctviewer")],
        **origin.create_series_attributes(1, "report"),
    )
    return [dataset]
