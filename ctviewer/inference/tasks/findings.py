"""Multi-label findings: a probability, a score, a status, and a location and marks on a radiograph."""

from collections.abc import Sequence
from dataclasses import replace

from ctviewer.imaging.segmentation import SegmentDescription
from ctviewer.inference.localization import ChestGeometry, circle_finding, locate_finding, outline_finding
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.findings import FindingsConfig
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.marks import FindingMark, rasterize_marks
from ctviewer.inference.results.parts import FindingPrediction
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.results.urgency import format_finding_phrase
from ctviewer.inference.tasks.task import SeriesContext, SliceContext, Task, register_task

FINDINGS = "findings"
"""The name under which this task provides its predictions, by finding name."""
_MARK_FUNCTIONS = {"outline": outline_finding, "circle": circle_finding}


def _locate_marks(marks: Sequence[FindingMark]) -> tuple[str, str | None]:
    """Return the laterality of all `marks`, and their zone if they have only one."""
    laterality = "both" if len({mark.laterality for mark in marks}) > 1 else marks[0].laterality
    return laterality, None if len({mark.zone for mark in marks}) > 1 else marks[0].zone


def _collect_marks(context: SeriesContext, name: str) -> tuple[FindingMark, ...]:
    """Return the marks of the finding `name` on every slice, in the orientation of the stored pixels."""
    transform = context.series.header.canonical_transform
    return tuple(
        replace(mark, slice_index=index).apply_inverse(
            transform, transform.apply(context.series.get_slice(index)).shape
        )
        for index in context.included_slice_indices
        for mark in context.slice_results[index].finding_marks.get(name, ())
    )


def _describe_segments(
    name: str, prediction: FindingPrediction, marks: Sequence[FindingMark]
) -> tuple[SegmentDescription, ...]:
    """Return one description for all outlines in `marks`, or one for each circle."""
    style = TERMINOLOGY.get_finding_term(name).mark_style
    assert style
    phrase = format_finding_phrase(name, prediction)
    title = phrase.capitalize() if prediction.status == "present" else f"Possible {phrase}"
    if style.shape == "outline":
        return (SegmentDescription(name, title, style.color),)
    numbers = range(1, len(marks) + 1)
    return tuple(SegmentDescription(name, f"{title}, circle {number}", style.color, (number,)) for number in numbers)


@register_task(FindingsConfig)
class FindingsTask(Task[FindingsConfig]):
    """Its logits are the last ones of the network's output "logits"."""

    output_names = ("logits", "cells")
    provides = FINDINGS

    def process_slice(self, context: SliceContext, result: SliceResult) -> SliceResult:
        findings = self.config.findings
        preprocessed = context.preprocessed
        diameters = preprocessed.cardiothoracic_diameters
        logits = context.outputs["logits"][-len(findings) :].tolist()
        probabilities = tuple(
            finding.compute_probability(logit, diameters.ratio if diameters else None)
            for finding, logit in zip(findings, logits, strict=True)
        )
        if not (preprocessed.anatomy and "cells" in context.outputs):
            return replace(result, finding_probabilities=probabilities)
        chest = ChestGeometry.from_lung_mask(preprocessed.anatomy.lungs, preprocessed.image_shape)
        locations: list[tuple[str, str | None]] = []
        marks = {}
        for finding, probability, cells in zip(findings, probabilities, context.outputs["cells"], strict=True):
            cell_logits = context.locate_feature_map(cells)
            style = TERMINOLOGY.get_finding_term(finding.name).mark_style
            if style and finding.is_reported and finding.is_flagged(probability):
                create_marks = _MARK_FUNCTIONS[style.shape]
                marks[finding.name] = create_marks(cell_logits, preprocessed.box, chest, finding.present_logit)
                locations.append(_locate_marks(marks[finding.name]))
            else:
                locations.append(locate_finding(cell_logits, chest, finding.present_logit))
        return replace(
            result, finding_probabilities=probabilities, finding_locations=tuple(locations), finding_marks=marks
        )

    def get_saliency_peaks(self, result: SliceResult) -> list[float]:
        """Return the scores, so that a color means the same for every finding."""
        pairs = zip(self.config.findings, result.finding_probabilities, strict=True)
        return [finding.compute_score(probability) for finding, probability in pairs]

    def accepts_series(self, context: SeriesContext) -> bool:
        """Refuse phantoms, and models whose classification is no better than chance."""
        classification = self.model.card.find_task(ClassificationConfig)
        is_validated = not (classification and classification.probabilities_only_reason)
        return super().accepts_series(context) and context.is_patient and is_validated

    def process_series(self, context: SeriesContext, result: SeriesResult) -> SeriesResult:
        """Add each reported finding, from the slice on which it is most probable."""
        slice_results = [context.slice_results[index] for index in context.included_slice_indices]
        predictions = {}
        for index, finding in enumerate(self.config.findings):
            if not finding.is_reported:
                continue
            best = max(slice_results, key=lambda slice_result: slice_result.finding_probabilities[index])
            probability = best.finding_probabilities[index]
            status = finding.predict_status(probability)
            is_located = best.finding_locations and finding.is_localized and finding.is_flagged(probability)
            laterality, zone = best.finding_locations[index] if is_located else (None, None)
            has_score = status == "absent" or finding.is_flagged(probability)
            score = finding.compute_score(probability) if has_score else None
            predictions[finding.name] = FindingPrediction(finding.title, probability, status, laterality, zone, score)
        context.provided[FINDINGS] = context.provided.get(FINDINGS, {}) | predictions
        marks = {name: finding_marks for name in predictions if (finding_marks := _collect_marks(context, name))}
        segmentations = {
            name: rasterize_marks(
                finding_marks, context.series.pixels.shape, _describe_segments(name, predictions[name], finding_marks)
            )
            for name, finding_marks in marks.items()
        }
        return replace(
            result,
            findings=result.findings | predictions,
            marks=result.marks | marks,
            segmentations=result.segmentations | segmentations,
        )
