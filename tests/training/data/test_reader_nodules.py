"""The reader's lesions and decisions as labels for the detector."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from lidc_datasets import create_axial_series
from msgspec import structs

from ctviewer.analysis.annotation_serialization import serialize_annotation
from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lesions.description import LesionOverrides
from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.analysis.measurements import measure_annotation
from ctviewer.analysis.reformat import SLICE, Slab, compute_plane
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.identity import identify_series
from ctviewer.records.store import RecordStore
from ctviewer.reporting.nodule_decisions import NoduleDecision
from ctviewer.reporting.study_report import DecisionEntry, ReportEntry, SeriesReference, StudyReport
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.nodule_cases import _collect_marks
from ctviewer.training.evaluation.detection_scoring import ScanAnalyzer

from factories import run_cli_json
from nodule_scans import NODULE_VOXELS, create_ball, create_ct, detect_balls, write_volume

FIRST_NODULE_MM = (24, 24, 24)
DECOY_MM = (56, 24, 24)


def create_lesion_entry(series, center, lesion_id):
    region = CroppedMask.from_mask(create_ball(center))
    lesion = Lesion(region, compute_lesion_measurements(region, series))
    annotation = Annotation("lesion", SLICE, 0, (), lesion_id).replace_lesion(lesion)
    measurement = measure_annotation(annotation, compute_plane(series, SLICE, annotation.position, Slab()), series)
    return ReportEntry(serialize_annotation(annotation, measurement, series), SeriesReference())


def create_decision_entry(position_mm, lesion_id=None):
    return DecisionEntry(NoduleDecision(str(position_mm), position_mm, 8, lesion_id), SeriesReference())


@pytest.fixture
def scan_directory(tmp_path):
    for seed, name in enumerate(("read", "unread")):
        write_volume(tmp_path / "scans" / f"{name}.nii", create_ct(seed))
    return tmp_path / "scans"


@pytest.fixture
def save_review(scan_directory, user_data_directory):
    """Stores a confirmation of the first nodule and a dismissal of the decoy. The second nodule stays undecided."""

    def save_report(**annotation_changes):
        source, series = next(scan_paths([scan_directory / "read.nii"]).read_all())
        entry = create_lesion_entry(series, NODULE_VOXELS[0], "confirmed")
        entry = ReportEntry(structs.replace(entry.annotation, **annotation_changes), entry.series)
        report = StudyReport().put_entry(entry).put_decision(create_decision_entry(FIRST_NODULE_MM, "confirmed"))
        report = report.put_decision(create_decision_entry(DECOY_MM))
        with RecordStore(user_data_directory) as records:
            records.reports.save_changes(identify_series(source, series), StudyReport(), report)

    return save_report


def load_user_dataset(*directories):
    return DatasetConfig(tuple(map(str, directories)), use_user_labels=True, has_nodule_labels=True).load_dataset()


def test_user_labels_have_confirmed_and_dismissed_nodules(save_review):
    save_review()
    (case,) = load_user_dataset().cases
    labels = case.nodule_labels
    assert labels.nodules[:, :3] == pytest.approx(np.array([FIRST_NODULE_MM]))
    assert labels.dismissed.tolist() == [[*DECOY_MM, 8]]
    assert (labels.is_outlined, labels.confirmed_count, labels.nodule_types) == (False, 1, ("solid",))


def test_lesion_that_is_no_nodule_is_ignored(save_review):
    save_review(overrides=LesionOverrides(nodule_type="other"))
    labels = load_user_dataset().cases[0].nodule_labels
    assert (len(labels.nodules), len(labels.ignored)) == (0, 1)


def test_lesion_from_series_with_other_pixel_size_keeps_its_position():
    def create_series(pixel_mm):
        pixels = np.full(create_ct(0).shape, -900, np.int16)
        header = create_axial_series(pixels, (2, pixel_mm, pixel_mm), (0, 0, 0)).header
        return Series(replace(header, metadata=replace(header.metadata, frame_of_reference="1.2")), pixels)

    entry = create_lesion_entry(create_series(2), NODULE_VOXELS[0], "lesion")
    entry = replace(entry, series=SeriesReference(7, frame_of_reference="1.2"))
    (sphere,) = _collect_marks(StudyReport((entry,)), create_series(1).header).nodules
    assert sphere == pytest.approx([*FIRST_NODULE_MM, 8], abs=0.7)


def test_moved_scan_is_found_in_added_directory(save_review, scan_directory, tmp_path):
    save_review()
    dataset = load_user_dataset(shutil.move(scan_directory, tmp_path / "archive"))
    assert [case.name for case in dataset.cases] == [str(tmp_path / "archive" / "read.nii")]
    assert not dataset.skipped


def test_evaluate_ignores_undecided_detections(save_review, scan_directory, capsys, monkeypatch):
    monkeypatch.setattr(ScanAnalyzer, "analyze_scan", lambda analyzer, model, _: detect_balls(analyzer, model, 0))
    save_review()
    output = run_cli_json(capsys, "evaluate", "nodules", scan_directory)
    assert (output["scans"], output["nodules"], output["undecided"], output["proposed_by_detector"]) == (1, 1, 1, 1)
    assert output["froc"]["0.125"]["value"] == 1
