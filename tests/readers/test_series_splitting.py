"""Slices of two scans are never in one series, however an anonymizer has changed their UIDs."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from ctviewer import load

from factories import create_constant_image, write_dicom

UID_GENERATORS = {"constant": lambda: "1.2.3", "blank": lambda: "", "unique": uid.generate_uid}
UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


def write_scan(directory, first_value, z_positions, uid_mode, first_number, names=None, x=0, **attributes):
    """Write constant slices whose values count up from `first_value`, and instance numbers from `first_number`."""
    for index, z in enumerate(z_positions):
        slice_attributes = {keyword: UID_GENERATORS[uid_mode]() for keyword in UID_KEYWORDS}
        slice_attributes |= {
            "InstanceNumber": None if first_number is None else first_number + index,
            "ImagePositionPatient": [x, 0, float(z)],
        }
        name = str(names[index]) if names else f"{first_value}-{index}"
        write_dicom(directory / name, create_constant_image(first_value + index), **slice_attributes | attributes)


def load_sorted_values(directory):
    return sorted(sorted(series.pixels[:, 0, 0].tolist()) for series in load(directory))


@settings(max_examples=150)
@given(
    uid_mode=st.sampled_from(list(UID_GENERATORS)),
    first_numbers=st.sampled_from([(1, 1), (1, 50), (None, None)]),
    is_same_directory=st.booleans(),
    counts=st.tuples(st.integers(6, 9), st.integers(6, 9)),
    shift_mm=st.sampled_from([0, 0.4, 1, 3.2, 5]),
    is_reversed=st.booleans(),
    names=st.permutations(range(18)),
    overrides=st.sampled_from(
        [{}, {}, {}, {"x": 7}, {"ConvolutionKernel": "B70"}, {"SeriesNumber": 3}, {"PatientName": "B"}]
    ),
)
def test_load_separates_two_anonymized_scans(
    uid_mode, first_numbers, is_same_directory, counts, shift_mm, is_reversed, names, overrides
):
    second_positions = shift_mm + 2.5 * np.arange(counts[1])
    if is_reversed:
        second_positions = second_positions[::-1]
    with tempfile.TemporaryDirectory() as directory:
        second_directory = Path(directory, "a" if is_same_directory else "b")
        write_scan(Path(directory, "a"), 100, 2.5 * np.arange(counts[0]), uid_mode, first_numbers[0], names[:9])
        write_scan(second_directory, 900, second_positions, uid_mode, first_numbers[1], names[9:], **overrides)
        assert load_sorted_values(directory) == [list(range(100, 100 + counts[0])), list(range(900, 900 + counts[1]))]


@pytest.mark.parametrize(("uid_mode", "expects_warning"), [("constant", False), ("blank", True), ("unique", True)])
def test_load_groups_single_scan_with_warning_if_uids_are_unusable(tmp_path, uid_mode, expects_warning):
    write_scan(tmp_path, 0, [0, 2, 4, 6, 10, 12], uid_mode, 1)
    (series,) = load(tmp_path)
    assert len(series) == 6
    assert ("were grouped by" in " ".join(series.warnings)) == expects_warning


def test_load_does_not_split_series_with_varying_directory_and_series_time(tmp_path):
    for index in range(12):
        path = tmp_path / str(index * 7 % 3) / str(index)
        write_dicom(
            path, create_constant_image(index), 2 * index, InstanceNumber=index, SeriesTime=f"10000{index // 4}"
        )
    assert load_sorted_values(tmp_path) == [list(range(12))]


def test_load_does_not_group_unrelated_single_slices(tmp_path):
    write_scan(tmp_path, 0, [-310, -77.5, -12, 41, 388], "unique", None)
    assert load_sorted_values(tmp_path) == [[0], [1], [2], [3], [4]]
