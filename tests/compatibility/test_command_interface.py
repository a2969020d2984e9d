"""No JSON key, CSV column, flag or setting name of the commands is removed or renamed."""

import csv
import os
import shutil
import tomllib
from argparse import _SubParsersAction

import pytest
from lesion_scans import CENTER_MM, ShiftRegistration, detect_lesions, write_follow_up

from ctviewer.cli.commands import COMMAND_SUMMARIES
from ctviewer.cli.main import create_parser
from ctviewer.services.lesion_matching import ScanLesions
from ctviewer.workspace.settings.site import read_site_config

from factories import run_cli_expecting_error, run_cli_json, save_series, write_synthetic_dataset
from fixture_files import FIXTURES, assert_contains, install_card, install_records, read_json
from fixture_inputs import NODULE_CENTER_MM, UID_ROOT, write_studies
from pacs_servers import run_orthanc, store_files

RADIOGRAPH_PATH = FIXTURES / "records" / "format-1" / "kept.png"
MODEL_DIRECTORY = FIXTURES / "models" / "format-4"
TRAINING_SETTINGS = {
    "size": 64,
    "epochs": 1,
    "batch": 8,
    "learning_rate": 0.002,
    "optimiser": "sgd",
    "augmentation": "none",
    "decay": False,
    "patience": 3,
    "grid_search": False,
    "frozen_stages": 0,
    "preprocessing": "plain",
    "picture": "image",
    "glcm_levels": 12,
    "wavelet": "sym2",
    "head": "linear",
    "level": "image",
    "negative": "normal",
    "top_share": 0.2,
    "split": "group",
    "held_out": 0.25,
    "test_from": "",
    "test_site": "",
    "sensitivity": 0.9,
    "folds": 1,
    "seed": 11,
}
SITE_SETTINGS = """
shared_login = true
models = {ct = "idconvnet-ct-covid", xray = "cov2net-xray"}
[[servers]]
name = "Main"
host = "127.0.0.1"
port = 11112
ae_title = "ARCHIVE"
own_ae_title = "READER1"
may_send = true
require_tls = true
allow_unencrypted = true
authority = "authority.pem"
certificate = "client.pem"
timeout_s = 45
move_port = 11113
[[servers]]
name = "Web"
host = "https://127.0.0.1:8443/dicom-web"
login = "password"
user = "reader"
"""


