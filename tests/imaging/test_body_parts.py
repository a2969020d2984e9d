import pytest

from ctviewer.imaging.body_parts import is_non_chest_body_part


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("HEAD", True),
        ("CT pelvis", True),
        ("KNEE", True),
        ("CHESTABDOMEN", False),
        ("Neck and thorax", False),
        ("", False),
    ],
)
def test_is_non_chest_body_part_requires_another_part_and_no_chest(text, expected):
    assert is_non_chest_body_part(text) == expected
