"""Runs `train --check` on four DICOM radiographs with various label tables."""

import datetime

import numpy as np
import openpyxl
import pytest

from factories import create_synthetic_image, run_cli_expecting_error, run_cli_json, write_radiograph

STUDIES = {"A1": ("P1", "20210304"), "A2": ("P1", "20210403"), "A3": ("P2", "20220520"), "A4": ("P3", "20220521")}
"""The patient ID and the study date of each accession number."""
OLD_ROWS = [("A1", "normal")]
NEW_ROWS = [("A1", "covid")]
ADDITIONAL_ROWS = [("A3", "normal")]
MISLEADING_COLUMNS = (
    "Acc #,Class,Group,Diagnosis\nA1,Inpatient,case,covid\nA3,outpatient,case,normal\nA4,inpatient,control,normal"
)
TWO_LABEL_COLUMNS = "Acc #,Dx,Final diagnosis\nA1,covid,normal\nA3,normal,covid"
NUMERIC_LABELS = "Acc,Label\nA1,1\nA2,1.0\nA3,0\nA4,N/A"
TICKS_WITHOUT_NEGATIVES = "Acc,Effusion,Nodule\nA1,x,\nA2,,x\nA3,,"
FOUR_CLASSES = "Acc,Label\nA1,viral\nA2,Bacterial\nA3,normal\nA4,poor film"


@pytest.fixture(scope="module")
def pacs_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pacs")
    for index, (accession, (patient_id, date)) in enumerate(STUDIES.items()):
        write_radiograph(
            directory / patient_id / accession,
            create_synthetic_image(np.random.default_rng(index), False),
            AccessionNumber=accession,
            PatientID=patient_id,
            StudyInstanceUID=f"1.{index}",
            SeriesInstanceUID=f"2.{index}",
            StudyDate=date,
        )
    return directory


@pytest.fixture
def build_arguments(pacs_export, tmp_path):
    def build_check_arguments(table):
        """`table` is CSV text or a workbook."""
        if isinstance(table, str):
            path = tmp_path / "table.csv"
            path.write_text(table)
        else:
            path = tmp_path / "table.xlsx"
            table.save(path)
        return "train", pacs_export, "--check", "--labels", path

    return build_check_arguments


@pytest.fixture
def check_table(build_arguments, capsys):
    return lambda table, *options: run_cli_json(capsys, *build_arguments(table), *options)


@pytest.fixture
def check_invalid_table(build_arguments, capsys):
    return lambda table, *options: run_cli_expecting_error(capsys, *build_arguments(table), *options)


def get_labels(output):
    """Return the labels in the `output` of `train --check` by accession number, joined with "+"."""
    return {case["source"][-2:]: "+".join(sorted(case["labels"])) for case in output["cases"]}


