"""The bundled nodule networks, through the pipeline."""

import csv
from copy import replace

import numpy as np
import pytest

from ctviewer import load
from ctviewer.imaging.coordinates import to_patient_coordinates, to_voxel_coordinates
from ctviewer.imaging.phantom import NODULE_CENTER_MM, create_chest_phantom
from ctviewer.imaging.series import DicomMetadata, Series
from ctviewer.inference.lesion_segmentation import segment_lesion
from ctviewer.inference.models.repository import get_default_detector, get_default_model
from ctviewer.inference.pipeline import Pipeline

from factories import crop_series


def analyze(series):
    series = replace(series, header=replace(series.header, synthetic=False, metadata=DicomMetadata()))
    return Pipeline({"ct": get_default_model("ct")}, additional_models=[get_default_detector()]).analyze_series(series)


@pytest.fixture(scope="module")
def series():
    """Slices of 4 mm around the phantom's 20 mm nodule."""
    return crop_series(create_chest_phantom(75, 192), 6, 54)


@pytest.fixture(scope="module")
def result(series):
    return analyze(series)


def test_nodule_task_locates_the_nodule(result):
    assert result.nodules[0].position_mm == pytest.approx(NODULE_CENTER_MM, abs=2)


def test_nodule_task_measures_the_nodule(result):
    measurements = result.nodules[0].lesion.measurements
    assert (measurements.nodule_type, measurements.volume_ml) == ("solid", pytest.approx(4.19, rel=0.15))


def test_nodule_task_leads_the_summary(result):
    assert "nodule" in result.summary.lower()
    assert result.findings["nodule-or-mass"].status == "present"


def test_nodule_saliency_peaks_in_the_nodule(series, result):
    saliency = result.nodules[0].saliency
    peak = np.add(np.unravel_index(saliency.values.argmax(), saliency.values.shape), saliency.origin)
    offset_mm = (peak - to_voxel_coordinates(series.header, np.array(NODULE_CENTER_MM))) * series.spacing_mm
    assert np.linalg.norm(offset_mm) < 8


def test_nodule_task_warns_of_thick_slices(result):
    assert "4 mm lower the sensitivity" in result.detections["nodules"].warnings[0]


def test_nodule_task_leads_with_a_mass_at_the_chest_wall():
    series = crop_series(create_chest_phantom(40, 128), -50, 90)
    center_mm = np.array([100, 10, 20])
    points_mm = to_patient_coordinates(series.header, np.moveaxis(np.indices(series.pixels.shape), 0, -1))
    is_mass = (np.linalg.norm(points_mm - center_mm, axis=-1) < 30) & (series.pixels < 0)
    mass = analyze(Series(series.header, np.where(is_mass, np.int16(35), series.pixels))).nodules[0]
    assert mass.position_mm == pytest.approx(center_mm, abs=10)
    assert mass.lesion.measurements.long_axis_mm == pytest.approx(60, rel=0.15)


def test_nodule_task_skips_a_series_without_hu(series):
    images = np.stack([series.get_windowed_slice(index) for index in range(4)])
    header = replace(series.header.drop_slices(list(range(4, len(series)))), hounsfield=False, inferred_image_type="ct")
    result = analyze(Series(header, images))
    assert result.is_analyzed
    assert "nodules" not in result.detections


def test_lesion_volumes_agree_with_lidc_radiologists(real_data_directory):
    rows = list(csv.DictReader((real_data_directory / "nodules" / "nodules.csv").read_text().splitlines()))
    assert len(rows) == 3
    for row in rows:
        (series,) = load(real_data_directory / "nodules" / row["file"])
        lesion = segment_lesion(series, np.array([float(row[f"{axis}_mm"]) for axis in "xyz"]))
        assert 0.85 * float(row["least_ml"]) < lesion.measurements.volume_ml < 1.15 * float(row["most_ml"])
