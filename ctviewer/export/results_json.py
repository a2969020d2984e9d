"""The JSON object and the line of text that `predict` prints for a result."""

from typing import Any

from ctviewer.analysis.cardiothoracic import get_projection_warning
from ctviewer.analysis.lungs import LUNGS
from ctviewer.analysis.opacities import flatten_opacities
from ctviewer.export.marks import encode_mark
from ctviewer.export.nodules import encode_nodule, list_detected_nodules, list_key_slice_indices
from ctviewer.imaging.series import SeriesHeader
from ctviewer.inference.results.parts import Detection
from ctviewer.inference.results.scope import NODULE_FINDING, format_not_assessed, list_not_assessed
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import DEFAULT_SALIENCY_METHOD
from ctviewer.inference.results.urgency import sort_findings

_MAX_NODULE_KEY_SLICES = 3


def encode_result(header: SeriesHeader, result: SeriesResult) -> dict[str, Any]:
    """Return `result`, for the series with `header`, under the public keys of `predict --json`."""
    nodules = list_detected_nodules(result)
    key_slice_indices = [*list_key_slice_indices(nodules, _MAX_NODULE_KEY_SLICES), *result.key_slice_indices]
    return {
        "source": header.source,
        "model": result.model.name if result.model else None,
        "summary": result.summary,
        "verdict": result.predicted_label,
        "wording": result.display_text,
        "reason": result.reason,
        "probabilities": result.probabilities,
        "findings": {
            name: {
                "probability": finding.probability,
                "call": finding.status,
                "side": finding.laterality,
                "zone": finding.zone,
                "score": finding.score,
                "marks": list(map(encode_mark, result.marks.get(name, ()))),
            }
            for name, finding in result.findings.items()
        },
        "detections": {
            name: [_encode_detection(detection) for detection in detection_set.detections]
            for name, detection_set in result.detections.items()
        },
        "nodules": None if result.nodules is None else list(map(encode_nodule, nodules)),
        "not_assessed": list_not_assessed(result),
        "note": format_not_assessed(result),
        "measures": _encode_measurements(header, result),
        "key_slices": list(dict.fromkeys(key_slice_indices)),
        "heat_outside_lungs": result.compute_saliency_outside_lungs(DEFAULT_SALIENCY_METHOD),
        "track_record": result.validation_summary,
        "warnings": header.warnings + result.warnings,
        "slices": _encode_slices(header, result),
    }


def _encode_detection(detection: Detection) -> dict[str, Any]:
    measurements = {quantity.key: quantity.value for quantity in detection.measurements}
    return {"at": detection.position_mm, "probability": detection.probability, **detection.attributes, **measurements}


def _encode_measurements(header: SeriesHeader, result: SeriesResult) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if ratio := result.cardiothoracic_ratio:
        values = {"cardiothoracic_ratio": ratio, "note": get_projection_warning(header.metadata) or None}
    elif LUNGS in result.segmentations and (result.lung_measurements.opacities or result.lung_measurements.reason):
        values = {
            **flatten_opacities(result.lung_measurements.opacities),
            "note": result.lung_measurements.reason or None,
        }
    for group in result.measurement_groups:
        values |= {quantity.key: quantity.value for quantity in group.measurements}
    return values


def _encode_slices(header: SeriesHeader, result: SeriesResult) -> list[dict[str, Any]]:
    included_indices = set(result.included_slice_indices)
    slices = []
    for index, slice_result in enumerate(result.slice_results):
        probabilities = None
        if result.probabilities and slice_result.probabilities is not None and index in included_indices:
            probabilities = dict(zip(result.probabilities, slice_result.probabilities.tolist(), strict=True))
        instance_number = header.instance_numbers[index] if header.instance_numbers else None
        slices.append(
            {"index": index, "file": header.files[index], "number": instance_number, "probabilities": probabilities}
        )
    return slices


def format_result_line(header: SeriesHeader, result: SeriesResult) -> str:
    """Return `result`, for the series with `header`, as one line that starts with what was detected."""
    sentences = []
    if result.abnormalities and result.summary != result.display_text:
        sentences.append(f"{result.summary}.")
    sentences.append(result.display_text or result.reason or ("" if sentences else result.summary))
    if result.probabilities:
        sentences.append(f"({', '.join(f'{name} {value:.0%}' for name, value in result.probabilities.items())})")
    for status_text in ("detected", "borderline"):
        descriptions = [
            finding.description
            for name, finding in sort_findings(result.findings).items()
            if finding.status_text == status_text and not (name == NODULE_FINDING and result.nodules)
        ]
        if descriptions:
            sentences.append(f"{status_text.capitalize()}: {', '.join(descriptions)}.")
    if result.nodules == ():
        sentences.append("Nodules: none detected.")
    if opacity := result.lung_measurements.opacities.get("both"):
        sentences.append(f"Opacity: {', '.join(filter(None, opacity.formatted_values))} of the lungs.")
    return f"{header.source}: {' '.join(filter(None, (*sentences, *result.warnings)))}"
