"""The models' segments, the detected nodules and the reader's lesions, as a binary DICOM Segmentation."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ctviewer import __version__
from ctviewer.analysis.annotations import Annotation, get_corrections
from ctviewer.analysis.label_volumes import get_label_volume
from ctviewer.errors import InputError
from ctviewer.export import maps
from ctviewer.export.content import AnnotatedSeries, ReportContent
from ctviewer.export.dicom.content_items import create_finding_code, format_long_string
from ctviewer.export.dicom.nodule_codes import create_lobe_region
from ctviewer.export.dicom.nodule_groups import generate_nodule_uid, get_nodule_code
from ctviewer.export.dicom.source_attributes import SourceDatasets, generate_uid
from ctviewer.export.nodules import NODULE_COLOR, DetectedNodule
from ctviewer.imaging.cropped_mask import DEFAULT_SEGMENT_COLORS, CroppedMask
from ctviewer.imaging.segmentation import SegmentDescription, select_labels
from ctviewer.imaging.series import MANUFACTURER
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.readers.segmentations.reports import LESION_CODE, encode_tracking_uid


def _compute_model_masks(content: ReportContent) -> dict[SegmentDescription, np.ndarray]:
    """Return a whole-volume mask for each of the models' segments, omitting abnormal ones that are empty."""
    masks = {}
    for segmentation in maps.get_segmentations(content).values():
        labels = get_label_volume(segmentation, content.series)
        for description in segmentation.descriptions:
            mask = select_labels(labels, description).view(bool)
            if not description.is_abnormal or mask.any():
                masks[description] = mask
    if not (masks or content.detected_nodules):
        raise InputError(content.result.reason or "No lungs were found.")
    return masks


def _get_property_codes(description: SegmentDescription) -> tuple[Code, Code]:
    """Return the Segmented Property Category and Type of `description`."""
    category = codes.SCT.MorphologicallyAbnormalStructure if description.is_abnormal else codes.SCT.AnatomicalStructure
    if description.snomed_code:
        return category, Code(description.snomed_code, "SCT", description.title)
    term = TERMINOLOGY.findings.get(description.name)
    return category, create_finding_code(description.name, term.title if term else description.title)


def create_segmentations(content: ReportContent) -> list[Dataset]:
    """Return a binary DICOM Segmentation for each series that has the model's segments or the reader's lesions."""
    analyzed_series = content.annotated_series[0]
    series_with_lesions = [
        annotated for annotated in content.annotated_series if any(item.lesion for item in annotated.annotations)
    ]
    masks = (
        _compute_model_masks(content)
        if content.with_model and (content.result.segmentations or not series_with_lesions)
        else {}
    )
    if not (masks or content.detected_nodules or series_with_lesions):
        raise InputError("Without the model's result there are no segments, as no lesion is marked.")
    masks_by_series = {analyzed_series: masks} if masks or content.detected_nodules else {}
    return [
        _create_segmentation(content, annotated, masks_by_series.get(annotated, {}))
        for annotated in dict.fromkeys([*masks_by_series, *series_with_lesions])
    ]


def _stack_segments(shape: tuple[int, ...], masks: Sequence[np.ndarray], regions: Sequence[CroppedMask]) -> np.ndarray:
    """Return `masks`, then `regions`, along a last axis added to `shape`.

    Each segment is contiguous in memory, so the zero pages around a small region are never allocated.
    """
    labels = np.zeros((len(masks) + len(regions), *shape), np.uint8)
    for index, mask in enumerate(masks):
        labels[index] = mask
    for index, region in enumerate(regions, len(masks)):
        labels[index][region.box] = region.mask
    return np.moveaxis(labels, 0, -1)


def _describe_nodule(content: ReportContent, nodule: DetectedNodule, segment_number: int) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        segment_number,
        nodule.title,
        codes.SCT.MorphologicallyAbnormalStructure,
        get_nodule_code(nodule),
        "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(MANUFACTURER, codes.DCM.ArtificialIntelligence, __version__),
        generate_nodule_uid(content, nodule),
        nodule.tracking_identifier,
        display_color=hd.color.CIELabColor.from_rgb(*NODULE_COLOR),
    )


