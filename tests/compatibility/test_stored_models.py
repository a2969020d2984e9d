"""Cards and weights of each earlier format open with every stored value, and predict what they did."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from ctviewer.inference.backends.onnx_runtime import OnnxBackend
from ctviewer.inference.backends.selection import open_backend
from ctviewer.inference.models.bundle import open_model

from factories import run_cli_json
from fixture_files import FIXTURES, assert_contains, install_card, read_json
from fixture_inputs import create_weights, write_png, write_radiograph

PROBABILITY_TOLERANCE = 1e-4
ARCHITECTURE_PATHS = sorted((FIXTURES / "architectures").glob("*.json"))


def list_models(capsys):
    return {model["name"]: model for model in run_cli_json(capsys, "models")["models"]}


@pytest.fixture
def bundled_format_1_cards(user_data_directory, capsys):
    """What `models --json` prints for the cards of release 0.2.0, by model name."""
    for card_path in (FIXTURES / "cards" / "bundled-format-1").iterdir():
        install_card(card_path, user_data_directory / "models" / f"stored-{card_path.stem}")
    models = list_models(capsys)
    return {name.removeprefix("stored-"): model for name, model in models.items() if name.startswith("stored-")}


@pytest.mark.parametrize("format_number", [1, 2, 3, 4])
def test_stored_card_keeps_every_value(user_data_directory, capsys, format_number):
    card_path = FIXTURES / "cards" / f"format-{format_number}.json"
    install_card(card_path, user_data_directory / "models" / "stored")
    expected = read_json(card_path)
    assert expected.pop("format") == format_number
    assert_contains(list_models(capsys)["stored"], expected)


def test_stored_card_with_tasks_keeps_every_value(user_data_directory, capsys):
    install_card(FIXTURES / "cards" / "format-5.json", user_data_directory / "models" / "stored")
    assert_contains(list_models(capsys)["stored"], read_json(FIXTURES / "cards" / "format-4.json") | {"format": 5})


def test_format_1_cards_gain_the_conditions_not_assessed(bundled_format_1_cards):
    assert len(bundled_format_1_cards) == 7
    assert all("embolism" in card["not_assessed"] for card in bundled_format_1_cards.values())


def test_format_1_cards_gain_display_text(bundled_format_1_cards):
    display_text = {name: card["wording"] for name, card in bundled_format_1_cards.items()}
    assert display_text["xray"] == {"opacity": "Lung opacity", "normal": "No lung opacity found"}
    assert display_text["ct-covid"] == {"covid": "COVID-like pattern", "non-covid": "No COVID-like pattern"}
    assert display_text["afexnet-ct-cancer"]["normal"] == "No benign or malignant pattern found"


@pytest.mark.parametrize("format_number", [1, 4])
def test_stored_model_predicts_the_same_probabilities(tmp_path, capsys, format_number):
    directory = FIXTURES / "models" / f"format-{format_number}"
    (result,) = run_cli_json(capsys, "predict", write_radiograph(tmp_path), "--model", directory)["results"]
    expected = read_json(directory / "expected.json")["probabilities"]
    assert result["probabilities"] == pytest.approx(expected, abs=PROBABILITY_TOLERANCE)


def test_stored_graph_runs_on_onnx_runtime(monkeypatch):
    monkeypatch.setenv("CTVIEWER_DEVICE", "cpu")
    assert isinstance(open_backend(open_model(FIXTURES / "models" / "format-4")), OnnxBackend)


def test_stored_training_signatures_exclude_the_seen_case(tmp_path, capsys):
    model_directory = shutil.copytree(FIXTURES / "models" / "format-4", tmp_path / "model")
    write_png(tmp_path / "dataset" / "covid" / "seen.png", seed=1)
    for seed, label in enumerate(("covid", "normal", "pneumonia") * 2):
        write_png(tmp_path / "dataset" / label / f"{seed}.png", seed, is_noise=True)
    assert run_cli_json(capsys, "evaluate", model_directory, tmp_path / "dataset")["seen_in_training"] == 1


@pytest.mark.parametrize("fixture_path", ARCHITECTURE_PATHS, ids=lambda path: path.stem)
def test_stored_architecture_predicts_the_same_probabilities(tmp_path, capsys, fixture_path):
    fixture = read_json(fixture_path)
    tensors = create_weights(fixture["tensor_shapes"], fixture["weight_gain"])
    tensors |= {name: np.array(values) for name, values in fixture["constant_tensors"].items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "card.json").write_text(json.dumps(fixture["card"]))
    is_ct_model = fixture["card"]["kind"] == "ct"
    image_path = FIXTURES / "ct-slice.png" if is_ct_model else write_radiograph(tmp_path / "images")
    (result,) = run_cli_json(capsys, "predict", image_path, "--model", tmp_path)["results"]
    expected_findings = fixture["finding_probabilities"]
    finding_probabilities = {name: result["findings"][name]["probability"] for name in expected_findings}
    assert result["probabilities"] == pytest.approx(fixture["probabilities"], abs=PROBABILITY_TOLERANCE)
    assert finding_probabilities == pytest.approx(expected_findings, abs=PROBABILITY_TOLERANCE)
