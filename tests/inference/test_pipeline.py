import pickle
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from pydicom import uid

from ctviewer import load
from ctviewer.analysis.coverage import estimate_coverage
from ctviewer.analysis.lungs import LUNGS
from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.imaging.series import Series
from ctviewer.inference.backends.onnx_runtime import OnnxBackend
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.models.tensors import TRAINING_SIGNATURES_TENSOR, update_tensors
from ctviewer.inference.pipeline import AnalysisObserver, Pipeline
from ctviewer.inference.predictor import NetworkRequest, PredictorCache
from ctviewer.inference.radiograph_anatomy import segment_radiograph
from ctviewer.networks.registry import IMAGE_INPUT
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.leakage import EMPTY_SIGNATURES

from factories import crop_series, run_cli_json, save_series, write_radiograph


@pytest.fixture
def study_directory(tmp_path, phantom):
    """A study with a chest series in sick/b, and a longer abdominal series that includes the lung bases in sick/a."""
    bases = crop_series(phantom, -150, -80)
    slice_offsets = np.arange(59, dtype="i2")[:, None, None] % 3
    pixels = np.concatenate([np.repeat(bases.pixels[:1], 50, 0), bases.pixels]) + slice_offsets
    positions_mm = bases.header.geometry.positions_mm[-1] + np.outer(np.arange(-58, 1), [0, 0, 7.5])
    abdomen = Series(replace(bases.header, geometry=Geometry(bases.header.directions, positions_mm)), pixels)
    save_series(tmp_path / "sick" / "a", abdomen, SeriesInstanceUID="1.2.3.1", SeriesNumber=1)
    save_series(tmp_path / "sick" / "b", phantom, SeriesInstanceUID="1.2.3.2", SeriesNumber=2)
    return tmp_path


def test_predict_selects_chest_series_for_study(study_directory, capsys):
    assert len(run_cli_json(capsys, "predict", study_directory)["results"]) == 2
    results = run_cli_json(capsys, "predict", study_directory, "--studies")["results"]
    assert [result["source"] for result in results] == [str(study_directory / "sick" / "b")]


def test_training_selects_chest_series_for_study(study_directory):
    cases = DatasetConfig((str(study_directory),)).load_dataset().cases
    assert [case.source.header.source for case in cases] == [str(study_directory / "sick" / "b")]


def test_viewer_selects_chest_series_for_study(study_directory, create_session):
    assert create_session().open_paths(study_directory).series.source == str(study_directory / "sick" / "b")


def test_worklist_selects_chest_series_for_study(study_directory, create_session):
    chest_path = str(study_directory / "sick" / "b")
    app = create_session()
    app.add_to_worklist(chest_path)
    assert [row.summary.source for row in app.add_to_worklist(study_directory / "sick" / "a")] == [chest_path]


@pytest.fixture
def short_series(phantom):
    return crop_series(phantom, -12, 12)


@pytest.fixture
def forward_passes(monkeypatch):
    """The output names of each call of an ONNX backend."""
    calls = []
    run = OnnxBackend.run

    def record_call(backend, inputs, output_names):
        calls.append(set(output_names))
        return run(backend, inputs, output_names)

    monkeypatch.setattr(OnnxBackend, "run", record_call)
    return calls


def test_tasks_of_one_model_share_forward_pass(short_series, forward_passes):
    Pipeline.from_model(find_model("ct-covid")).analyze_series(short_series, ["gradcam++"])
    assert forward_passes == [{"logits", "outlines", "gradcam++"}]


def test_requirement_of_two_models_is_computed_once(tmp_path, forward_passes):
    (series,) = load(write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph()))
    second_model = open_model(shutil.copytree(BUNDLED_MODELS_DIRECTORY / "xray", tmp_path / "second"))
    pipeline = Pipeline({"xray": find_model("xray")}, additional_models=[second_model])
    result = pipeline.analyze_series(series)
    assert forward_passes == [{"outlines", "defects"}, {"logits", "cells"}, {"logits", "cells"}]
    assert [classification.model_name for classification in result.classifications] == ["xray", "second"]


