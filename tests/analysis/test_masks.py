from dataclasses import replace

import cv2
import numpy as np
import pytest

from ctviewer import load
from ctviewer.analysis.body import segment_body
from ctviewer.analysis.densities import DensityHistogram
from ctviewer.analysis.lung_fields import LEFT, RIGHT, segment_lung_fields
from ctviewer.analysis.lungs import LATERALITY_BITS, LUNGS, OPACITY, assemble_lungs, assign_laterality
from ctviewer.imaging.phantom import FIELD_OF_VIEW_MM
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import Pipeline
from ctviewer.readers.discovery import scan_paths


def compute_dice(mask, reference):
    return 2 * (mask & reference).sum() / (mask.sum() + reference.sum())


def get_lateralities(result):
    return result.segmentations[LUNGS].labels & LATERALITY_BITS


def create_coordinate_grid(series):
    """Return the z, y and x of the voxels of the phantom `series` in millimeters, as broadcastable arrays."""
    x_mm = (np.arange(series.pixels.shape[1]) + 0.5) * series.header.pixel_mm[0] - FIELD_OF_VIEW_MM / 2
    return series.header.geometry.positions_mm[:, 2, None, None], x_mm[:, None], x_mm


def analyze_series(series):
    return Pipeline.from_model(find_model("ct-covid")).analyze_series(series)


@pytest.fixture(scope="module")
def module_cache():
    """Shares results between tests whose set-up must run inside the function-scoped user data directory."""
    return {}


@pytest.fixture(scope="module")
def ellipsoid_series(phantom):
    """Ellipsoidal lungs of known volume and density, with a trachea and a stomach."""
    z, y, x = create_coordinate_grid(phantom)
    pixels = np.full(phantom.pixels.shape, -1000, np.int16)
    pixels[:, (x / 165) ** 2 + (y / 120) ** 2 < 1] = 40
    pixels[((x + 75) / 55) ** 2 + (y / 80) ** 2 + (z / 120) ** 2 < 1] = -850
    left_lung = ((x - 75) / 45) ** 2 + (y / 70) ** 2 + ((z - 30) / 90) ** 2 < 1
    pixels[left_lung] = -860
    pixels[left_lung & (z > 30)] = -600
    pixels[(x**2 + y**2 < 81) & (z > 20)] = -1000  # The trachea.
    pixels[(x - 70) ** 2 + y**2 + (z + 110) ** 2 < 35**2] = -1000  # The stomach.
    return Series(phantom.header, pixels)


@pytest.fixture
def ellipsoid_result(module_cache, ellipsoid_series):
    if "ellipsoid" not in module_cache:
        module_cache["ellipsoid"] = analyze_series(ellipsoid_series)
    return module_cache["ellipsoid"]


@pytest.fixture(scope="module")
def assembled_lungs(phantom):
    """A right lung on slices 10 to 32, a disconnected component on 33 to 35, and an intermittent opacity."""
    labels = np.zeros((40, 192, 192), np.uint8)
    labels[10:30, 40:140, 20:80] = RIGHT
    labels[30:33, 130:140, 20:80] = RIGHT
    labels[33:36, 40:60, 120:140] = LEFT
    labels[[14, 15, 17, 18, 25], 50:60, 30:40] |= OPACITY
    geometry = replace(phantom.header.geometry, positions_mm=phantom.header.geometry.positions_mm / (1, 1, 3))
    series = Series(replace(phantom.header, geometry=geometry), phantom.pixels)
    return assemble_lungs(
        series, [SpatialMap(plane, BoundingBox.from_shape(plane.shape)) for plane in labels], range(10, 30)
    )


@pytest.fixture(scope="module")
def tumor_case(real_data_directory):
    """A clinical CT series, and the masks of its RT Structure Set by name."""
    scan_result = scan_paths([real_data_directory / "dicom" / "chest-tumour.zip"]).match_segmentations()
    reader, series = next(scan_result.read_all())
    segments = scan_result.segmentation_files[reader][0].read_segments(series.header, [])
    shape = scan_result.sources[0].header.shape
    return series, {segment.title: segment.compute_mask().to_full_mask(shape) for segment in segments}


