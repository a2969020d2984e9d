import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from ctviewer.analysis.lungs import LATERALITY_BITS, LUNGS, OPACITY
from ctviewer.analysis.reformat import COLUMN, ROW, MultiplanarReformatter
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import Pipeline
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.segmentations.resampling import fill_polygons

from factories import create_constant_image, create_dataset, run_cli_json, save_series, write_dicom


def load_with_masks(*paths):
    """Return each series under `paths`, with its segment masks by name."""
    scan_result = scan_paths(paths).match_segmentations()
    return [
        (
            series,
            {
                segment.title: segment.compute_mask().to_full_mask(series.pixels.shape)
                for file in scan_result.segmentation_files.get(source, ())
                for segment in file.read_segments(series.header, [])
            },
        )
        for source, series in scan_result.read_all()
    ]


def test_clinical_rtstruct_matches_published_volumes(real_data_directory, capsys):
    (series,) = run_cli_json(capsys, "info", real_data_directory / "dicom" / "chest-tumour.zip")["series"]
    volumes = {segment["name"]: segment["volume_ml"] for segment in series["outlines"]}
    assert (volumes["Lung L"], volumes["Lung R"]) == pytest.approx((1828, 1898), rel=0.02)
    assert "GTV-1" in volumes


@given(st.lists(st.floats(-5, 25), min_size=4, max_size=4))
def test_fill_polygons_selects_pixels_with_centers_in_rectangle(edges):
    left, right = sorted(edges[:2])
    top, bottom = sorted(edges[2:])
    rows, columns = np.indices((20, 18))
    mask = fill_polygons([np.array([(left, top), (right, top), (right, bottom), (left, bottom)])], (20, 18))
    assert np.array_equal(mask, (columns >= left) & (columns < right) & (rows >= top) & (rows < bottom))


def write_structure_set(path, z_positions, **attributes):
    """Write an RT Structure Set with an 8 x 8 mm square and a 2 x 2 mm hole at each of `z_positions`."""
    contours = [
        create_dataset(
            ContourGeometricType="CLOSED_PLANAR",
            ContourData=[v for x, y in ((a, a), (b, a), (b, b), (a, b)) for v in (x, y, z)],
        )
        for z in z_positions
        for a, b in ((1.5, 9.5), (4.5, 6.5))
    ]
    defaults = {"Modality": "RTSTRUCT", "SOPClassUID": uid.RTStructureSetStorage, "PixelData": None, "Rows": None}
    defaults["StructureSetROISequence"] = [
        create_dataset(ROINumber=4, ROIName="Ring", ReferencedFrameOfReferenceUID="1.7")
    ]
    defaults["ROIContourSequence"] = [create_dataset(ReferencedROINumber=4, ContourSequence=contours)]
    return write_dicom(path, create_constant_image(0), **defaults | attributes)


@pytest.fixture
def rtstruct_directory(tmp_path):
    """A structure set with two series of its study, one of a prior study and one of a different patient."""
    prior_attributes = {"StudyInstanceUID": "1.9", "FrameOfReferenceUID": "1.8", "StudyDate": "20200101"}
    series_specs = [
        ("thick", 3, {}),
        ("thin", 1, {}),
        ("prior", 3, prior_attributes),
        ("other", 3, {"PatientName": "B"}),
    ]
    for name, step_mm, overrides in series_specs:
        attributes = {"FrameOfReferenceUID": "1.7", "SeriesInstanceUID": f"1.{step_mm}"} | overrides
        for z in range(0, 15, step_mm):
            write_dicom(tmp_path / name / str(z), create_constant_image(0, (12, 12)), z, **attributes)
    write_structure_set(tmp_path / "structures", [3, 6, 9])
    return tmp_path