def _describe_lesion(content: ReportContent, item: Annotation, segment_number: int) -> hd.seg.SegmentDescription:
    """Its property type is `LESION_CODE`, by which an import tells the reader's lesions from other segments."""
    entry = content.report.get_entry(item.id)
    description = entry.annotation.lesion_description if entry else None
    title = format_long_string((entry.annotation if entry else item).title)
    segment = hd.seg.SegmentDescription(
        segment_number,
        title,
        codes.SCT.MorphologicallyAbnormalStructure,
        Code(LESION_CODE, "SCT", "Lesion"),
        "SEMIAUTOMATIC",
        hd.AlgorithmIdentificationSequence(MANUFACTURER, codes.DCM.ArtificialIntelligence, __version__),
        encode_tracking_uid(item.id),
        title,
        display_color=hd.color.CIELabColor.from_rgb(*DEFAULT_SEGMENT_COLORS[0]),
    )
    if description:
        segment.SegmentDescription = description.summary
        if description.nodule_type:
            segment.AnatomicRegionSequence = [create_lobe_region(description.lobe)]
    return segment


def _create_segmentation(
    content: ReportContent, annotated: AnnotatedSeries, masks: dict[SegmentDescription, np.ndarray]
) -> Dataset:
    """Return the model's `masks`, the reader's lesions and the detected nodules on the series of `annotated`."""
    origin = SourceDatasets(annotated)
    series = annotated.series
    files = origin.datasets
    lesions = [item for item in annotated.annotations if item.lesion]
    # Opacity and lesions are also part of their lung, so the segments overlap.
    nodules = content.detected_nodules if annotated.series is content.series else []
    regions = [item.lesion.region for item in lesions if item.lesion]
    regions += [nodule.lesion.region for nodule in nodules if nodule.lesion]
    labels = _stack_segments(series.pixels.shape, list(masks.values()), regions)
    if geometry := series.header.geometry:
        if not files[0].get("FrameOfReferenceUID"):
            raise InputError("Its files have no FrameOfReferenceUID, so a segmentation cannot reference them.")
        for file in files:
            file.SliceThickness = file.get("SliceThickness") or round(geometry.step_mm or 1, 4)
    if (frame_count := int(files[0].get("NumberOfFrames") or 1)) > 1:
        if len(files) > 1:
            raise InputError("The series spans several multi-frame files, which one segmentation cannot refer to.")
        labels_by_frame = np.zeros((frame_count, *labels.shape[1:]), np.uint8)
        labels_by_frame[[origin.get_frame(index)[1] for index in range(len(series))]] = labels
        labels = labels_by_frame
    segments = [
        hd.seg.SegmentDescription(
            segment_number,
            format_long_string(description.title),
            *_get_property_codes(description),
            "SEMIAUTOMATIC" if get_corrections(annotated.annotations) else "AUTOMATIC",
            hd.AlgorithmIdentificationSequence(MANUFACTURER, codes.DCM.ArtificialIntelligence, __version__),
            display_color=hd.color.CIELabColor.from_rgb(*description.color),
        )
        for segment_number, description in enumerate(masks, 1)
    ]
    for item in lesions:
        segments.append(_describe_lesion(content, item, len(segments) + 1))
    for nodule in nodules:
        segments.append(_describe_nodule(content, nodule, len(segments) + 1))
    caveat = "automatic and not verified" if content.result.is_complete else "the analysis had not finished"
    dataset = hd.seg.Segmentation(
        files,
        labels,
        "BINARY",
        segments,
        sop_instance_uid=generate_uid(),
        instance_number=1,
        content_label="LUNGS",
        content_description=f"Research use only; {caveat}",
        **origin.create_series_attributes(3, "lungs"),
    )
    if geometry is None:
        dataset.PatientOrientation = files[0].get("PatientOrientation")
    return dataset
