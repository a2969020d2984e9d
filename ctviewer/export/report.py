"""The PDF report as HTML for Qt's text engine."""

import datetime
from dataclasses import dataclass

import numpy as np

from ctviewer import __version__
from ctviewer.analysis.annotations import CARDIOTHORACIC_RATIO
from ctviewer.analysis.hu_ranges import ROW_TITLES
from ctviewer.analysis.measurements import locate_plane
from ctviewer.analysis.opacities import DENSITY_THRESHOLD_NOTE, OPACITY_TITLES
from ctviewer.analysis.reformat import SLICE
from ctviewer.errors import InputError
from ctviewer.export.annotation_images import list_annotated_planes, render_annotated_plane
from ctviewer.export.content import RESEARCH_USE_NOTICE, ReportContent
from ctviewer.export.follow_up_table import format_follow_up_html
from ctviewer.export.key_images import render_key_image
from ctviewer.export.nodule_report import format_nodule_section
from ctviewer.export.report_html import (
    format_columns,
    format_image_grid,
    format_paragraph,
    format_section,
    format_table,
)
from ctviewer.imaging.coordinates import to_voxel_coordinates
from ctviewer.imaging.series import DicomMetadata, format_date
from ctviewer.inference.active_models import NODULES
from ctviewer.inference.models.card import SALIENCY_METHODS
from ctviewer.inference.models.findings import SCORE_NOTE
from ctviewer.inference.models.metrics import FindingMetrics
from ctviewer.inference.results.scope import format_not_assessed

MAX_IMPRESSION_LENGTH = 2000
_MAX_ANNOTATION_IMAGES = 24


@dataclass(frozen=True, eq=False)
class ReportDocument:
    """A report that is ready for page layout."""

    html: str
    images: dict[str, np.ndarray]
    """RGB images, keyed by their `src` in `html`."""
    footer: str


def validate_impression(impression: str) -> None:
    """Raise InputError if `impression` is longer than `MAX_IMPRESSION_LENGTH` characters."""
    if len(impression) > MAX_IMPRESSION_LENGTH:
        raise InputError(f"The impression exceeds the limit of {MAX_IMPRESSION_LENGTH:,} characters.")


def _format_age(metadata: DicomMetadata) -> str:
    """Return the patient's age on the study date, or "" if it cannot be computed."""
    if not all(len(date) == 8 and date.isdecimal() for date in (metadata.birth_date, metadata.study_date)):
        return ""
    years = (int(metadata.study_date) - int(metadata.birth_date)) // 10_000
    return "" if years < 0 else f"{years} years" if years > 1 else "1 year" if years else "under 1 year"


def _format_study_section(content: ReportContent) -> str:
    header = content.series.header
    metadata = header.metadata
    size = f"{header.modality}, {' x '.join(map(str, header.shape[header.shape[0] == 1 :]))}"
    patient = [
        ("Patient", metadata.patient_name or "not specified"),
        ("ID", metadata.patient_id),
        ("Born", format_date(metadata.birth_date)),
        ("Age", _format_age(metadata)),
        ("Sex", metadata.sex),
    ]
    study = [
        ("Study", f"{metadata.study_datetime} {metadata.study_description}".strip()),
        ("Accession", metadata.accession),
        ("Series", ", ".join(filter(None, (metadata.description, size)))),
        ("Reader", content.reader),
        ("Source", "" if metadata.series_uid else header.name),
    ]
    warnings = format_paragraph(" ".join(content.warnings), "color: #a33")
    return format_section("Study", format_columns(format_table(patient, 36), format_table(study, 48)), warnings)


def _format_model_result(content: ReportContent, nodule_section: str) -> str:
    result = content.result
    lines = [result.displayed_reason]
    for classification in result.classifications:
        scores = ", ".join(f"{label} {value:.0%}" for label, value in classification.label_probabilities.items())
        if classification.display_text not in (None, result.summary):
            scores = f"{classification.display_text} ({scores})"
        lines.append(f"Model {classification.model_name}: {scores}")
    return format_section(
        "Model result",
        format_paragraph(result.summary, "font-size: 15px; font-weight: 700"),
        nodule_section,
        _format_detections(content),
        *map(format_paragraph, lines),
        _format_findings(content),
        format_paragraph(format_not_assessed(result)),
    ) + format_section(
        "Model performance", format_paragraph(" ".join(content.performance_notes)), _format_finding_metrics(content)
    )


def _format_detections(content: ReportContent) -> str:
    rows = []
    for name, detection_set in content.result.detections.items():
        if name == NODULES:
            continue
        if not detection_set.detections:
            rows.append((detection_set.plural_title, "none detected"))
        for number, detection in enumerate(detection_set.detections, 1):
            slice_index = round(to_voxel_coordinates(content.series.header, np.array(detection.position_mm))[0])
            location = locate_plane(content.series, SLICE, min(max(slice_index, 0), len(content.series) - 1)).text
            description = "; ".join(filter(None, (f"{detection.probability:.0%}", location, detection.description)))
            rows.append((f"{detection_set.title} {number}", description))
    return format_table(rows, 104)


def _format_measurement_groups(content: ReportContent) -> str:
    return "".join(
        format_section(
            group.title,
            format_table([(quantity.title, quantity.value_text) for quantity in group.measurements], 104, "right"),
            format_paragraph(group.note, "color: #555"),
        )
        for group in content.result.measurement_groups
    )


def _format_finding_note(content: ReportContent, name: str) -> str:
    marks = content.result.marks.get(name, ())
    mark_text = ("circled" if marks[0].radius_px else "outlined") if marks else ""
    notes = (content.result.findings[name].location, mark_text, content.format_reader_status(name))
    return "; ".join(filter(None, notes))