def test_rtstruct_is_rasterized_by_position_on_matching_series_only(rtstruct_directory):
    slice_areas = {
        series.header.name: masks["Ring"].sum((1, 2)).tolist()
        for series, masks in load_with_masks(rtstruct_directory)
        if masks
    }
    assert slice_areas == {"thick": [0, 60, 60, 60, 0], "thin": [0, 0] + [60] * 9 + [0] * 4}


def test_rtstruct_does_not_fall_back_to_prior_study(rtstruct_directory):
    results = load_with_masks(rtstruct_directory / "prior", rtstruct_directory / "structures")
    assert [masks for _, masks in results] == [{}]


def test_exported_seg_round_trips(tmp_path, phantom, capsys):
    save_series(tmp_path / "scan", phantom, FrameOfReferenceUID="1.7")
    run_cli_json(capsys, "export", tmp_path / "scan", "--what", "seg", "--out", tmp_path)
    ((series, masks),) = load_with_masks(tmp_path)
    labels = Pipeline.from_model(find_model("ct-covid")).analyze_series(series).segmentations[LUNGS].labels
    expected = {
        "Right lung": labels & LATERALITY_BITS == 1,
        "Left lung": labels & LATERALITY_BITS == 2,
        "Opacity": labels >= OPACITY,
    }
    assert masks.keys() == expected.keys()
    assert all(np.array_equal(masks[name], expected[name]) for name in expected)


@pytest.mark.parametrize(("extension", "orientation"), [(".nii.gz", "RAI"), (".nrrd", "SLA")])
def test_label_map_is_resampled_for_any_axis_order(tmp_path, phantom, extension, orientation):
    labels = np.zeros(phantom.pixels.shape, np.uint8)
    labels[5:9, 20:50, 30:44] = 1
    labels[30:33, 100:120, 140:150] = 7
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing(phantom.spacing_mm[::-1])
    image.SetOrigin(phantom.header.geometry.positions_mm[0].tolist())
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), tmp_path / f"drawn{extension}")
    save_series(tmp_path / "scan", phantom)
    ((_, masks),) = load_with_masks(tmp_path)
    assert np.array_equal(masks["drawn 1"], labels == 1)
    assert np.array_equal(masks["drawn 7"], labels == 7)


def test_label_maps_on_common_grid_are_matched_by_file_name(tmp_path, phantom):
    for number in (1, 2, 11):
        sitk.WriteImage(sitk.GetImageFromArray(phantom.pixels), tmp_path / f"case{number}.nii.gz")
    for number in (1, 11, 12):
        sitk.WriteImage(sitk.GetImageFromArray(np.uint8(phantom.pixels > 300)), tmp_path / f"case{number}-mask.nii.gz")
    segment_names = {series.header.name: list(masks) for series, masks in load_with_masks(tmp_path)}
    assert segment_names == {
        "case1.nii.gz": ["case1-mask"],
        "case2.nii.gz": [],
        "case11.nii.gz": ["case11-mask"],
        "case12-mask.nii.gz": [],
    }


def test_cropped_mask_reformat_equals_full_mask_reformat(phantom):
    mask = np.zeros(phantom.pixels.shape, np.uint8)
    mask[10:14, 50:60, 70:90] = 1
    region = CroppedMask.from_mask(mask)
    volume = MultiplanarReformatter(phantom)
    for axis, position, width in ((ROW, 55, 20), (COLUMN, 71, 10), (ROW, 60, 0)):
        reformat = volume.reformat_labels(axis, position, region.mask.view(np.uint8), region.origin)
        assert np.array_equal(reformat, volume.reformat_labels(axis, position, mask))
        assert reformat.sum(1).max() == width


def test_cropped_mask_volume_is_voxel_count_times_voxel_volume(phantom):
    mask = np.zeros(phantom.pixels.shape, np.uint8)
    mask[10:14, 50:60, 70:90] = 1
    assert CroppedMask.from_mask(mask).compute_volume_ml(phantom.header) == pytest.approx(
        800 * np.prod(phantom.spacing_mm) / 1000
    )
