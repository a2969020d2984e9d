import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from ctviewer import load
from ctviewer.analysis.lung_measurements import measure_lungs
from ctviewer.analysis.lungs import LUNGS, OPACITY, Lungs
from ctviewer.analysis.opacities import render_coronal_projection
from ctviewer.imaging.series import DicomMetadata, Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.input_validation import NO_LUNGS
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import AnalysisObserver, Pipeline
from ctviewer.inference.results.slice_result import SliceResult
from ctviewer.inference.segmentation_edits import replace_lung_labels

from factories import crop_series, run_cli_expecting_error, run_cli_json, save_series

RIGHT_OPACITY = np.s_[10:20, 60:90, 40:70]
LEFT_OPACITY = np.s_[15:25, 60:90, 120:150]
TINY_OPACITY = np.s_[20, 60:63, 40:43]
BASAL_RIGHT_OPACITY = np.s_[5:15, 60:90, 40:80]
APICAL_LEFT_OPACITY = np.s_[30:35, 60:120, 110:150]


def create_labels(*opacity_boxes):
    """Return two cuboid lungs of 60 x 40 pixels on slices 5 to 34 of the phantom, opaque in `opacity_boxes`."""
    labels = np.zeros((40, 192, 192), np.uint8)
    labels[5:35, 60:120, 40:80] = 1
    labels[5:35, 60:120, 110:150] = 2
    for box in opacity_boxes:
        labels[box] |= OPACITY
    return labels


@pytest.fixture(scope="module")
def series(phantom):
    """The phantom, labeled as a patient."""
    return Series(replace(phantom.header, synthetic=False, metadata=DicomMetadata()), phantom.pixels)


def analyze_labels(series, labels, covid_probability):
    """Return the default model's result if its network gives `labels`, and `covid_probability` on every slice."""
    box = BoundingBox.from_shape((192, 192))
    probabilities = np.array([covid_probability, 1 - covid_probability])
    slice_results = {
        index: SliceResult(box, "" if plane.any() else NO_LUNGS, probabilities, label_map=SpatialMap(plane, box))
        for index, plane in enumerate(labels)
    }
    observer = AnalysisObserver(completed_slices=slice_results)
    return Pipeline.from_model(find_model("ct-covid")).analyze_series(series, observer=observer)


def test_measure_lungs_matches_known_labels(phantom):
    pixels = np.full_like(phantom.pixels, -300)
    pixels[:20] = -301
    lungs = Lungs(Series(phantom.header, pixels), create_labels(BASAL_RIGHT_OPACITY, APICAL_LEFT_OPACITY))
    opacities = measure_lungs(lungs, None).opacities
    expected_percents = {"both": 100 / 6, "right": 100 / 6, "left": 100 / 6, "upper": 25, "middle": 0, "lower": 25}
    expected_percents |= {"ground_glass": 100 / 12, "consolidation": 100 / 12}
    assert {name: volume.percent for name, volume in opacities.items()} == pytest.approx(expected_percents, abs=1e-6)
    assert opacities["both"].ml == pytest.approx(24_000 * np.prod(phantom.spacing_mm) / 1000)


def test_coronal_projection_locates_opacities(phantom):
    image = render_coronal_projection(Lungs(phantom, create_labels(BASAL_RIGHT_OPACITY, APICAL_LEFT_OPACITY)))
    is_red = image[..., 0].astype(int) - image[..., 2] > 100
    rows, columns = np.divide(np.nonzero(is_red), np.array(is_red.shape)[:, None])
    assert rows[columns < 0.5].min() > 0.6
    assert rows[columns > 0.5].max() < 0.25


@given(st.lists(st.tuples(st.integers(5, 34), st.sampled_from([40, 110])), max_size=12))
def test_regional_opacity_volumes_sum_to_total(phantom, patches):
    labels = create_labels(*(np.s_[slice_index, 60:70, left : left + 20] for slice_index, left in patches))
    series = replace(phantom, header=replace(phantom.header, hounsfield=False))
    opacities = measure_lungs(Lungs(series, labels), None).opacities
    for regions in (("right", "left"), ("upper", "middle", "lower")):
        assert sum(opacities[region].ml for region in regions) == pytest.approx(opacities["both"].ml)


@pytest.mark.parametrize(
    ("opacity_boxes", "covid_probability", "expected_label", "expected_status"),
    [
        ((), 0.9, "non-covid", "absent"),
        ((TINY_OPACITY,), 0.9, "non-covid", "absent"),
        ((RIGHT_OPACITY, LEFT_OPACITY), 0.95, "covid", "present"),
        ((RIGHT_OPACITY, LEFT_OPACITY), 0.5, "opacity", "present"),
        ((RIGHT_OPACITY, LEFT_OPACITY), 0.05, "opacity", "present"),
        ((RIGHT_OPACITY,), 0.99, "opacity", "present"),
    ],
)
def test_classification_depends_on_segmented_opacity(
    series, opacity_boxes, covid_probability, expected_label, expected_status
):
    result = analyze_labels(series, create_labels(*opacity_boxes), covid_probability)
    assert (result.predicted_label, result.findings["opacity"].status) == (expected_label, expected_status)
    assert result.summary == result.display_text


