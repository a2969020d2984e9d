import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer import InputError
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.training.data.case import Case
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.findings import parse_finding_lists
from ctviewer.training.data.masks import read_boxes

FINDING_NAMES = ("Effusion", "Mass", "Pleural thickening")
LISTED_FINDINGS = st.lists(st.dictionaries(st.sampled_from(FINDING_NAMES), st.booleans()), min_size=1)
"""For each case, whether each listed finding is certain."""
SEPARATORS = st.sampled_from(["|", "; "])


def load_cases(directory, table_text):
    directory.mkdir(exist_ok=True)
    for index in range(3):
        cv2.imwrite(str(directory / f"{index}.png"), np.full((8, 8), index, np.uint8))
    (directory / "labels.csv").write_text(table_text)
    return sorted(DatasetConfig((str(directory),)).load_dataset().cases, key=lambda case: case.files)


def parse_rows(rows, separator):
    """Return the parsed cases by the index of their row."""
    cases = []
    for index, row in enumerate(rows):
        label = separator.join(name if is_certain else f"{name}?" for name, is_certain in row.items())
        cases.append(Case(None, label or "normal", group=str(index)))
    return {int(case.group): case for case in parse_finding_lists(cases)}


@pytest.mark.parametrize(
    "table_text",
    [
        "Image Index,Finding Labels\n0.png,Effusion|Mass\n1.png,No Finding\n2.png,Effusion|Mass?\n",
        'My films\n\nFILE;Findings\n0.png;"Mass; Effusion;"\n\n1.png;No Finding\n2.png;"Mass ?; effusion"\n',
        "file\tlabel\n0.png\tEffusion | Mass\n0.png\tmass|effusion\n1.png\tNo Finding\n2.png\t|Effusion|Mass?\n",
    ],
    ids=["nih", "semicolons", "tabs"],
)
def test_finding_list_is_independent_of_formatting(tmp_path, table_text):
    labels = [
        (case.label, {name.casefold(): is_present for name, is_present in case.findings.items()})
        for case in load_cases(tmp_path, table_text)
    ]
    assert labels == [
        ("abnormal", {"effusion": True, "mass": True}),
        ("No Finding", {"effusion": False, "mass": False}),
        ("abnormal", {"effusion": True}),
    ]


@given(LISTED_FINDINGS, SEPARATORS)
def test_parse_finding_lists_drops_cases_with_only_unknown_findings(rows, separator):
    expected_indices = [index for index, row in enumerate(rows) if not row or any(row.values())]
    assert list(parse_rows(rows, separator)) == expected_indices


@given(LISTED_FINDINGS, SEPARATORS)
def test_parse_finding_lists_distinguishes_present_unknown_absent(rows, separator):
    listed_names = {name for row in rows for name in row}
    for index, case in parse_rows(rows, separator).items():
        row = rows[index]
        assert case.findings == {name: name in row for name in listed_names if row.get(name, True)}
        assert (case.label == "normal") == (not row)


def test_boxes_are_attached_only_for_present_findings(tmp_path):
    (tmp_path / "masks").mkdir()
    box_table_text = "File;Finding;Left;Top;Width;Height\n0.png;mass;1,5;2;3;4\n\n1.png;Mass;0;0;1;1\n"
    (tmp_path / "masks" / "set-boxes.csv").write_text(box_table_text)
    cases = load_cases(tmp_path / "set", "file,label\n0.png,Effusion|Mass\n1.png,normal\n2.png,Mass\n")
    assert [case.boxes for case in cases] == [(("Mass", BoundingBox(2, 1.5, 6, 4.5)),), (), ()]


@pytest.mark.parametrize(
    ("table_text", "expected_message"),
    [
        ("file,x,y\n", "needs a header row"),
        ("file,finding,left,top,width,height\n0.png,Mass,1,2,wide,4\n", "Row 2"),
        ("file,finding,left,top,width,height\n0.png,Mass,1,2,3,4\n0.png,Mass,1,2,0,4\n", "Row 3"),
    ],
    ids=["no-header", "non-numeric", "zero-width"],
)
def test_read_boxes_reports_cause_of_invalid_table(tmp_path, table_text, expected_message):
    (tmp_path / "boxes.csv").write_text(table_text)
    with pytest.raises(InputError, match=expected_message):
        read_boxes(tmp_path / "boxes.csv")
