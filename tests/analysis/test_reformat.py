import numpy as np
import pytest

from ctviewer import load
from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.oblique import compute_oblique_reformat
from ctviewer.analysis.reformat import COLUMN, ROW, SLICE, MultiplanarReformatter, Slab
from ctviewer.imaging.coordinates import to_voxel_coordinates
from ctviewer.imaging.phantom import NODULE_CENTER_MM
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap

from factories import create_constant_image, write_ct_series, write_dicom


@pytest.fixture
def tilted_reformatter(tmp_path):
    """A series with gantry tilt that contains a rod of 900 HU along the patient's z axis."""
    for index in range(5):
        pixels = create_constant_image(0, (16, 8))
        pixels[10 - 2 * index, 3] = 900
        write_dicom(tmp_path / str(index), pixels, ImagePositionPatient=[0, 2 * index, 4 * index])
    return MultiplanarReformatter(load(tmp_path)[0])


def test_reformat_interpolates_unevenly_spaced_slices(tmp_path):
    plane = MultiplanarReformatter(
        load(write_ct_series(tmp_path, [0, 2, 4, 6, 8, 12, 16, 20, 24]))[0]
    ).compute_reformat(ROW, 1, Slab())
    assert plane.pixel_mm == (1, 1)
    assert plane.values[:, 0].tolist() == list(range(25))


def test_reformat_fills_a_gap_with_padding(tmp_path):
    series = load(write_ct_series(tmp_path, [0, 2, 4, 12, 14, 16]))[0]
    column = MultiplanarReformatter(series).compute_reformat(COLUMN, 1, Slab()).values[:, 0]
    assert np.flatnonzero(series.is_padding(column)).tolist() == [6, 7, 8, 9, 10]


def test_reformat_corrects_gantry_tilt(tilted_reformatter):
    assert (tilted_reformatter.compute_reformat(ROW, 10, Slab()).values[:, 3] == 900).all()


def test_slab_corrects_gantry_tilt(tilted_reformatter):
    assert np.argwhere(tilted_reformatter.compute_reformat(SLICE, 2, Slab("MIP", 50)).values == 900).tolist() == [
        [6, 3]
    ]


def test_overlay_corrects_gantry_tilt(tilted_reformatter):
    pixels = tilted_reformatter.series.pixels
    overlay = tilted_reformatter.reformat_overlay(
        COLUMN, 3, lambda index: SpatialMap(pixels[index], BoundingBox(0, 0, 16, 8))
    )
    assert set((overlay.values.argmax(1) * overlay.box.width // 128).tolist()) == {10}


@pytest.mark.parametrize(("mode", "expected"), [("MIP", 8), ("MinIP", 0), ("Mean", 4)])
def test_slab_projects_through_its_thickness(tmp_path, mode, expected):
    reformatter = MultiplanarReformatter(load(write_ct_series(tmp_path, range(-6, 14, 2)))[0])
    assert (reformatter.compute_reformat(SLICE, 5, Slab(mode, 8)).values == expected).all()


def test_oblique_reformat_intersects_the_nodule_under_the_ruler(phantom):
    slice_index, row, column = to_voxel_coordinates(phantom.header, np.array(NODULE_CENTER_MM))
    ruler = Annotation("ruler", SLICE, round(slice_index), ((column - 4.5, row - 4.5), (column + 5.5, row + 5.5)))
    centered_values = compute_oblique_reformat(MultiplanarReformatter(phantom), ruler, 0).values
    shifted_values = compute_oblique_reformat(MultiplanarReformatter(phantom), ruler, 14).values
    nodule_rows, _ = np.nonzero((centered_values > 0) & (shifted_values < -700))
    assert np.ptp(nodule_rows) > 10
    assert len(nodule_rows) > 150
