import numpy as np
import pytest
from lesion_scans import CENTER_MM, create_scan, segment_by_threshold

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lobes import LobeLocation
from ctviewer.analysis.lungs import LUNGS
from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.segmentation import Segmentation
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.workspace.viewer import lobe_proposer

from factories import save_series


class ConstantLobeModel:
    def locate_point(self, point_mm, radius_mm):
        return LobeLocation("RML", 40)


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory):
    return save_series(tmp_path_factory.mktemp("scan"), create_scan((CENTER_MM, 9)), BodyPartExamined="HEAD")


@pytest.fixture(autouse=True)
def fitted_lungs(monkeypatch):
    """The argument of each call of `fit_lobes`."""
    arguments = []

    def fit_lobes(lungs):
        arguments.append(lungs)
        return ConstantLobeModel()

    monkeypatch.setattr(lobe_proposer, "fit_lobes", fit_lobes)
    return arguments


@pytest.fixture
def app(create_session, scan_directory):
    app = create_session()
    app.open_paths(scan_directory, wait_for_analysis=True)
    return app


def segment_lungs(app):
    view_model = app.session.viewports.active_view_model
    segmentation = Segmentation(np.ones(view_model.series.pixels.shape, np.uint8), ())
    view_model.analysis.set_result(SeriesResult(segmentations={LUNGS: segmentation}))
    app.session.analyses.progressed.emit()
    app.wait_until_idle(wait_for_analysis=True)


def draw_lesion(app):
    view_model = app.session.viewports.active_view_model
    lesion = segment_by_threshold(view_model.series, CENTER_MM)
    view_model.annotations.commit(Annotation("lesion", SLICE, 0, ()).replace_lesion(lesion))
    app.wait_until_idle(wait_for_analysis=True)


def list_lobes(app):
    entries = app.session.viewports.active_view_model.report.value.entries
    return [entry.annotation.lesion_description.lobe for entry in entries]


def test_atlas_is_fitted_once_for_the_lesions_before_and_after_lung_segmentation(app, fitted_lungs):
    draw_lesion(app)
    assert list_lobes(app) == [None]
    segment_lungs(app)
    assert list_lobes(app) == ["RML"]
    draw_lesion(app)
    assert list_lobes(app) == ["RML", "RML"]
    assert len(fitted_lungs) == 1


def test_one_undo_removes_a_lesion_with_a_proposed_lobe(app):
    segment_lungs(app)
    draw_lesion(app)
    app.session.viewports.active_view_model.report.undo()
    assert list_lobes(app) == []


def test_opening_a_study_leaves_a_stored_lesion_without_a_lobe(app, scan_directory):
    draw_lesion(app)
    app.session.close_all()
    app.open_paths(scan_directory, wait_for_analysis=True)
    segment_lungs(app)
    assert list_lobes(app) == [None]
