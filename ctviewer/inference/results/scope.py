"""What a result does not assess or exclude. It depends on which tasks ran, and not only on the primary model."""

from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.series_result import SeriesResult

NODULE_FINDING = "nodule-or-mass"


def _list_detected_finding_names(result: SeriesResult) -> list[str]:
    return [TERMINOLOGY.get_canonical_name(name) for name in result.detections]


def list_not_assessed(result: SeriesResult) -> list[str]:
    """Return the findings that no task assessed for `result`. On CT, only a detector assesses nodules."""
    if result.card is None:
        return []
    names = list(result.card.not_assessed)
    assessed_names = {TERMINOLOGY.get_canonical_name(name) for name in result.findings}
    if result.card.image_type == "ct":
        names.insert(0, NODULE_FINDING)
        assessed_names.discard(NODULE_FINDING)
    assessed_names.update(_list_detected_finding_names(result))
    return [name for name in dict.fromkeys(names) if name not in assessed_names]


def _list_never_excluded(result: SeriesResult) -> list[str]:
    """Return the titles, in lower case, of the findings that were assessed but that no result excludes."""
    terms = map(TERMINOLOGY.get_finding_term, _list_detected_finding_names(result))
    titles = [term.title for term in terms if term.is_never_excluded]
    titles += [
        finding.title
        for model in result.models
        for finding in model.card.reported_findings
        if TERMINOLOGY.get_finding_term(finding.name).is_never_excluded or not finding.absent_threshold
    ]
    return [title.lower() for title in titles]


def format_not_assessed(*results: SeriesResult) -> str:
    """Return the disclaimer for `results`. It lists a finding if any of them does not assess it."""
    unassessed = dict.fromkeys(name.replace("-or-", " or ") for result in results for name in list_not_assessed(result))
    never_excluded = dict.fromkeys(title for result in results for title in _list_never_excluded(result))
    sentences = []
    if unassessed:
        sentences.append(f"Not assessed: {', '.join(unassessed)}. These are not excluded.")
    if never_excluded:
        sentences.append(f"Looked for, but never excluded: {', '.join(never_excluded)}.")
    return " ".join([*sentences, "Research use only."])