def test_replace_lung_labels_equals_analysis_of_edited_labels(series):
    labels = create_labels(RIGHT_OPACITY)
    expected = analyze_labels(series, labels, 0.1)
    edited = replace_lung_labels(analyze_labels(series, create_labels(), 0.1), series, labels)
    assert edited.findings == expected.findings
    assert edited.classifications == expected.classifications
    assert edited.lung_measurements.opacities == expected.lung_measurements.opacities
    assert np.array_equal(edited.segmentations[LUNGS].labels, labels)


def test_added_opacity_replaces_negative_summary(series):
    result = analyze_labels(series, create_labels(), 0.1)
    assert result.summary == "No COVID-like pattern"
    assert replace_lung_labels(result, series, create_labels(RIGHT_OPACITY)).summary == "Lung opacity of unclear cause"


def test_erasing_lungs_removes_dependent_parts(series):
    result = analyze_labels(series, create_labels(RIGHT_OPACITY), 0.1)
    edited = replace_lung_labels(result, series, np.zeros_like(create_labels()))
    assert (edited.findings, edited.lung_measurements.opacities, edited.classifications) == ({}, {}, ())


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory, phantom):
    return save_series(tmp_path_factory.mktemp("ct"), phantom)


def test_opacity_measurements_are_independent_of_classifier(series_directory, capsys):
    (default,) = run_cli_json(capsys, "predict", series_directory)["results"]
    (alternative,) = run_cli_json(capsys, "predict", series_directory, "--model", "afexnet-ct-covid")["results"]
    assert default["measures"]["opacity_ml"] > 0
    assert alternative["measures"] == default["measures"]


def test_opacity_volume_agrees_across_output_formats(phantom, series_directory, tmp_path, capsys):
    (result,) = run_cli_json(capsys, "predict", series_directory, "--csv", tmp_path / "a.csv")["results"]
    (written,) = run_cli_json(capsys, "export", series_directory, "--what", "opacities", "--out", tmp_path)["written"]
    mask = sitk.GetArrayFromImage(sitk.ReadImage(written["path"]))
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    volume_ml = result["measures"]["opacity_ml"]
    assert result["findings"]["opacity"]["call"] == row["opacity_call"] == "present"
    assert set(np.unique(mask)) == {0, 1}
    assert mask.sum() * np.prod(phantom.spacing_mm) / 1000 == pytest.approx(volume_ml)
    assert float(row["opacity_ml"]) == pytest.approx(volume_ml)
    assert np.mean(phantom.pixels[mask > 0] > -780) > 0.8


def test_partial_scan_reports_opacity_without_volume(phantom, tmp_path, capsys):
    (result,) = run_cli_json(capsys, "predict", save_series(tmp_path, crop_series(phantom, -40, 40)))["results"]
    assert "opacity_ml" not in result["measures"]
    assert result["findings"]["opacity"]["call"] == "present"


def test_default_model_measures_real_scans(real_data_directory):
    pipeline = Pipeline.from_model(find_model("ct-covid"))
    covid, tumor, normal = (
        pipeline.analyze_series(load(real_data_directory / "dicom" / name)[0], ["gradcam++"])
        for name in ("chest-covid", "chest-tumour.zip", "nrrd-chest/ct-64.nrrd")
    )
    assert [result.predicted_label for result in (covid, tumor, normal)] == ["covid", "opacity", "non-covid"]
    assert covid.compute_saliency_outside_lungs("gradcam++") < 0.1
    assert covid.lung_measurements.opacities["consolidation"].ml > 80
    assert normal.lung_measurements.opacities["both"].percent < 0.5
    assert tumor.lung_measurements.opacities["left"].percent < 2


@pytest.fixture
def train_arguments(phantom, tmp_path):
    """The arguments of `train`, up to `--set`, for a dataset of phantom slices with opacity masks."""
    image_directory = tmp_path / "set"
    mask_directory = tmp_path / "masks" / "set" / "lesions"
    image_directory.mkdir()
    mask_directory.mkdir(parents=True)
    rows = ["file,label,group"]
    for number, slice_index in enumerate(np.tile(range(10, 30), 2)):
        image = np.roll(phantom.get_windowed_slice(slice_index), number // 20, 1)
        mask = cv2.morphologyEx(np.uint8((image > 115) & (image < 170)), cv2.MORPH_OPEN, np.ones((5, 5))) * 255
        cv2.imwrite(str(image_directory / f"{number}.png"), image)
        cv2.imwrite(str(mask_directory / f"{number}.png"), mask)
        rows.append(f"{number}.png,ill,{number % 7}")
    (image_directory / "labels.csv").write_text("\n".join(rows))
    return "train", image_directory, "--recipe", "outlines", "--start", "ct-covid", "--epochs", 2, "--set"


def test_segmentation_recipe_rejects_invalid_size(train_arguments, tmp_path, capsys):
    assert "multiple of 16" in run_cli_expecting_error(
        capsys, *train_arguments, "size=100", "--out", tmp_path / "model"
    )


def test_segmentation_recipe_trains_from_masks(train_arguments, tmp_path, capsys):
    options = ("learning_rate=0.0001", "--set=size=128", "--out", tmp_path / "model")
    metrics = run_cli_json(capsys, *train_arguments, *options)["test"]
    card = open_model(tmp_path / "model").card
    assert card.classification.classes == ("ill", "normal")
    assert card.ct_segmentation.test_metrics[0].opacity_dice == metrics["outlines"]["opacity_dice"] > 0.5