def list_key_paths(value, prefix=""):
    """Yield the path of every key in the JSON value `value`, such as "results[].findings"."""
    if isinstance(value, list):
        for element in value:
            yield from list_key_paths(element, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, child in value.items():
            path = f"{prefix}.{key}" if prefix else key
            yield path
            yield from list_key_paths(child, path)


def list_arguments(parser, prefix):
    """Yield each flag, choice and positional argument of `parser` and its subcommands."""
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for name, subparser in action.choices.items():
                yield from list_arguments(subparser, f"{prefix} {name}")
            continue
        for name in action.option_strings or [f"positional {positionals.index(action) + 1}"]:
            yield f"{prefix} {name} (nargs={action.nargs}, required={action.required})"
            yield from (f"{prefix} {name}={choice}" for choice in action.choices or ())


def assert_matches_snapshot(snapshot_name, names, is_ordered=False):
    """Assert that `names` includes every line of the snapshot, in the same relative order if `is_ordered`."""
    path = FIXTURES / "interface" / f"{snapshot_name}.txt"
    actual = list(dict.fromkeys(names))
    is_updating = bool(os.environ.get("CTVIEWER_UPDATE_SNAPSHOTS"))
    expected = [] if is_updating and not path.exists() else path.read_text("utf-8").splitlines()
    assert [name for name in expected if name not in actual] == [], f"Removed or renamed in {snapshot_name}"
    if is_ordered:
        assert [name for name in actual if name in expected] == expected
    if is_updating:
        path.write_text("".join(f"{name}\n" for name in (actual if is_ordered else sorted(actual))), "utf-8")


def assert_json_keys(snapshot_name, output):
    assert_matches_snapshot(f"{snapshot_name}-json", list_key_paths(output))


def assert_csv_columns(snapshot_name, path):
    columns = next(csv.reader(path.read_text("utf-8-sig").splitlines()))
    assert_matches_snapshot(f"{snapshot_name}-csv", filter(None, columns), is_ordered=True)


def assert_result_tables(snapshot_name, directory):
    """Check the name of each file in `directory`, and the columns of each CSV file."""
    names = [path.name for path in directory.iterdir()]
    for path in directory.glob("*.csv"):
        columns = next(csv.reader(path.read_text("utf-8-sig").splitlines()))
        names += [f"{path.name}: {column}" for column in columns if column]
    assert_matches_snapshot(f"{snapshot_name}-files", names)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return write_studies(tmp_path_factory.mktemp("studies"))


@pytest.fixture(scope="module")
def chest_directory(tmp_path_factory, phantom):
    """A chest CT and one file that is skipped."""
    directory = save_series(tmp_path_factory.mktemp("chest"), phantom)
    (directory / "note.txt").write_text("Not an image.")
    return directory


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Images of the fixture model's classes "normal" and "covid", and one damaged file."""
    directory = write_synthetic_dataset(tmp_path_factory.mktemp("dataset"), patient_count=8, images_per_patient=2)
    (directory / "spot").rename(directory / "covid")
    (directory / "covid" / "damaged.png").write_bytes(RADIOGRAPH_PATH.read_bytes()[:200])
    return directory


def test_flags_are_stable():
    parsers = map(create_parser, [None, *COMMAND_SUMMARIES])
    names = [name for parser in parsers for name in list_arguments(parser, parser.prog)]
    assert_matches_snapshot("flags", names)


def test_site_settings_keys_are_stable(user_data_directory):
    (user_data_directory / "machine").mkdir()
    (user_data_directory / "machine" / "settings.toml").write_text(SITE_SETTINGS)
    site, error_message = read_site_config()
    assert error_message is None
    assert_contains(site, tomllib.loads(SITE_SETTINGS))


def test_info_output_is_stable(studies, tmp_path, capsys):
    directory = shutil.copytree(studies["thin"], tmp_path / "case")
    (directory / "note.txt").write_text("Not an image.")
    run_cli_json(capsys, "measure", directory, "--at", *NODULE_CENTER_MM, "--out", directory / "mask.nii.gz")
    assert_json_keys("info", run_cli_json(capsys, "info", directory))


def test_ct_predict_output_is_stable(chest_directory, tmp_path, capsys):
    assert_json_keys("predict-ct", run_cli_json(capsys, "predict", chest_directory, "--csv", tmp_path / "results.csv"))
    assert_csv_columns("predict-ct", tmp_path / "results.csv")


def test_radiograph_predict_output_is_stable(tmp_path, capsys):
    output = run_cli_json(capsys, "predict", RADIOGRAPH_PATH, "--studies", "--csv", tmp_path / "results.csv")
    assert_json_keys("predict-radiograph", output)
    assert_csv_columns("predict-radiograph", tmp_path / "results.csv")


def test_export_output_is_stable(chest_directory, tmp_path, capsys):
    output = run_cli_json(
        capsys, "export", chest_directory, "--what", "image,lungs,opacities,heatmap", "--out", tmp_path
    )
    assert_json_keys("export", output)


def test_measure_output_is_stable(studies, capsys):
    assert_json_keys("measure", run_cli_json(capsys, "measure", studies["thin"], "--at", *NODULE_CENTER_MM))


def test_align_output_is_stable(studies, capsys):
    assert_json_keys(
        "align", run_cli_json(capsys, "align", studies["thin"], studies["prior"], "--at", *NODULE_CENTER_MM)
    )


def test_track_output_is_stable(tmp_path, capsys, monkeypatch):
    def detect_nodules(pipeline, series):
        return ScanLesions(series, detect_lesions(series, CENTER_MM)), ()

    monkeypatch.setattr("ctviewer.cli.commands.track._detect_nodules", detect_nodules)
    monkeypatch.setattr("ctviewer.cli.commands.track.register_series", ShiftRegistration)
    directory = write_follow_up(tmp_path)
    assert_json_keys("track", run_cli_json(capsys, "track", directory / "current", directory / "prior"))


def test_features_output_is_stable(studies, tmp_path, capsys):
    mask_path = tmp_path / "mask.nii.gz"
    run_cli_json(capsys, "measure", studies["thin"], "--at", *NODULE_CENTER_MM, "--out", mask_path)
    output = run_cli_json(capsys, "features", studies["thin"], "--mask", mask_path, "--csv", tmp_path / "features.csv")
    assert_json_keys("features", output)
    assert_csv_columns("features", tmp_path / "features.csv")


def test_screenshot_output_is_stable(tmp_path, capsys, qapp):
    assert_json_keys(
        "screenshot", run_cli_json(capsys, "screenshot", RADIOGRAPH_PATH, "--out", tmp_path / "window.png")
    )


def test_labels_output_is_stable(user_data_directory, tmp_path, capsys):
    install_records(5, user_data_directory)
    assert_json_keys("labels", run_cli_json(capsys, "labels", "--csv", tmp_path / "labels.csv"))
    assert_csv_columns("labels", tmp_path / "labels.csv")


def test_models_output_is_stable(user_data_directory, capsys):
    install_card(FIXTURES / "cards" / "format-4.json", user_data_directory / "models" / "stored")
    output = run_cli_json(capsys, "models")
    output["models"] = [model for model in output["models"] if model["name"] == "stored"]
    assert_json_keys("models", output)


def test_train_check_output_is_stable(dataset_directory, capsys):
    assert_json_keys("train-check", run_cli_json(capsys, "train", dataset_directory, "--check"))


def test_train_settings_and_output_are_stable(dataset_directory, tmp_path, capsys):
    settings = [f"--set={name}={value}" for name, value in TRAINING_SETTINGS.items()]
    options = ["--recipe", "cov2net", "--out", tmp_path / "model", "--split-csv", tmp_path / "split.csv"]
    assert_json_keys("train", run_cli_json(capsys, "train", dataset_directory, *options, *settings))
    assert_csv_columns("train-split", tmp_path / "split.csv")
    assert_contains(read_json(tmp_path / "model" / "card.json")["training"]["settings"], TRAINING_SETTINGS)


def test_backbones_setting_name_is_stable(dataset_directory, tmp_path, capsys):
    options = ["--recipe", "cov2net", "--out", tmp_path / "model", "--set", "backbones=resnet18"]
    assert "cov2net does not support backbones=resnet18" in run_cli_expecting_error(
        capsys, "train", dataset_directory, *options
    )


def test_evaluate_output_is_stable(dataset_directory, capsys):
    assert_json_keys("evaluate", run_cli_json(capsys, "evaluate", MODEL_DIRECTORY, dataset_directory))


def test_compare_output_is_stable(dataset_directory, tmp_path, capsys):
    other_directory = shutil.copytree(MODEL_DIRECTORY, tmp_path / "other")
    options = ["--results", tmp_path / "results"]
    assert_json_keys(
        "compare", run_cli_json(capsys, "compare", MODEL_DIRECTORY, other_directory, dataset_directory, *options)
    )
    assert_result_tables("compare", tmp_path / "results")


def test_review_output_is_stable(dataset_directory, capsys):
    assert_json_keys("review", run_cli_json(capsys, "review", MODEL_DIRECTORY, dataset_directory))


def test_run_list_output_is_stable(user_data_directory, capsys):
    install_records(5, user_data_directory)
    assert_json_keys("runs", run_cli_json(capsys, "runs"))


def test_run_output_is_stable(user_data_directory, tmp_path, capsys):
    install_records(5, user_data_directory)
    assert_json_keys("run", run_cli_json(capsys, "runs", 1, "--sensitivity", 0.9, "--results", tmp_path / "results"))
    assert_result_tables("run", tmp_path / "results")


def test_doctor_output_is_stable(capsys, monkeypatch):
    monkeypatch.setattr("ctviewer.cli.commands.doctor.Checks", lambda *_: [("A check", lambda: "Its result")])
    assert_json_keys("doctor", run_cli_json(capsys, "doctor"))


def test_pacs_output_is_stable(studies, tmp_path, capsys):
    sr_path = run_cli_json(capsys, "export", studies["thick"], "--what", "sr", "--out", tmp_path)["written"][0]["path"]
    with run_orthanc(tmp_path) as server:
        store_files(server, [*studies["thick"].iterdir(), *studies["prior"].iterdir()])
        arguments_by_action = {
            "add": [server.host, server.port, server.ae_title, "--allow-unencrypted", "--may-send"],
            "echo": [],
            "test": [],
            "search": ["--patient-id", "FIX1"],
            "priors": [studies["thick"], "--out", tmp_path / "priors"],
            "retrieve": [f"{UID_ROOT}.1", "--out", tmp_path / "retrieved"],
            "send": [sr_path],
            "remove": [],
        }
        outputs = {
            action: run_cli_json(capsys, "pacs", action, server.name, *arguments)
            for action, arguments in arguments_by_action.items()
        }
    assert_json_keys("pacs", outputs)
