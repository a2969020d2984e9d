import zipfile

import pytest

from ctviewer.errors import InputError
from ctviewer.inference.model_import import import_model
from ctviewer.inference.models.bundle import CARD_FILENAME, WEIGHTS_FILENAME, open_model
from ctviewer.inference.models.repository import (
    DEFAULT_DETECTOR_NAME,
    LESION_SEGMENTATION_DIRECTORY,
    MASS_DETECTOR_DIRECTORY,
    RADIOGRAPH_SEGMENTATION_DIRECTORY,
    export_model,
    find_model,
    get_user_model_directory,
    is_user_model,
    list_models,
    remove_model,
)
from ctviewer.inference.models.tensors import read_verified_tensors
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY

MODEL_DIRECTORIES = sorted(path.parent for path in BUNDLED_MODELS_DIRECTORY.glob(f"*/{CARD_FILENAME}"))
CLASSIFIER_DIRECTORIES = [path for path in MODEL_DIRECTORIES if path.name != DEFAULT_DETECTOR_NAME]
for_each_classifier = pytest.mark.parametrize("directory", CLASSIFIER_DIRECTORIES, ids=lambda path: path.name)
for_each_model = pytest.mark.parametrize(
    "directory",
    [*MODEL_DIRECTORIES, RADIOGRAPH_SEGMENTATION_DIRECTORY, LESION_SEGMENTATION_DIRECTORY, MASS_DETECTOR_DIRECTORY],
    ids=lambda path: path.name,
)


@for_each_model
def test_bundled_weights_are_at_most_8_mib(directory):
    assert (directory / WEIGHTS_FILENAME).stat().st_size <= 8 * 2**20


@for_each_model
def test_bundled_weights_match_their_checksum(directory):
    model = open_model(directory)
    assert model.card.weights_checksum
    assert read_verified_tensors(model)


@for_each_model
def test_bundled_card_is_encoded_with_its_stored_keys(directory):
    assert (
        open_model(directory).card.encode_json().splitlines() == (directory / CARD_FILENAME).read_bytes().splitlines()
    )


@for_each_model
def test_bundled_card_records_its_provenance(directory):
    training = open_model(directory).card.training
    assert training.license
    assert training.command.startswith(("ctviewer train", "python tools/"))


@for_each_classifier
def test_bundled_classifier_passes_a_test_on_unseen_groups(directory):
    card = open_model(directory).card
    assert card.training.split.startswith(("By group", "By patient"))
    assert card.classification.test_metrics.auc > 0.8


@for_each_classifier
def test_bundled_classifier_never_displays_normal(directory):
    config = open_model(directory).card.classification
    assert all(config.display_text[label].casefold() != "normal" for label in config.class_labels)


def test_bundled_detector_passes_a_test_on_unseen_patients():
    card = find_model(DEFAULT_DETECTOR_NAME).card
    assert card.training.split == "By patient"
    assert card.tasks[0].test_metrics[0].cpm.value > 0.8


def test_list_models_omits_the_radiograph_unet():
    models, error_messages = list_models()
    assert sorted(model.directory for model in models) == MODEL_DIRECTORIES
    assert error_messages == []


def test_find_model_refuses_the_radiograph_unet():
    with pytest.raises(InputError, match="cannot be selected"):
        find_model(str(RADIOGRAPH_SEGMENTATION_DIRECTORY))


@pytest.fixture
def imported_model(tmp_path):
    export_model(find_model("xray"), tmp_path / "xray.zip")
    return import_model(tmp_path / "xray.zip")


def test_import_model_restores_an_exported_model(imported_model):
    assert imported_model.name == "xray-local"
    assert imported_model.card == find_model("xray").card


def test_import_model_leaves_nothing_of_an_invalid_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "invalid.zip", "w") as archive:
        archive.writestr("data.pkl", b"")
    with pytest.raises(InputError, match="not a ctviewer model"):
        import_model(tmp_path / "invalid.zip")
    assert list(get_user_model_directory().iterdir()) == []


def test_remove_model_deletes_a_user_model(imported_model):
    remove_model(imported_model)
    assert not any(map(is_user_model, list_models()[0]))


def test_remove_model_refuses_a_bundled_model():
    with pytest.raises(InputError, match="cannot be removed"):
        remove_model(find_model("xray"))