@pytest.mark.parametrize(
    ("optional_tasks", "expected_names"), [(True, ["afexnet-ct-covid", "ct-covid"]), (False, ["afexnet-ct-covid"])]
)
def test_get_models_includes_optional_providers_on_request(phantom, optional_tasks, expected_names):
    pipeline = Pipeline.from_model(find_model("afexnet-ct-covid"), optional_tasks=optional_tasks)
    assert [model.name for model in pipeline.get_models(phantom.header)] == expected_names


def test_pipeline_runs_networks_through_picklable_requests(short_series):
    predictors = PredictorCache()

    def run_pickled(request):
        return pickle.loads(pickle.dumps(predictors.run(pickle.loads(pickle.dumps(request)))))

    model = find_model("ct-covid")
    expected = Pipeline.from_model(model, run=predictors.run).analyze_series(short_series)
    result = Pipeline.from_model(model, run=run_pickled).analyze_series(short_series)
    assert result.probabilities
    assert result.classifications == expected.classifications
    assert np.array_equal(result.segmentations[LUNGS].labels, expected.segmentations[LUNGS].labels)


def test_network_request_returns_named_outputs():
    model = find_model("ct-covid")
    size_px = model.card.preprocessing.image_size
    request = NetworkRequest(model, {IMAGE_INPUT: np.zeros((2, 1, size_px, size_px), np.uint8)}, ["logits"])
    assert {name: values.shape for name, values in PredictorCache().run(request).items()} == {"logits": (2, 2)}


def test_observer_selects_slice_order(short_series):
    batches = []
    observer = AnalysisObserver(lambda pending: pending[-1:], lambda indices, results: batches.append(indices))
    Pipeline.from_model(find_model("ct-covid")).analyze_series(short_series, observer=observer)
    assert batches == [[3], [2], [1], [0]]


@pytest.mark.parametrize(
    ("low_mm", "high_mm", "expected_missing"),
    [(-200, 200, ()), (100, 200, ("the bases",)), (-200, -60, ("the apices",)), (-40, 40, ("the apices", "the bases"))],
)
def test_coverage_detects_missing_lung_regions(phantom, low_mm, high_mm, expected_missing):
    series = crop_series(phantom, low_mm, high_mm)
    assert estimate_coverage(series.header, series.get_windowed_slice).missing == expected_missing


def test_coverage_detects_gap_between_slices(phantom):
    series = Series(phantom.header.drop_slices(list(range(15, 24))), np.delete(phantom.pixels, range(15, 24), 0))
    assert estimate_coverage(series.header, series.get_windowed_slice).missing == ("75 mm between its slices",)


@pytest.fixture(params=[("bases", 55, 0), ("apices", 400, 170)])
def partial_scan(request, real_data_directory, tmp_path):
    """The directory of part of a normal chest CT, and the phrase that names the missing region."""
    missing_region, max_depth_mm, min_depth_mm = request.param
    (series,) = load(real_data_directory / "dicom/nrrd-chest/ct-64.nrrd")
    top_mm = series.header.geometry.positions_mm[:, 2].max()
    directory = save_series(tmp_path / "scan", crop_series(series, top_mm - max_depth_mm, top_mm - min_depth_mm))
    return directory, f"without the {missing_region}"


def test_whole_normal_scan_has_negative_label(real_data_directory):
    (series,) = load(real_data_directory / "dicom/nrrd-chest/ct-64.nrrd")
    assert Pipeline.from_model(find_model("ct-covid")).analyze_series(series).predicted_label == "non-covid"


def test_partial_scan_has_no_negative_label(partial_scan, capsys):
    directory, expected_phrase = partial_scan
    (result,) = run_cli_json(capsys, "predict", directory)["results"]
    assert result["verdict"] is None
    assert expected_phrase in " ".join([result["reason"], *result["warnings"]])


def test_partial_scan_has_no_lung_measurements(partial_scan, tmp_path, capsys):
    directory, expected_phrase = partial_scan
    (written,) = run_cli_json(capsys, "export", directory, "--what", "lungs", "--out", tmp_path)["written"]
    assert "lungs" not in written
    assert expected_phrase in written["reason"]


