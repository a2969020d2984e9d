import numpy as np
import pytest
import SimpleITK as sitk

from ctviewer.analysis.annotation_serialization import serialize_annotation
from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.analysis.measurements import Measurement
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series
from ctviewer.inference.models.bundle import open_model
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.identity import identify_series
from ctviewer.records.store import RecordStore
from ctviewer.reporting.study_report import ReportEntry, SeriesReference, StudyReport
from ctviewer.training.data.annotations import attach_masks
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.masks import load_case_mask

from factories import save_series


def store_viewer_lesion(source, lesion_mask, records_directory):
    series = source.read_series()
    region = CroppedMask.from_mask(lesion_mask)
    annotation = Annotation("lesion", 0, 0, ()).replace_lesion(
        Lesion(region, compute_lesion_measurements(region, series), False)
    )
    entry = ReportEntry(serialize_annotation(annotation, Measurement(), series), SeriesReference())
    with RecordStore(records_directory) as records:
        records.reports.import_report(identify_series(source, series), StudyReport((entry,)))


def write_label_map(source, lesion_mask, path):
    label_map = sitk.GetImageFromArray(lesion_mask.astype(np.uint8))
    label_map.CopyInformation(sitk.ReadImage([str(file) for file in source.header.files]))
    sitk.WriteImage(label_map, path)


@pytest.fixture(scope="module")
def lesion_mask(phantom):
    mask = np.zeros(phantom.header.shape, bool)
    mask[17:23, 90:105, 45:60] = True
    return mask


@pytest.fixture(scope="module")
def records_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("user-data")


@pytest.fixture(scope="module")
def annotated_dataset(phantom, lesion_mask, records_directory, tmp_path_factory):
    """Five CT scans in one class. The lesion of the first is annotated in the viewer, the others' in label maps."""
    root_directory = tmp_path_factory.mktemp("scans")
    for index in range(5):
        series = Series(phantom.header, np.where(lesion_mask, -300, phantom.pixels + 3 * index).astype(np.int16))
        attributes = {"PatientID": f"P{index}", "StudyInstanceUID": f"1.{index}", "SeriesInstanceUID": f"2.{index}"}
        directory = save_series(root_directory / "ill" / f"p{index}", series, **attributes)
        (source,) = scan_paths([directory]).sources
        if index == 0:
            store_viewer_lesion(source, lesion_mask, records_directory)
        else:
            write_label_map(source, lesion_mask, directory / "mask.nii.gz")
    return root_directory


@pytest.fixture(scope="module")
def annotated_cases(annotated_dataset, records_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CTVIEWER_HOME", str(records_directory))
        return attach_masks(DatasetConfig((str(annotated_dataset),)).load_dataset()).cases


@pytest.fixture(scope="module")
def segmentation_run(run_shared_command, annotated_dataset, records_directory, tmp_path_factory):
    options = ("--recipe=outlines", "--epochs=3", "--set=size=96", "--out", tmp_path_factory.mktemp("run") / "model")
    return run_shared_command("train", annotated_dataset, *options, user_data_directory=records_directory)


def test_case_mask_equals_annotated_lesion(annotated_cases, lesion_mask):
    assert len(annotated_cases) == 5
    for case in annotated_cases:
        assert np.array_equal(load_case_mask(case, case.source.read_series(), 20, "lesions") > 0, lesion_mask[20])


def test_slice_without_lesion_is_annotated_only_by_label_map(annotated_cases):
    has_mask = [load_case_mask(case, case.source.read_series(), 5, "lesions") is not None for case in annotated_cases]
    assert has_mask == [False, True, True, True, True]


def test_segmentation_recipe_learns_annotated_lesions(segmentation_run):
    assert segmentation_run.output["test"]["outlines"]["opacity_dice"] > 0.6


def test_segmentation_recipe_starts_from_bundled_model(segmentation_run):
    assert "Started from" in open_model(segmentation_run.model_directory).card.training.notes[0]
