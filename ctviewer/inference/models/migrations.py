"""Reads cards and graph metadata of every format, in memory. No other module knows the earlier formats.

Formats 1 to 4 describe one classifier with flat keys, and each only added keys to the one before. Format 1 has no
display text. Format 5 groups the keys by task, and adds the saliency methods and the checksum.
"""

from typing import Any

import msgspec
from msgspec import Struct

from ctviewer.inference.models.card import CARD_FORMAT, ModelCard, convert_card
from ctviewer.inference.models.default_text import apply_default_text
from ctviewer.networks.registry import IMAGE_INPUT

Document = dict[str, Any]
_CARD_KEYS = ("title", "kind", "network", "preprocessing", "training", "not_assessed", "untested")
_CALIBRATION_KEYS = ("stack_calibration", "calibration")
_CLASSIFICATION_KEYS = (
    *("classes", "negative", "wording", "merged", "subject", "temperature", "bias", "top_share"),
    *("sure_from", "clear_from", "abnormal_from", *_CALIBRATION_KEYS, "test", "test_by_group", "elsewhere", "cleared"),
)


class NewerFormatError(Exception):
    """A card's format is greater than `CARD_FORMAT`."""


class _FormatHeader(Struct):
    format: int


class _FlatNetwork(Struct):
    architecture: str
    head: str = "linear"


class _FlatPreprocessing(Struct):
    pictures: tuple[str, ...] = ("image",)


class _FlatCard(Struct):
    """The keys of formats 1 to 4 whose values the migration reads."""

    classes: tuple[str, ...]
    network: _FlatNetwork
    preprocessing: _FlatPreprocessing
    merged: dict[str, Any] = {}


def load_card(document: Any) -> ModelCard:
    """Return the card for a decoded `document` of any format. Raises msgspec.ValidationError or NewerFormatError."""
    card_format = msgspec.convert(document, _FormatHeader).format
    if card_format > CARD_FORMAT:
        raise NewerFormatError(card_format)
    if card_format == CARD_FORMAT:
        return convert_card(document)
    flat_card = msgspec.convert(document, _FlatCard)
    if card_format > 1:
        return convert_card(_group_by_task(document, flat_card))
    placeholder_text = dict.fromkeys((*flat_card.classes, *flat_card.merged), "")
    return apply_default_text(convert_card(_group_by_task(document | {"wording": placeholder_text}, flat_card)))


def load_run_card(document: Document) -> ModelCard:
    """Return the card that is embedded in a stored run.

    Before format 5, a run that was scored against other classes than the model's kept the model's per-class
    calibrations. They do not fit those classes, and a run's metrics do not use them.
    """
    if document["format"] < 5:
        valid_offset_counts = (0, len(document["classes"]))
        document = {
            key: value
            for key, value in document.items()
            if key not in _CALIBRATION_KEYS or len(value["offsets"]) in valid_offset_counts
        }
    return load_card(document)


def migrate_graph_metadata(document: Document) -> Document:
    """Return the graph metadata `document` with named inputs. Before format 5, it had the `shape` of one image."""
    if "shape" not in document:
        return document
    return document | {"inputs": {IMAGE_INPUT: {"shape": document["shape"], "dtype": "uint8"}}}


def _select_keys(document: Document, keys: tuple[str, ...]) -> Document:
    return {key: document[key] for key in keys if key in document}


def _group_by_task(document: Document, flat_card: _FlatCard) -> Document:
    tasks = [{"task": "classification", **_select_keys(document, _CLASSIFICATION_KEYS)}]
    if document.get("findings"):
        tasks.append({"task": "findings", "findings": document["findings"]})
    if document.get("opacity"):
        tasks.append({"task": "ct_segmentation", **_select_keys(document, ("opacity", "outline_tests"))})
    return _select_keys(document, _CARD_KEYS) | {"tasks": tasks, "saliency_methods": _list_saliency_methods(flat_card)}


def _list_saliency_methods(flat_card: _FlatCard) -> list[str]:
    if flat_card.preprocessing.pictures == ("glcm",) or flat_card.network.head in ("forest", "tree", "knn"):
        return []
    if flat_card.network.architecture in ("evidence", "findings", "outlines"):
        return ["gradcam++", "gradcam", "evidence"]
    return ["gradcam++", "gradcam"]
