import pytest

from ctviewer.training.data.dataset_config import DatasetConfig

from factories import write_ct_series, write_synthetic_dataset

EXPECTED_STATUSES = [
    ("123;;COVID", "matched"),
    ("45;;covid", "ambiguous"),
    ("ab7;;Covid", "matched"),
    (";3;covid", "matched"),
    ("77;;normal", "unmatched"),
    ("9;;covid", "ambiguous"),
    ("9;;normal", "ambiguous"),
    ("1,2E+11;;normal", "unmatched"),
]


@pytest.fixture
def dicom_dataset(tmp_path):
    """Five CT studies, the first with an additional MIP series, labeled by the rows of `EXPECTED_STATUSES`."""
    directory = tmp_path / "pacs"
    for index, patient_id in enumerate(("00123", "0045", "45", "AB7", "9")):
        attributes = {"PatientID": patient_id, "StudyInstanceUID": f"1.{index}", "AccessionNumber": f"00{index}"}
        write_ct_series(directory / patient_id, [0, 1], **attributes)
    attributes = {"PatientID": "00123", "StudyInstanceUID": "1.0", "SeriesInstanceUID": "1.8"}
    write_ct_series(directory / "mip", range(5), SeriesDescription="MIP", **attributes)
    table_path = tmp_path / "table.csv"
    table_path.write_text("\n".join(["PatientID;Accession;Label", *(line for line, _ in EXPECTED_STATUSES)]))
    return DatasetConfig((str(directory),), str(table_path)).load_dataset()


@pytest.fixture
def png_dataset(tmp_path):
    """Eight images, and rows with a Windows path, a directory name and an ambiguous file name."""
    write_synthetic_dataset(tmp_path, 2, 2)
    lines = ["file,label,group", r".\SPOT\secret-spot-0\0.PNG,spot,a", "secret-normal-1,normal,b", "1.png,spot,c"]
    (tmp_path / "Labels.CSV").write_text("\n".join(lines))
    return DatasetConfig((str(tmp_path),)).load_dataset()


def test_match_rows_reports_status_of_each_row(dicom_dataset):
    assert [match.status for match in dicom_dataset.matches] == [status for _, status in EXPECTED_STATUSES]


def test_match_rows_explains_id_in_scientific_notation(dicom_dataset):
    assert "rounded" in dicom_dataset.matches[-1].reason


def test_study_label_applies_to_preferred_series_only(dicom_dataset):
    headers = [case.source.header for case in dicom_dataset.cases]
    assert [(header.metadata.patient_id, header.shape[0]) for header in headers] == [("00123", 2), ("AB7", 2)]


def test_labels_differing_in_letter_case_are_one_class(dicom_dataset):
    assert len(dicom_dataset.classes) == 1


def test_match_rows_accepts_any_unambiguous_path_spelling(png_dataset):
    assert [(case.files[0], case.group) for case in png_dataset.cases] == [
        ("normal/secret-normal-1/0.png", "b"),
        ("normal/secret-normal-1/1.png", "b"),
        ("spot/secret-spot-0/0.png", "a"),
    ]


def test_ambiguous_file_name_is_reported(png_dataset):
    assert png_dataset.format_warnings() == [
        "Row 4 (1.png) is ambiguous: it matches 4 different files.",
        "5 images have no label and were left out.",
    ]