def test_body_mask_excludes_table_and_text_but_includes_lungs(phantom):
    image = cv2.putText(phantom.get_windowed_slice(22), "ABC 123", (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255)
    _, y, x = create_coordinate_grid(phantom)
    assert compute_dice(segment_body(image).mask > 0, (x / 165) ** 2 + (y / 120) ** 2 < 1) > 0.99


def test_body_mask_includes_lungs_truncated_by_the_border(phantom):
    assert segment_body(phantom.get_windowed_slice(22)[58:135, 35:158]).mask.mean() > 0.99


def test_body_mask_of_a_constant_image_is_empty():
    assert not segment_body(np.full((64, 64), 90, np.uint8)).mask.any()


def test_body_mask_matches_the_clinical_reference(tumor_case):
    series, references = tumor_case
    slice_indices = np.flatnonzero(references["Patient"].any((1, 2)))
    mask = np.stack([segment_body(series.get_windowed_slice(index)).mask > 0 for index in slice_indices])
    assert compute_dice(mask, references["Patient"][slice_indices]) >= 0.98


@pytest.mark.parametrize(("slice_index", "expected"), [(0, False), (22, True), (39, False)])
def test_lung_fields_are_aerated_only_within_the_chest(phantom, slice_index, expected):
    assert segment_lung_fields(segment_body(phantom.get_windowed_slice(slice_index))).is_aerated == expected


def test_lung_volumes_match_known_ellipsoids(ellipsoid_result):
    right, left = ellipsoid_result.lung_measurements.densities.values()
    assert right.volume_ml == pytest.approx(4 / 3 * np.pi * 5.5 * 8 * 12, rel=0.02)
    assert left.volume_ml == pytest.approx(4 / 3 * np.pi * 4.5 * 7 * 9, rel=0.02)


def test_lung_densities_match_known_values(ellipsoid_result):
    right: DensityHistogram = ellipsoid_result.lung_measurements.densities["right"]
    left: DensityHistogram = ellipsoid_result.lung_measurements.densities["left"]
    assert (right.mean_hu, left.mean_hu) == pytest.approx((-850, -730), abs=12)
    assert list(left.range_fractions.values()) == pytest.approx([0, 0.5, 0.5, 0], abs=0.02)


def test_lung_segmentation_excludes_air_outside_the_lungs(ellipsoid_result, ellipsoid_series):
    assert ellipsoid_result.segmentations[LUNGS].labels[ellipsoid_series.pixels == -1000].mean() < 0.001


def test_lung_segmentation_includes_subpleural_consolidation(phantom):
    z, y, x = create_coordinate_grid(phantom)
    lesion_mask = ((x + 125) ** 2 + y**2 + z**2 < 20**2) & (phantom.pixels < -400)
    series = Series(phantom.header, np.where(lesion_mask, -40, phantom.pixels).astype(np.int16))
    assert get_lateralities(analyze_series(series))[lesion_mask].mean() > 0.7


def test_laterality_separates_lungs_at_their_junction():
    mask = np.zeros((100, 200), np.uint8)
    mask[10:90, 10:110] = 1
    mask[10:90, 120:190] = 1
    mask[12:20, 110:120] = 1  # The anterior junction.
    mask[95:, 150:160] = 1  # A fragment of the left lung.
    labels = assign_laterality(mask, 100)
    assert np.array_equal(labels > 0, mask > 0)
    assert (labels[10:90, 10:110] == RIGHT).all()
    assert (labels[:, 120:] == LEFT * mask[:, 120:]).all()


def test_lung_assembly_removes_disconnected_components(assembled_lungs):
    assert np.flatnonzero(assembled_lungs.areas[..., 0].sum(1)).tolist() == list(range(10, 33))


def test_lung_assembly_smooths_opacity_between_slices(assembled_lungs):
    assert np.flatnonzero(assembled_lungs.areas[..., 1].sum(1)).tolist() == [14, 15, 16, 17, 18]


def test_lung_segmentation_matches_the_clinical_reference(tumor_case):
    series, references = tumor_case
    is_scored = ~references["GTV-1"]
    labels = get_lateralities(analyze_series(series)) * is_scored
    assert compute_dice(labels > 0, (references["Lung L"] | references["Lung R"]) & is_scored) >= 0.93
    assert compute_dice(labels == RIGHT, references["Lung R"] & is_scored) > 0.92
    assert compute_dice(labels == LEFT, references["Lung L"] & is_scored) > 0.92


def test_lung_segmentation_matches_the_reference_at_low_resolution(real_data_directory):
    series, reference = load(real_data_directory / "dicom" / "nrrd-chest")
    assert compute_dice(get_lateralities(analyze_series(series)) > 0, reference.pixels > 0) >= 0.97


def test_lung_segmentation_is_absent_for_a_head(real_data_directory):
    series = load(real_data_directory / "dicom" / "head-tilted-uneven.zip")[0]
    header = replace(series.header, metadata=replace(series.header.metadata, body_part=""))
    assert not analyze_series(Series(header, series.pixels)).segmentations


def test_lung_segmentation_excludes_the_stomach(real_data_directory):
    assert not get_lateralities(analyze_series(load(real_data_directory / "dicom" / "chest-covid")[0]))[:12].any()
