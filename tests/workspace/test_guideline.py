"""The guideline and the reader's decisions in the content of an export."""

from copy import replace

import pytest
from detection_factories import show_detections
from lesion_histories import STUDY_DATES, create_lesion, create_report

from ctviewer.analysis.lesions.description import LesionOverrides
from ctviewer.export.report import create_report_document
from ctviewer.imaging.series import DicomMetadata
from ctviewer.reporting.recommendation import recommend_for_report
from ctviewer.workspace.viewer.guideline import GuidelineController
from ctviewer.workspace.viewer.nodule_review import set_nodule_status

from study_factories import put_lesion, show_series, write_patient


@pytest.fixture(scope="module")
def patient_directory(tmp_path_factory):
    return write_patient(tmp_path_factory.mktemp("patient"))


@pytest.fixture
def app(create_session, patient_directory):
    app = create_session()
    app.open_paths(patient_directory)
    return app


@pytest.fixture
def controller(app):
    controller = GuidelineController(app.session.settings)
    app.session.series_opener.series_loaded.connect(controller.attach_series)
    return controller


def put_nodule(view_model, diameter_mm, nodule_type="solid"):
    lesion_id = put_lesion(view_model, 3)
    overrides = LesionOverrides(nodule_type, False, long_axis_mm=diameter_mm, short_axis_mm=diameter_mm)
    view_model.report.set_lesion_overrides(lesion_id, overrides)
    return lesion_id


def create_solid_nodule(*arguments):
    entry = create_lesion(*arguments)
    return replace(entry, annotation=replace(entry.annotation, overrides=LesionOverrides("solid")))


def get_recommendation(app, view_model):
    return app.session.get_report_content(view_model).recommendation


@pytest.mark.parametrize(("prior_mm", "expected"), [(None, "4A"), (9, "3"), (7, "4B")])
def test_lung_rads_takes_growth_from_paired_prior(app, controller, prior_mm, expected):
    prior_id = put_nodule(show_series(app, "prior"), prior_mm) if prior_mm else None
    view_model = show_series(app, "thin")
    view_model.report.set_prior_lesion(put_nodule(view_model, 9), prior_id)
    controller.select_guideline(view_model.report, "lung-rads")
    app.wait_until_idle()
    assert get_recommendation(app, view_model).category == expected


def test_guideline_names_lesion_that_it_does_not_count(app, controller):
    view_model = show_series(app, "thin")
    put_nodule(view_model, 20, "other")
    controller.select_guideline(view_model.report, "lung-rads")
    recommendation = get_recommendation(app, view_model)
    assert (recommendation.category, recommendation.notes) == (
        "1",
        ("Not counted, for lack of a nodule type: Finding 1.",),
    )


def test_remembered_guideline_is_reported_from_first_nodule(app, controller):
    controller.select_guideline(show_series(app, "prior").report, "fleischner")
    view_model = show_series(app, "thin")
    view_model.report.set_impression("Normal.")
    assert get_recommendation(app, view_model) is None
    put_nodule(view_model, 7)
    assert (
        "RECOMMENDATION\nFleischner 2017: single solid, 6 to 8 mm."
        in app.session.get_report_content(view_model).plain_text
    )


def test_report_retains_its_guideline_after_another_is_selected(app, controller):
    controller.select_guideline(show_series(app, "thin").report, "fleischner")
    controller.select_guideline(show_series(app, "prior").report, "lung-rads")
    assert get_recommendation(app, show_series(app, "thin")).name == "fleischner"


def test_export_has_only_undecided_nodules_as_detections(app):
    show_series(app, "thin")
    view_model = show_detections(app.session, [(0, 2, 2), (6, 7, 2), (12, 7, 7)], (3, 3, 3))
    for item, status in zip(view_model.nodules.items, ("dismissed", "confirmed"), strict=False):
        set_nodule_status(view_model, item, status)
    content = app.session.get_report_content(view_model)
    assert [(nodule.label, nodule.lesion.region.origin) for nodule in content.detected_nodules] == [("N3", (12, 7, 7))]
    assert "finding-0" in create_report_document(content).images


def test_export_is_incomplete_until_analysis_ends(app):
    view_model = show_series(app, "thin")
    assert app.session.get_report_content(view_model).result.is_complete
    view_model.reset_analysis(None)
    assert not app.session.get_report_content(view_model).result.is_complete


@pytest.mark.parametrize(("name", "has_note"), [("lung-rads", False), ("fleischner", True)])
def test_uncounted_growth_note_follows_the_threshold_of_its_guideline(name, has_note):
    report = create_report([create_solid_nodule("a0", 6)], [create_solid_nodule("a1", 7.8, "a0")])
    notes = recommend_for_report(name, report, DicomMetadata(study_date=STUDY_DATES[1])).notes
    assert any("counts only growth in diameter" in note for note in notes) == has_note
