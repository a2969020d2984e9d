from copy import replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.analysis.opacities import OpacityVolume
from ctviewer.imaging.series import SeriesHeader
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.parts import Classification, Detection, DetectionSet, FindingPrediction
from ctviewer.inference.results.series_result import IN_PROGRESS, SeriesResult
from ctviewer.inference.results.summary import ResultSummary
from ctviewer.inference.tasks.detection import suppress_non_maxima

NEGATIVE = Classification("model", {}, {}, "non-covid", "No COVID-like pattern")
POSITIVE = Classification("model", {}, {}, "covid", "COVID-like pattern", is_abnormal=True)
STATUSES = st.dictionaries(
    st.sampled_from([*TERMINOLOGY.findings, "unlisted"]), st.sampled_from(["present", "unsure", "absent"])
)


def create_findings(statuses):
    return {name: FindingPrediction(name.capitalize(), 0.5, status) for name, status in statuses.items()}


def create_detections(count, urgency=1):
    return {"nodules": DetectionSet("Nodule", "Nodules", urgency, (Detection((0, 0, 0), 0.9),) * count)}


@given(STATUSES, st.integers(0, 2))
def test_summary_is_negative_only_if_nothing_is_detected(statuses, detection_count):
    result = SeriesResult(
        classifications=(NEGATIVE,), findings=create_findings(statuses), detections=create_detections(detection_count)
    )
    is_detected = "present" in statuses.values() or detection_count > 0
    assert (result.summary != NEGATIVE.display_text) == is_detected


@pytest.mark.parametrize(
    ("present_names", "detections", "expected"),
    [
        (["opacity"], {}, "COVID-like pattern"),
        (["cardiomegaly", "pneumothorax"], {}, "Signs of pneumothorax, cardiomegaly"),
        (["effusion"], create_detections(2, urgency=80), "2 nodules detected"),
        (["pneumothorax"], create_detections(1, urgency=80), "Signs of pneumothorax"),
        ([], create_detections(0, urgency=80), "COVID-like pattern"),
    ],
)
def test_summary_is_most_urgent_abnormality(present_names, detections, expected):
    findings = create_findings(dict.fromkeys(present_names, "present"))
    assert SeriesResult(classifications=(POSITIVE,), findings=findings, detections=detections).summary == expected


@pytest.mark.parametrize(
    ("status", "laterality", "score", "expected"),
    [
        ("present", "both", 0.7, "Signs of pneumothorax (bilateral), effusion"),
        ("unsure", "left", 0.45, "Possible pneumothorax (left); signs of effusion"),
        ("unsure", None, None, "Signs of effusion"),
        ("absent", None, 0.2, "Signs of effusion"),
    ],
)
def test_summary_leads_with_detected_or_borderline_pneumothorax(status, laterality, score, expected):
    findings = create_findings({"effusion": "present"})
    findings["pneumothorax"] = FindingPrediction("Pneumothorax", 0.1, status, laterality, score=score)
    assert SeriesResult(classifications=(POSITIVE,), findings=findings).summary == expected


def test_borderline_pneumothorax_ranks_between_detected_pneumothorax_and_nodules():
    borderline = SeriesResult(findings={"pneumothorax": FindingPrediction("Pneumothorax", 0.1, "unsure", score=0.4)})
    nodule, pneumothorax = (
        SeriesResult(findings=create_findings({name: "present"})) for name in ("nodule-or-mass", "pneumothorax")
    )
    assert nodule.urgency < borderline.urgency < pneumothorax.urgency


def test_summary_includes_second_classifier():
    assert SeriesResult(classifications=(NEGATIVE, POSITIVE)).summary == "COVID-like pattern"


def test_summary_of_incomplete_result_is_never_negative():
    assert SeriesResult(classifications=(NEGATIVE,), is_complete=False).summary == IN_PROGRESS


def test_result_summary_decodes_row_without_summary():
    stored = {
        "source": "scan",
        "state": "analysed",
        "series": "Lung",
        "slices": 40,
        "model": "afexnet",
        "verdict": "non-covid",
        "wording": "No COVID-like pattern",
        "findings": {"COVID-like pattern": 0.1},
        "calls": {"opacity": {"title": "Opacity", "probability": 0.9, "call": "present", "side": "left", "zone": None}},
        "opacities": {"both": {"percent": 2.5, "ml": 100.0}},
    }
    row = msgspec.convert(stored, ResultSummary)
    assert row.findings == {"opacity": FindingPrediction("Opacity", 0.9, "present", "left")}
    assert row.opacities == {"both": OpacityVolume(2.5, 100)}
    assert row.summary == "Signs of opacity"
    stored["calls"]["opacity"]["score"] = None
    assert msgspec.to_builtins(row).items() >= stored.items()


def test_result_summary_round_trips_detections():
    result = SeriesResult(detections=create_detections(2, urgency=80))
    row = replace(ResultSummary.from_result(SeriesHeader("", "CT", (1, 1, 1), ("",)), result), state="analysed")
    decoded = msgspec.json.decode(msgspec.json.encode(row), type=ResultSummary)
    assert (decoded.summary, decoded.urgency, decoded.detection_counts) == ("2 nodules detected", 80, {"nodules": 2})


def test_suppress_non_maxima_retains_most_probable_of_close_candidates():
    weak, strong, distant = Detection((0, 0, 0), 0.6), Detection((3, 0, 0), 0.9), Detection((3, 5, 0), 0.7)
    assert suppress_non_maxima([weak, strong, distant], 5) == (strong, distant)
