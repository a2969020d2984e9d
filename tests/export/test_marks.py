"""A radiograph that is stored mirrored, with a borderline pneumothorax and two nodules, in each export."""

import io
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from dicom_validation import find_dciodvfy_errors
from finding_factories import analyze_probabilities, copy_findings_model

from ctviewer import InputError
from ctviewer.export.content import ReportContent
from ctviewer.export.key_images import render_key_image
from ctviewer.export.maps import create_mark_map
from ctviewer.export.results import encode_dicom_files
from ctviewer.export.results_json import encode_result
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.inference.results.marks import FindingMark
from ctviewer.readers.dicom.reader import read_file_headers
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.segmentations.reports import read_report
from ctviewer.reporting.assertions import Assertion
from ctviewer.reporting.study_report import StudyReport
from ctviewer.workspace.viewer.annotation_import import convert_to_report

from factories import write_radiograph

CANONICAL_MARKS = {
    "pneumothorax": (FindingMark(((60.5, 50.5), (100.5, 50.5), (100.5, 90.5), (60.5, 90.5)), "right", "upper"),),
    "nodule-or-mass": (
        FindingMark(((284, 200),), "left", "middle", 20),
        FindingMark(((84, 250),), "right", "lower", 9),
    ),
}


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("marks")
    path = write_radiograph(
        directory / "1.dcm",
        create_phantom_radiograph(),
        PatientOrientation=["R", "F"],
        SOPClassUID=pydicom.uid.ComputedRadiographyImageStorage,
    )
    source, series = next(scan_paths([path]).read_all())
    probabilities = {"pneumothorax": 0.15, "nodule-or-mass": 0.6}
    result = analyze_probabilities(copy_findings_model(directory / "all"), 0.99, probabilities, CANONICAL_MARKS, series)
    return ReportContent(read_file_headers(source, series), series, "xray", result)


@pytest.fixture(scope="module")
def negative_content(content):
    return replace(content, result=analyze_probabilities(content.result.model, 0.99, {}, series=content.series))


@pytest.fixture(scope="module")
def dicom_files(content):
    return {export_format: encode_dicom_files(content, export_format)[0] for export_format in ("sr", "seg")}


def get_groups(file):
    groups = hd.sr.srread(io.BytesIO(file)).content.get_image_measurement_groups()
    return {group.tracking_identifier: group for group in groups}


def test_json_has_marks_in_stored_pixels(content):
    findings = encode_result(content.series.header, content.result)["findings"]
    expected = {"slice": 0, "side": "left", "zone": "middle", "shape": "circle", "center": (100, 200), "radius": 20}
    assert findings["nodule-or-mass"]["marks"][0] == expected
    assert findings["pneumothorax"]["marks"][0]["points"][0] == (323.5, 50.5)


def test_pneumothorax_map_fills_the_outline(content):
    expected = np.zeros((1, 384, 384), np.uint8)
    expected[0, 50:91, 283:324] = 1
    assert np.array_equal(create_mark_map(content, "pneumothorax").values, expected)


def test_nodule_map_numbers_the_circles(content):
    labels = create_mark_map(content, "nodules").values[0]
    assert (labels[200, 100], labels[250, 300]) == (1, 2)
    assert (labels == 1).sum() == pytest.approx(np.pi * 20**2, rel=0.1)


def test_map_of_undetected_finding_is_empty(negative_content):
    assert not create_mark_map(negative_content, "pneumothorax").values.any()


def test_map_of_unassessed_finding_is_refused(content):
    with pytest.raises(InputError, match="does not assess pneumothorax"):
        create_mark_map(replace(content, result=replace(content.result, findings={})), "pneumothorax")


def test_first_key_image_outlines_the_pneumothorax(content):
    image = render_key_image(content, *content.key_images[0])
    rows, columns = np.nonzero((image == TERMINOLOGY.findings["pneumothorax"].mark_style.color).all(2))
    assert (columns.mean(), rows.mean()) == pytest.approx((2 * 303.5, 2 * 70.5 + 30), abs=2)


def test_structured_report_has_the_coordinates_of_marks(dicom_files):
    probability = get_groups(dicom_files["sr"])["Model finding: Nodule or mass"].get_measurements()[0]
    circles = [(item.GraphicType, list(item.GraphicData)) for item in probability.referenced_coordinates]
    assert circles == [("CIRCLE", [100, 200, 120, 200]), ("CIRCLE", [300, 250, 309, 250])]


def test_structured_report_never_codes_pneumothorax_or_nodule_as_absent(negative_content):
    groups = get_groups(encode_dicom_files(negative_content, "sr")[0])
    for title in ("Pneumothorax", "Nodule or mass"):
        (evaluation,) = groups[f"Model finding: {title}"].get_qualitative_evaluations()
        assert evaluation.value.meaning == "Not detected"


def test_import_does_not_turn_marks_into_annotations(content, dicom_files):
    items = read_report(pydicom.dcmread(io.BytesIO(dicom_files["sr"])))
    slice_indices = {(content.headers.parse_dataset(0).SOPInstanceUID, 0): 0}
    assert convert_to_report([items], [], content.series, slice_indices).entries == ()


def test_import_accepts_the_earlier_code_of_cardiomegaly(content):
    assertions = {"cardiomegaly": Assertion("cardiomegaly", "Cardiomegaly", "present")}
    (file,) = encode_dicom_files(replace(content, report=StudyReport(assertions=assertions), with_model=False), "sr")
    dataset = pydicom.dcmread(io.BytesIO(file))
    (code,) = (element for element in dataset.iterall() if element.value == "8186001")
    code.value = "287272002"
    assert convert_to_report([read_report(dataset)], [], content.series, {}).assertions == assertions


def test_segmentation_has_the_marks_after_the_lungs(dicom_files):
    labels = [segment.SegmentLabel for segment in pydicom.dcmread(io.BytesIO(dicom_files["seg"])).SegmentSequence]
    assert labels[:2] == ["Right lung", "Left lung"]
    assert set(labels[2:]) == {"Nodule or mass, circle 1", "Nodule or mass, circle 2", "Possible pneumothorax (right)"}


@pytest.mark.parametrize("export_format", ["sr", "seg"])
def test_dicom_export_with_marks_is_valid(dicom_files, tmp_path, export_format):
    (tmp_path / "result.dcm").write_bytes(dicom_files[export_format])
    assert find_dciodvfy_errors(tmp_path / "result.dcm") == set()
