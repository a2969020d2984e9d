import io

import highdicom as hd

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.reformat import SLICE
from ctviewer.analysis.segmentation_edits import SegmentationEdit
from ctviewer.export.report import create_report_document
from ctviewer.export.results import encode_dicom_files
from ctviewer.inference.results.series_result import EDITED

NEGATIVE_SUMMARY = "No COVID-like pattern"


def test_erasing_all_opacity_updates_every_view(window, open_paths, ct_series_directory):
    view_model = open_paths(window, ct_series_directory, wait_for_analysis=True)
    panel = window.model_result_panel
    opacity_line = panel.findings.rows["opacity"]
    assert opacity_line.status.text() == "detected"
    uncorrected_score = opacity_line.score.text()
    assert panel.summary.text() != NEGATIVE_SUMMARY

    (opacity,) = (segment for segment in view_model.analysis.result.segments if segment.description.is_abnormal)
    correction = SegmentationEdit("opacity", removed=opacity.compute_mask())
    view_model.annotations.commit(Annotation("correction", SLICE, 0, ((0, 0),), correction=correction))

    assert (panel.summary.text(), panel.warnings.text()) == (NEGATIVE_SUMMARY, EDITED)
    assert opacity_line.status.text() == "not detected"
    assert opacity_line.score.text() != uncorrected_score
    content = window.session.get_report_content(view_model)
    html = create_report_document(content).html
    assert NEGATIVE_SUMMARY in html
    assert EDITED in html
    assert "DETECTED" not in html
    document = hd.sr.srread(io.BytesIO(encode_dicom_files(content, "sr")[0]))
    groups = {group.tracking_identifier: group for group in document.content.get_image_measurement_groups()}
    texts = [item.get("TextValue") for item in groups["Model result"][0].ContentSequence]
    assert {NEGATIVE_SUMMARY, EDITED} <= set(texts)
    (evaluation,) = groups["Model finding: Opacity"].get_qualitative_evaluations()
    assert evaluation.value.meaning == "Absent"
