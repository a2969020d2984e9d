"""A model on disk: a directory with `card.json` and `model.safetensors`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import xxhash

from ctviewer.errors import InputError
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.migrations import NewerFormatError, load_card
from ctviewer.storage import write_bytes

CARD_FILENAME = "card.json"
WEIGHTS_FILENAME = "model.safetensors"
_MAX_CARD_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ModelBundle:
    """A model's directory and its card."""

    directory: Path
    card: ModelCard

    @property
    def name(self) -> str:
        return self.directory.name

    @cached_property
    def digest(self) -> str:
        """A hash of the card and the weights file, for cache keys."""
        return xxhash.xxh3_128_hexdigest(self.card.encode_json() + (self.directory / WEIGHTS_FILENAME).read_bytes())


def open_model(directory: Path) -> ModelBundle:
    """Open the model in `directory`. It reads only the card, and does not import torch."""
    if not ((directory / CARD_FILENAME).is_file() and (directory / WEIGHTS_FILENAME).is_file()):
        raise InputError(f"{directory} is not a model: it must contain {CARD_FILENAME} and {WEIGHTS_FILENAME}.")
    with (directory / CARD_FILENAME).open("rb") as file:
        content = file.read(_MAX_CARD_BYTES)
    try:
        return ModelBundle(directory, load_card(msgspec.json.decode(content)))
    except NewerFormatError:
        raise InputError(f"The model {directory.name} was made by a newer ctviewer; update to use it.") from None
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise InputError(f"The card of the model {directory.name} is damaged or not ctviewer's: {error}.") from None


def write_card(directory: Path, card: ModelCard) -> None:
    """Write `card` to `directory`, atomically."""
    write_bytes(directory / CARD_FILENAME, card.encode_json())
