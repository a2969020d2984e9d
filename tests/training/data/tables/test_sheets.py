import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ctviewer import InputError
from ctviewer.training.data.tables.rows import read_table

EXPECTED_ROWS = [("007", "covid"), ("8", "normal")]
NON_ASCII_LABELS = ["\xc9panchement", "Lungen\xf6dem", "normal", "na\xefve \u2013 new", "5 \u20ac"]


def read_patient_labels(path):
    return [(row.keys["patient"], row.label) for row in read_table(path).rows]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title_lines=st.sampled_from([[], ["Export of 2024, ward 3"], ["sep=;"], ["Labels", ""]]),
    header=st.sampled_from([("Patient ID", "Label"), (" PATIENT_ID ", "diagnosis"), ("MRN", "Class")]),
    byte_order_mark=st.sampled_from(["", "\ufeff"]),
    quote=st.sampled_from(["", '"']),
)
def test_read_table_is_independent_of_csv_dialect(
    tmp_path, delimiter, newline, title_lines, header, byte_order_mark, quote
):
    rows = (header, EXPECTED_ROWS[0], ("", ""), EXPECTED_ROWS[1])
    lines = [delimiter.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
    path = tmp_path / "labels.csv"
    path.write_bytes((byte_order_mark + newline.join([*title_lines, *lines, ""])).encode())
    assert read_patient_labels(path) == EXPECTED_ROWS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    labels=st.lists(st.sampled_from(NON_ASCII_LABELS), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    delimiter=st.sampled_from(",;\t"),
)
def test_read_table_decodes_each_excel_encoding(tmp_path, labels, encoding, delimiter):
    lines = [f"file{delimiter}label", *(f"{index}.png{delimiter}{label}" for index, label in enumerate(labels))]
    path = tmp_path / "labels.txt"
    path.write_bytes("\r\n".join(lines).encode(encoding))
    assert [row.label for row in read_table(path).rows] == labels


def test_read_table_finds_header_below_workbook_title(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes only"])
    sheet = workbook.create_sheet()
    for row in (["Chest cases"], [], [None, "patient id", "LABEL"], [None, "007", "covid"], [], [None, 8.0, "normal"]):
        sheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    assert read_patient_labels(tmp_path / "labels.xlsx") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.csv", b"a\n1", "header row"),
        ("a.csv", b"a,b\n1,2", "Which column names the file, the patient or the accession number: a or b"),
        ("a.xlsx", b"junk", "not an XLSX"),
    ],
    ids=["no-header", "no-key-column", "damaged-workbook"],
)
def test_read_table_reports_cause_of_invalid_table(tmp_path, file_name, content, expected_message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_table(tmp_path / file_name)