def get_rejection_reasons(data, transform):
    images = (cv2.imread(str(path), 0) for path in sorted(data.glob("xray-other/*/*.jpg"))[::3])
    return [segment_radiograph(np.ascontiguousarray(transform(image))).rejection_reason for image in images]


def test_quality_checks_accept_whole_radiographs(real_data_directory):
    assert np.mean([not reason for reason in get_rejection_reasons(real_data_directory, lambda image: image)]) >= 0.98


@pytest.mark.parametrize(
    ("expected_phrase", "transform"),
    [
        ("bases are cut off", lambda image: image[: len(image) * 55 // 100]),
        ("upper lungs are cut off", lambda image: image[len(image) * 60 // 100 :]),
        ("a negative", np.invert),
    ],
)
def test_quality_checks_reject_defective_radiographs(real_data_directory, expected_phrase, transform):
    reasons = get_rejection_reasons(real_data_directory, transform)
    assert np.mean([not reason for reason in reasons]) < 0.05
    assert np.mean([expected_phrase in reason for reason in reasons]) > 0.7


def test_predict_accepts_body_part_that_includes_chest(tmp_path, capsys):
    path = write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), BodyPartExamined="CHESTABDOMEN")
    assert run_cli_json(capsys, "predict", path)["results"][0]["probabilities"]


@pytest.mark.parametrize(
    ("attributes", "expected_phrase"),
    [
        ({"BodyPartExamined": "ABDOMEN"}, "not a chest radiograph"),
        ({"BodyPartExamined": "TSPINE"}, "not a chest radiograph"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "raw values"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "raw values"),
    ],
)
def test_predict_rejects_radiograph_by_header(tmp_path, capsys, attributes, expected_phrase):
    (result,) = run_cli_json(
        capsys, "predict", write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), **attributes)
    )["results"]
    assert expected_phrase in result["reason"]
    assert not result["probabilities"]


@pytest.mark.parametrize("model_name", ["afexnet-ct-covid", "ct-covid"])
def test_evaluate_coverage_matches_predict(real_data_directory, tmp_path, capsys, model_name):
    dataset_directory = tmp_path / "dataset"
    for label in ("covid", "non-covid"):
        (dataset_directory / label).mkdir(parents=True)
        for path in sorted((real_data_directory / "ct-covid" / label).iterdir())[::60]:
            shutil.copy(path, dataset_directory / label)
    model_directory = shutil.copytree(find_model(model_name).directory, tmp_path / "model")
    update_tensors(
        model_directory, {TRAINING_SIGNATURES_TENSOR: EMPTY_SIGNATURES}
    )  # These images are in its training set.
    results = run_cli_json(capsys, "predict", dataset_directory, "--each", "--model", model_directory)["results"]
    has_label = [result["verdict"] in ("covid", "non-covid") for result in results if result["probabilities"]]
    coverage = run_cli_json(capsys, "evaluate", model_directory, dataset_directory)["answered"]
    assert coverage == pytest.approx(np.mean(has_label), abs=1e-4)
    assert any(has_label) == (model_name == "ct-covid")


def test_active_model_is_consistent_across_cli_and_session(user_data_directory, tmp_path, capsys, create_session):
    path = write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), ViewPosition="LL")

    def get_active_model_names():
        app = create_session()
        listed_names = [model["name"] for model in run_cli_json(capsys, "models")["models"] if model["in_use"]]
        predict_name = run_cli_json(capsys, "predict", path)["results"][0]["model"]
        settings_name = app.session.settings.get_active_models()["xray"].name
        return {listed_names[-1], predict_name, app.open_paths(path).analysis.model.name, settings_name}

    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "xray", user_data_directory / "machine" / "models" / "site-model")
    (user_data_directory / "machine" / "settings.toml").write_text('models.xray = "site-model"')
    assert get_active_model_names() == {"site-model"}
    create_session().session.activate_model(find_model("cov2net-xray"))
    assert get_active_model_names() == {"cov2net-xray"}
