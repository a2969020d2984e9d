import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer import load
from ctviewer.readers.dicom.series_grouping import split_positions
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.files import get_natural_sort_key
from ctviewer.readers.studies import group_studies

from factories import create_constant_image, create_dataset, write_ct_series, write_dicom, write_radiograph


def get_slice_values(series):
    return series.pixels[:, 0, 0].tolist()


def test_slices_are_sorted_by_position(tmp_path):
    (series,) = load(write_ct_series(tmp_path, [30, 0, 20, 10]))
    assert get_slice_values(series) == [0, 10, 20, 30]
    assert series.header.instance_numbers == (2, 4, 3, 1)


def test_slice_spacing_is_derived_from_positions(tmp_path):
    (series,) = load(write_ct_series(tmp_path, [4, 2, 0], SpacingBetweenSlices=-7, SliceThickness=5))
    assert (get_slice_values(series), series.spacing_mm, series.warnings) == ([0, 2, 4], (2, 1, 1), ())


def test_rounded_positions_cause_no_spacing_warning(tmp_path):
    (series,) = load(write_ct_series(tmp_path, np.round(np.arange(17) * 0.625, 1).tolist()))
    assert series.warnings == ()
    assert series.spacing_mm[0] == pytest.approx(0.625)


def test_missing_slices_are_counted(tmp_path):
    (series,) = load(write_ct_series(tmp_path, [0, 2, 4, 10, 12, 14]))
    assert series.warnings == ("2 slices are missing: a gap of 6 mm.",)
    assert series.spacing_mm[0] == 2


def test_localizer_and_different_size_form_separate_series(tmp_path):
    write_ct_series(tmp_path, [0, 1, 2])
    write_dicom(
        tmp_path / "scout",
        create_constant_image(9),
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
        ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
    )
    write_dicom(tmp_path / "other", create_constant_image(8, (2, 2)), 3)
    assert [get_slice_values(series) for series in load(tmp_path)] == [[0, 1, 2], [9], [8]]


def test_exact_duplicate_is_dropped_with_warning(tmp_path):
    shutil.copy(write_ct_series(tmp_path, [0, 1, 2]) / "1.dcm", tmp_path / "copy")
    (series,) = load(tmp_path)
    assert (get_slice_values(series), series.warnings) == ([0, 1, 2], ("1 duplicate image was left out.",))


def test_slices_with_equal_instance_uid_are_retained(tmp_path):
    assert get_slice_values(load(write_ct_series(tmp_path, [0, 1, 2], SOPInstanceUID="1.9", InstanceNumber=1))[0]) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("second_positions", "acquisition", "is_interleaved"),
    [
        (range(8), 2, False),
        (range(8), 1, False),
        (range(8), 1, True),
        (range(7, -1, -1), 1, False),
        (range(-4, 6), 1, False),
        (np.arange(8) + 0.3, 2, False),
    ],
)
def test_second_phase_forms_separate_series(tmp_path, second_positions, acquisition, is_interleaved):
    for phase, z_positions in enumerate((range(8), second_positions)):
        for index, z in enumerate(z_positions):
            number = 2 * index + phase if is_interleaved else 100 * phase + index
            write_dicom(
                tmp_path / f"{phase}-{index}",
                create_constant_image(phase),
                float(z),
                InstanceNumber=number,
                AcquisitionNumber=acquisition if phase else 1,
            )
    assert sorted(map(get_slice_values, load(tmp_path))) == [[0] * 8, [1] * len(second_positions)]


def test_varying_acquisition_number_and_tube_current_do_not_split_series(tmp_path):
    for z in range(9):
        write_dicom(tmp_path / str(z), create_constant_image(z), z, AcquisitionNumber=z // 2, XRayTubeCurrent=100 + z)
    assert [get_slice_values(series) for series in load(tmp_path)] == [list(range(9))]


def test_functional_groups_prefer_per_frame_then_common_then_top_level(tmp_path):
    def create_rescale_sequence(intercept):
        return [create_dataset(RescaleSlope=1, RescaleIntercept=intercept, RescaleType="HU")]

    per_frame_groups = [
        create_dataset(PlanePositionSequence=[create_dataset(ImagePositionPatient=[0, 0, z])]) for z in (6, 0, 3)
    ]
    per_frame_groups[0].PixelValueTransformationSequence = create_rescale_sequence(-500)
    shared_groups = create_dataset(
        PixelValueTransformationSequence=create_rescale_sequence(-1000),
        PixelMeasuresSequence=[create_dataset(PixelSpacing=[0.5, 0.25])],
    )
    path = write_dicom(
        tmp_path / "m",
        np.stack([create_constant_image(6), create_constant_image(0), create_constant_image(3)]),
        NumberOfFrames=3,
        PerFrameFunctionalGroupsSequence=per_frame_groups,
        SharedFunctionalGroupsSequence=[shared_groups],
    )
    (series,) = load(path)
    assert (get_slice_values(series), series.spacing_mm) == ([-1000, -997, -494], (3, 0.5, 0.25))


def test_each_radiograph_forms_separate_series(tmp_path):
    for number in range(3):
        write_radiograph(tmp_path / str(number), create_constant_image(number))
    assert [len(series) for series in load(tmp_path)] == [1, 1, 1]


def test_patients_with_equal_uids_form_separate_series(tmp_path):
    write_ct_series(tmp_path / "a", [0, 1], PatientID="A")
    write_ct_series(tmp_path / "b", [2, 3], PatientID="B")
    assert sorted(map(get_slice_values, load(tmp_path))) == [[0, 1], [2, 3]]


def test_missing_positions_cause_warning(tmp_path):
    (series,) = load(write_ct_series(tmp_path, [5, 3], ImagePositionPatient=None))
    assert get_slice_values(series) == [5, 3]
    assert "no slice positions" in series.warnings[0]
    assert series.spacing_mm == (None, 1, 1)


def test_study_representative_is_original_axial_series(tmp_path):
    write_ct_series(tmp_path / "mip", range(9), SeriesInstanceUID="1.5", SeriesDescription="Axial MIP")
    write_ct_series(tmp_path / "derived", range(7), SeriesInstanceUID="1.6", ImageType=["DERIVED", "SECONDARY"])
    write_ct_series(tmp_path / "original", range(3), SeriesInstanceUID="1.7")
    (study,) = group_studies(scan_paths([tmp_path]).sources)
    assert study.primary_source.header.source.endswith("original")


@given(st.lists(st.tuples(st.integers(-15, 15), st.integers(0, 3)), min_size=1, max_size=60))
def test_split_positions_partitions_into_increasing_stacks(slices):
    offsets = np.array([z * 1.25 for z, _ in slices])
    partitions = split_positions(offsets, [(phase,) for _, phase in slices])
    assert sorted(index for partition in partitions for index in partition) == list(range(len(slices)))
    assert all((np.diff(offsets[partition]) > 0).all() for partition in partitions)


@given(st.permutations(range(20)), st.lists(st.integers(0, 5), min_size=20, max_size=20))
def test_split_positions_does_not_split_regular_stack(order, phases):
    (partition,) = split_positions(np.array(order) * 2.0, [(phase,) for phase in phases])
    assert [order[index] for index in partition] == list(range(20))


@given(st.lists(st.integers(0, 10**6), unique=True), st.lists(st.text()))
def test_natural_key_sorts_numerically(numbers, unrelated_names):
    names = sorted([f"Slice{n}.png" for n in numbers] + unrelated_names, key=get_natural_sort_key)
    assert [name for name in names if name not in unrelated_names] == [f"Slice{n}.png" for n in sorted(numbers)]