def _format_findings(content: ReportContent) -> str:
    """The findings that are not detected share one line, unless the reader has an assertion on them."""
    rows = []
    undetected_titles = []
    for name, finding in content.model_findings.items():
        note = _format_finding_note(content, name)
        if finding.status == "absent" and not note:
            undetected_titles.append(finding.title.lower())
            continue
        status_text = finding.status_text.upper() if finding.status == "present" else finding.status_text
        rows.append((finding.title, status_text, finding.score_text and f"score {finding.score_text}", note))
    score_note = SCORE_NOTE if any(score_text for _, _, score_text, _ in rows) else ""
    other_rows = [("Not detected", ", ".join(undetected_titles))]
    if content.ratio_annotation:
        other_rows.append((CARDIOTHORACIC_RATIO, f"{content.ratio_annotation.ratio:.2f}. {content.ratio_note}"))
    return format_table(rows, 104) + format_table(other_rows, 104) + format_paragraph(score_note, "color: #555")


def _format_finding_metrics(content: ReportContent) -> str:
    findings = content.result.card.reported_findings if content.result.card and content.result.findings else ()
    rows = [(finding.title, *finding.test_metrics.format_summary_row()) for finding in findings if finding.test_metrics]
    if not rows:
        return ""
    table = format_table([("", *FindingMetrics.SUMMARY_HEADINGS), *rows], 104, "right")
    return table + format_paragraph(FindingMetrics.SENSITIVITY_NOTE, "color: #555")


def _format_lung_section(content: ReportContent) -> str:
    lungs = content.densities
    if not lungs:
        return ""
    rows = [
        ("", *map(str.capitalize, lungs)),
        *zip(ROW_TITLES, *(lung.formatted_values for lung in lungs.values()), strict=True),
    ]
    return format_section(
        "Lungs", format_table(rows, 70, "right"), format_paragraph(content.series.header.acquisition, "color: #555")
    )


def _format_opacity_section(content: ReportContent, projection: np.ndarray | None) -> str:
    measurements = content.lung_measurements
    table = format_table(
        [
            (OPACITY_TITLES[region_name], *opacity.formatted_values)
            for region_name, opacity in measurements.opacities.items()
        ],
        70,
        "right",
    )
    if projection is not None:
        height = min(92, 96 * len(projection) // projection.shape[1])
        image_cell = f'<td style="padding-left: 10px"><img src="coronal" height="{height}"></td>'
        table = f"<table><tr><td>{table}</td>{image_cell}</tr></table>"
    note = DENSITY_THRESHOLD_NOTE if "consolidation" in measurements.opacities else measurements.reason
    return format_section("Opacity", table, format_paragraph(note, "color: #555")) if table else ""


def _composite_on_white(rgba: np.ndarray) -> np.ndarray:
    return (255 - (255 - rgba[..., :3]) * (rgba[..., 3:] / 255)).astype(np.uint8)


def _format_model_images(content: ReportContent, images: dict[str, np.ndarray]) -> str:
    result = content.result
    title = "Images" if len(images) > 1 else "Image"
    if result.key_slice_indices:
        title = "Key slices"
    if result.model and result.included_slice_indices and content.saliency_method in result.model.card.saliency_methods:
        title += f" with {SALIENCY_METHODS[content.saliency_method]} heat map"
    return format_section(title, format_image_grid(images, 3 if len(images) > 2 else 2))


def create_report_document(content: ReportContent) -> ReportDocument:
    """Return the HTML and the images of the PDF for `content`."""
    validate_impression(content.report.impression)
    planes = list_annotated_planes(content)[:_MAX_ANNOTATION_IMAGES]
    images = {f"finding-{index}": render_annotated_plane(plane) for index, plane in enumerate(planes)}
    reader_sections = (
        format_section(
            "Impression", format_paragraph(content.report.impression.strip(), "font-size: 11px; font-weight: 600")
        ),
        format_section("Findings", *map(format_paragraph, content.findings_text)),
        format_section("Follow-up", *format_follow_up_html(content.lesion_history)),
        format_section("Recommendation", *map(format_paragraph, content.recommendation_text)),
        format_section("Key images", format_image_grid(images, 2)),
    )
    blocks = [
        format_paragraph("Chest imaging: research report", "font-size: 17px; font-weight: 700"),
        format_paragraph(RESEARCH_USE_NOTICE, "color: #a33; font-weight: 700"),
        _format_study_section(content),
        *reader_sections,
    ]
    if content.with_model:
        if images:
            blocks.append(
                format_paragraph("Model analysis", "font-size: 13px; font-weight: 700; page-break-before: always")
            )
        model_images = {
            f"key-image-{index}": render_key_image(content, *key_image)
            for index, key_image in enumerate(content.key_images[:3])
        }
        nodule_section, nodule_images = format_nodule_section(content)
        projection = content.result.render_coronal_projection(content.series)
        measurement_sections = list(
            filter(None, (_format_lung_section(content), _format_opacity_section(content, projection)))
        )
        blocks += [
            _format_model_result(content, nodule_section),
            _format_model_images(content, model_images),
            format_columns(*measurement_sections, style="margin-top: 10px") if measurement_sections else "",
            _format_measurement_groups(content),
        ]
        images |= model_images | nodule_images
        if projection is not None:
            images["coronal"] = _composite_on_white(projection)
    metadata = content.series.header.metadata
    creation_note = f"ctviewer {__version__}, {datetime.datetime.now():%Y-%m-%d %H:%M}"
    return ReportDocument(
        "".join(blocks), images, "  |  ".join(filter(None, ("Research use only", creation_note, metadata.patient_id)))
    )