def create_workbook(hidden_names=(), **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden_names else "visible"
        for row in (("Acc #", "Dx"), *rows):
            sheet.append(row)
    return workbook


def test_hidden_sheet_is_ignored(check_table):
    assert get_labels(check_table(create_workbook(["old"], old=OLD_ROWS, final=NEW_ROWS))) == {"A1": "covid"}


def test_hidden_sheet_cannot_be_selected(check_invalid_table):
    workbook = create_workbook(["old"], old=OLD_ROWS, final=NEW_ROWS)
    assert "no visible sheet old" in check_invalid_table(workbook, "--sheet", "old")


def test_yearly_sheets_are_concatenated(check_table):
    workbook = create_workbook(y2021=NEW_ROWS, y2022=ADDITIONAL_ROWS)
    assert get_labels(check_table(workbook)) == {"A1": "covid", "A3": "normal"}


def test_sheets_with_shared_keys_are_ambiguous(check_invalid_table):
    assert "v1 or v2" in check_invalid_table(create_workbook(v1=OLD_ROWS, v2=NEW_ROWS))


def test_sheets_with_unrelated_names_are_ambiguous(check_invalid_table):
    assert "cases or excluded" in check_invalid_table(create_workbook(cases=NEW_ROWS, excluded=ADDITIONAL_ROWS))


def test_sheet_option_selects_sheet(check_table):
    assert get_labels(check_table(create_workbook(v1=OLD_ROWS, v2=NEW_ROWS), "--sheet", "V2")) == {"A1": "covid"}


@pytest.mark.parametrize(
    "dates",
    [
        ("2021-03-04", "2021-04-03", "2022-05-20"),
        ("04/03/2021", "03/04/2021", "20/05/2022"),
        ("3/4/21", "4/3/21", "5/20/22"),
        ("04.03.2021", "03.04.2021", "20.05.2022"),
        ("4 Mar 2021", "3-Apr-2021", "May 20 2022"),
        ("44259", "44289", "44701"),
        ("20210304", "20210403", "20220520"),
    ],
    ids=lambda dates: dates[0],
)
def test_date_column_selects_study_of_patient(check_table, dates):
    table = "MRN;Exam date;Label\nP1;{};covid\nP1;{};normal\nP2;{};normal".format(*dates)
    assert get_labels(check_table(table)) == {"A1": "covid", "A2": "normal", "A3": "normal"}


def test_date_matching_two_studies_labels_neither(check_table):
    output = check_table("MRN;Date;Label\nP1;03/04/2021;covid\nP2;;normal")
    assert get_labels(output) == {"A3": "normal"}
    assert "two studies" in output["left_out"][0]["reason"]


def test_workbook_date_cell_selects_study(check_table):
    workbook = openpyxl.Workbook()
    workbook.active.append(("Patient ID", "Study Date", "Ground truth"))
    workbook.active.append(("P1", datetime.datetime(2021, 4, 3, 9), 1.0))
    assert get_labels(check_table(workbook)) == {"A2": "1"}


def test_encounter_type_column_is_not_label(check_table):
    assert get_labels(check_table(MISLEADING_COLUMNS)) == {"A1": "covid", "A3": "normal", "A4": "normal"}


def test_study_arm_column_is_not_patient_group(check_table):
    assert len({case["group"] for case in check_table(MISLEADING_COLUMNS)["cases"]}) == 3


def test_two_label_columns_are_ambiguous(check_invalid_table):
    assert "Dx or Final diagnosis" in check_invalid_table(TWO_LABEL_COLUMNS)


def test_label_column_option_selects_column(check_table):
    output = check_table(TWO_LABEL_COLUMNS, "--label-column", "final diagnosis")
    assert get_labels(output) == {"A1": "normal", "A3": "covid"}


def test_column_option_assigns_role(check_table):
    output = check_table("Scan,Read\nA1,covid", "--column", "accession=Scan", "--label-column", "Read")
    assert get_labels(output) == {"A1": "covid"}


def test_accession_with_different_patient_id_is_unmatched(check_table):
    output = check_table("Accession,Patient ID,Label\nA1,P2,covid\nA3,p2,normal")
    assert get_labels(output) == {"A3": "normal"}
    expected = {"source": "A1", "reason": "Row 2 is unmatched: its patient ID is not that of the image"}
    assert expected in output["left_out"]


def test_numeric_labels_are_normalized(check_table):
    assert get_labels(check_table(NUMERIC_LABELS)) == {"A1": "1", "A2": "1", "A3": "0"}


def test_zero_is_negative_class(check_table):
    assert check_table(NUMERIC_LABELS)["negative"] == "0"


def test_label_spellings_are_unified(check_table):
    output = check_table("Acc,Findings\nA1,Effusion\nA2,effusion.\nA3,Effusion ")
    assert set(get_labels(output).values()) == {"Effusion"}


def test_finding_list_spellings_are_unified(check_table):
    output = check_table("Acc,Finding Labels\nA1,A|B\nA2,b|a\nA3,No Finding")
    assert get_labels(output) == {"A1": "A+B", "A2": "A+B", "A3": ""}


def test_flag_columns_become_findings(check_table):
    output = check_table("Acc,Sex,Effusion,Nodule\nA1,M,1,0\nA2,M,1.0,-1\nA3,F,0,0\nA4,F,,-1")
    assert get_labels(output) == {"A1": "Effusion", "A2": "Effusion", "A3": ""}


def test_blank_flag_is_unknown(check_table):
    output = check_table("Acc,Effusion,Nodule\nA1,1,\nA2,0,1\nA3,0,0")
    assert get_labels(output) == {"A1": "Effusion", "A2": "Nodule", "A3": ""}
    assert [case["unknown"] for case in output["cases"]] == [["Nodule"], [], []]


def test_invalid_flag_excludes_row(check_table):
    output = check_table("Acc,Effusion,Nodule\nA1,1,0\nA2,0,1\nA3,0,0\nA4,1,old")
    assert get_labels(output) == {"A1": "Effusion", "A2": "Nodule", "A3": ""}
    assert "under Nodule says neither yes nor no" in output["left_out"][0]["reason"]


def test_blank_flags_without_negatives_are_ambiguous(check_invalid_table):
    assert "--blanks" in check_invalid_table(TICKS_WITHOUT_NEGATIVES)


def test_blanks_option_marks_findings_absent(check_table):
    output = check_table(TICKS_WITHOUT_NEGATIVES, "--blanks", "absent")
    assert get_labels(output) == {"A1": "Effusion", "A2": "Nodule", "A3": ""}


def test_rename_option_merges_classes(check_table):
    output = check_table(FOUR_CLASSES, "--rename", "viral=pneumonia", "--rename", "bacterial=pneumonia")
    assert get_labels(output) == {"A1": "pneumonia", "A2": "pneumonia", "A3": "normal", "A4": "poor film"}


def test_rename_option_with_empty_name_drops_class(check_table):
    output = check_table(FOUR_CLASSES, "--rename", "Poor film=")
    assert get_labels(output) == {"A1": "viral", "A2": "Bacterial", "A3": "normal"}
    assert output["left_out"][0]["reason"] == "its class was dropped"


def test_pacs_export_without_table_is_rejected(pacs_export, capsys):
    assert "add a table of labels" in run_cli_expecting_error(capsys, "train", pacs_export, "--check")
