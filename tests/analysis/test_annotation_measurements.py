import pytest

from ctviewer import load
from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.measurements import format_measurement, measure_annotation
from ctviewer.analysis.reformat import SLICE, PlanarReformat

from factories import create_constant_image, write_dicom, write_radiograph


def format_annotation(series, tool, points):
    """Return the measurement text of an annotation with `tool` and `points` on the first slice of `series`."""
    plane = PlanarReformat(series.get_slice(0), series.header.pixel_mm, None)
    return format_measurement(measure_annotation(Annotation(tool, SLICE, 0, points), plane, series))


@pytest.fixture
def anisotropic_series(tmp_path):
    """A slice with pixels of 2 by 0.5 mm: 40 HU on the left, 60 HU on the right, and padding in the center."""
    pixels = create_constant_image(40, (40, 40))
    pixels[:, 20:] = 60
    pixels[18:22, 18:22] = -3000
    return load(write_dicom(tmp_path / "slice", pixels, PixelSpacing=[2, 0.5]))[0]


def test_ruler_uses_row_and_column_spacing(anisotropic_series):
    assert format_annotation(anisotropic_series, "ruler", ((0, 0), (6, 2))) == ["5.0 mm"]


def test_angle_uses_row_and_column_spacing(anisotropic_series):
    assert format_annotation(anisotropic_series, "angle", ((8, 0), (0, 0), (8, 2))) == ["45.0\u00b0"]


def test_ellipse_statistics_exclude_padding(anisotropic_series):
    expected = ["314 mm\u00b2", "Mean 50.0 HU", "SD 10.0 HU", "Min 40.0 HU", "Max 60.0 HU"]
    assert format_annotation(anisotropic_series, "ellipse", ((30, 10), (10, 30))) == expected


def test_ellipse_outside_the_image_has_only_an_area(anisotropic_series):
    assert format_annotation(anisotropic_series, "ellipse", ((-30, -30), (-10, -10))) == ["314 mm\u00b2"]


@pytest.mark.parametrize(("spacing_mm", "expected"), [(None, "10.0 px"), ([0.2, 0.2], "2.0 mm at detector")])
def test_ruler_unit_on_a_radiograph_depends_on_imager_pixel_spacing(tmp_path, spacing_mm, expected):
    series = load(write_radiograph(tmp_path / "radiograph", create_constant_image(0), ImagerPixelSpacing=spacing_mm))[0]
    assert format_annotation(series, "ruler", ((0, 0), (6, 8))) == [expected]
