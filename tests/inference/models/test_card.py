import json
import shutil
import sys

import msgspec
import pytest
from msgspec import structs

from ctviewer.errors import InputError
from ctviewer.inference import tasks
from ctviewer.inference.backends.selection import open_backend
from ctviewer.inference.models import task_config
from ctviewer.inference.models.bundle import CARD_FILENAME, open_model
from ctviewer.inference.models.card import CARD_FORMAT
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.findings import FindingsConfig
from ctviewer.inference.models.json_output import build_card_json
from ctviewer.inference.models.metrics import format_with_interval
from ctviewer.inference.models.migrations import load_card, load_run_card
from ctviewer.inference.models.repository import find_model, get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import CtSegmentationConfig

from fixture_files import FIXTURES, read_json

NEW_TASK_MODULE = """
from ctviewer.inference.models.task_config import TaskConfig, register_task_config

@register_task_config
class BlobConfig(TaskConfig, tag="blobs", frozen=True, kw_only=True):
    threshold: float
"""


def copy_model_with_card_edit(directory, edit_document):
    shutil.copytree(find_model("xray").directory, directory)
    document = read_json(directory / CARD_FILENAME)
    edit_document(document)
    (directory / CARD_FILENAME).write_text(json.dumps(document))
    return directory


def edit_card(**changes):
    return lambda document: document.update(changes)


def edit_classification(**changes):
    return lambda document: document["tasks"][0].update(changes)


def convert_to_flat_document(card, card_format):
    document = msgspec.json.decode(msgspec.json.encode(build_card_json(card)))
    del document["tasks"]
    return document | {"format": card_format}


@pytest.mark.parametrize(
    ("edit_document", "message"),
    [
        (edit_card(format=99), "newer ctviewer"),
        (edit_card(tasks=[]), "at least one task"),
        (edit_card(tasks=3), "damaged or not ctviewer's"),
        (edit_card(tasks=[{"task": "os.system"}]), "unknown task 'os.system'"),
        (edit_card(preprocessing=None), "needs preprocessing"),
        (lambda document: document["tasks"].append(document["tasks"][0]), "two tasks of one type"),
        (edit_classification(classes=3), "damaged or not ctviewer's"),
        (edit_classification(stack_calibration={"offsets": [1]}), "1 offsets for 3 classes"),
        (edit_classification(classes=["normal", "a", "b", "c"]), "no wording for the classes"),
        (edit_classification(negative="healthy"), "'healthy' is not in the classes"),
        (edit_classification(clear_form=0.9), "unknown field `clear_form`"),
    ],
)
def test_open_model_refuses_an_invalid_card(tmp_path, edit_document, message):
    with pytest.raises(InputError, match=message):
        open_model(copy_model_with_card_edit(tmp_path / "model", edit_document))


@pytest.mark.parametrize(
    "edit_document", [edit_card(network={"architecture": "os.system"}), lambda document: document["tasks"].pop()]
)
def test_open_backend_refuses_a_card_of_another_network(tmp_path, edit_document):
    model = open_model(copy_model_with_card_edit(tmp_path / "model", edit_document))
    with pytest.raises(InputError, match="do not match its card"):
        open_backend(model)


def test_card_is_validated_when_it_is_changed():
    with pytest.raises(ValueError, match="no wording"):
        find_model("xray").card.with_classification(display_text={})


def test_open_model_finds_a_task_that_one_new_file_defines(tmp_path, monkeypatch):
    (tmp_path / "blobs.py").write_text(NEW_TASK_MODULE)
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    monkeypatch.setattr(task_config, "_CONFIG_TYPES", dict(task_config._CONFIG_TYPES))
    edit_document = edit_card(tasks=[{"task": "blobs", "threshold": 0.25}], preprocessing=None)
    card = open_model(copy_model_with_card_edit(tmp_path / "model", edit_document)).card
    assert card.tasks == (sys.modules.pop(f"{tasks.__name__}.blobs").BlobConfig(threshold=0.25),)


def test_card_without_classification_says_so():
    with pytest.raises(InputError, match="has no classification task"):
        get_radiograph_segmentation_model().card.get_task(ClassificationConfig)


def test_card_json_has_the_same_keys_without_classification():
    expected_keys = build_card_json(find_model("xray").card).keys()
    assert build_card_json(get_radiograph_segmentation_model().card).keys() == expected_keys


@pytest.mark.parametrize(
    ("name", "task_types"),
    [
        ("ct-covid", [ClassificationConfig, CtSegmentationConfig]),
        ("xray", [ClassificationConfig, FindingsConfig]),
        ("cov2net-xray", [ClassificationConfig]),
    ],
)
def test_format_4_card_is_grouped_by_task(name, task_types):
    card = find_model(name).card
    migrated_card = load_card(convert_to_flat_document(card, 4))
    assert list(map(type, migrated_card.tasks)) == task_types
    assert migrated_card == structs.replace(card, weights_checksum=None)


def test_format_2_card_opens_without_the_segmentation_keys():
    card = find_model("xray").card
    document = convert_to_flat_document(card, 2)
    del document["opacity"], document["outline_tests"]
    migrated_card = load_card(document)
    assert migrated_card == structs.replace(card, weights_checksum=None)
    assert migrated_card.ct_segmentation is None


@pytest.mark.parametrize("card_format", [1, 2, 3, 4])
def test_migrated_card_survives_encoding(card_format):
    card = load_card(read_json(FIXTURES / "cards" / f"format-{card_format}.json"))
    assert card.format == CARD_FORMAT
    assert load_card(json.loads(card.encode_json())) == card


def test_opening_an_earlier_format_changes_no_file(tmp_path):
    directory = shutil.copytree(FIXTURES / "models" / "format-4", tmp_path / "model")
    expected = {path: path.read_bytes() for path in directory.iterdir()}
    open_backend(open_model(directory), cpu_only=True)
    assert {path: path.read_bytes() for path in directory.iterdir()} == expected


def test_run_card_opens_with_a_calibration_for_other_classes():
    document = convert_to_flat_document(find_model("xray").card, 4)
    document |= {"classes": ["opacity", "normal"], "merged": {}, "calibration": {"gain": 1, "offsets": [1, 0, 1]}}
    assert load_run_card(document).class_names == ("opacity", "normal")


@pytest.mark.parametrize(
    ("value", "interval", "expected"),
    [(0.842, (0.78, 0.901), "84.2% (78.0% to 90.1%)"), (0.0, None, "0.0%"), (None, None, "n/a")],
)
def test_format_with_interval_formats_the_available_values(value, interval, expected):
    assert format_with_interval(value, interval, ".1%") == expected
