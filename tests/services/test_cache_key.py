import shutil
from dataclasses import replace

import pytest

from ctviewer.imaging.series import Series, SliceOverlays
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.repository import find_model, get_default_model
from ctviewer.inference.pipeline import Pipeline
from ctviewer.services import cache_key
from ctviewer.services.cache_key import compute_cache_key


@pytest.fixture
def pipeline():
    return Pipeline.from_model(get_default_model("ct"))


def replace_header(series, **changes):
    return Series(replace(series.header, **changes), series.pixels)


def test_cache_key_ignores_paths(pipeline, phantom):
    moved_series = replace_header(phantom, source="/moved", files=("/moved/1.dcm",) * len(phantom))
    assert compute_cache_key(pipeline, moved_series) == compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_one_pixel(pipeline, phantom):
    pixels = phantom.pixels.copy()
    pixels[7, 90, 90] += 1
    assert compute_cache_key(pipeline, Series(phantom.header, pixels)) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_values_of_same_stored_image(pipeline, phantom):
    pixels = phantom.pixels.copy()
    pixels[0, :20] = 0
    shuttered_series = Series(phantom.header, pixels, overlays={0: SliceOverlays(phantom.fingerprint.slices[0])})
    assert shuttered_series.fingerprint == phantom.fingerprint
    assert compute_cache_key(pipeline, shuttered_series) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_geometry(pipeline, phantom):
    positions_mm = phantom.header.geometry.positions_mm.copy()
    positions_mm[20, 2] += 0.5
    shifted_series = replace_header(phantom, geometry=replace(phantom.header.geometry, positions_mm=positions_mm))
    assert compute_cache_key(pipeline, shifted_series) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_metadata(pipeline, phantom):
    series = replace_header(phantom, metadata=replace(phantom.header.metadata, patient_age="005Y"))
    assert compute_cache_key(pipeline, series) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_image_type(pipeline, phantom):
    radiograph_pipeline = Pipeline.from_model(get_default_model("ct"), "xray")
    assert compute_cache_key(radiograph_pipeline, phantom) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_model(pipeline, phantom):
    assert compute_cache_key(Pipeline.from_model(find_model("xray")), phantom) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_model_name(pipeline, phantom, tmp_path):
    renamed_model = open_model(shutil.copytree(get_default_model("ct").directory, tmp_path / "renamed"))
    assert compute_cache_key(Pipeline.from_model(renamed_model), phantom) != compute_cache_key(pipeline, phantom)


def test_cache_key_changes_with_revision(pipeline, phantom, monkeypatch):
    previous_key = compute_cache_key(pipeline, phantom)
    monkeypatch.setattr(cache_key, "_PIPELINE_REVISION", cache_key._PIPELINE_REVISION + 1)
    assert compute_cache_key(pipeline, phantom) != previous_key
