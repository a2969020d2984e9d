"""Finds, exports and removes the bundled models, the site's and the user's."""

import re
import shutil
import zipfile
from functools import cache
from pathlib import Path

from ctviewer import storage
from ctviewer.errors import InputError
from ctviewer.imaging.series import ImageType
from ctviewer.inference.models.bundle import CARD_FILENAME, WEIGHTS_FILENAME, ModelBundle, open_model
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY, find_unused_path, get_user_data_directory, open_atomically

NO_MODEL = "none"
"""In the settings, this name leaves the detector's slot empty."""
DEFAULT_MODEL_NAMES = TERMINOLOGY.default_model_names
RADIOGRAPH_SEGMENTATION_DIRECTORY = BUNDLED_MODELS_DIRECTORY / "parts" / "film-lungs"
DEFAULT_DETECTOR_NAME = "nodules"
LESION_SEGMENTATION_DIRECTORY = BUNDLED_MODELS_DIRECTORY / "parts" / "lesion-masks"
MASS_DETECTOR_DIRECTORY = BUNDLED_MODELS_DIRECTORY / "parts" / "masses"


def get_user_model_directory() -> Path:
    """Return the directory that contains the user's models."""
    return get_user_data_directory() / "models"


def _get_model_search_paths() -> dict[Path, str]:
    """Return the directories that contain models, in search order, each with the display name of its scope."""
    return {
        BUNDLED_MODELS_DIRECTORY: "Bundled",
        storage.get_site_config_directory() / "models": "This machine",
        get_user_model_directory(): "Yours",
    }


def get_model_scope(model: ModelBundle) -> str:
    """Return the display name of the search path that contains `model`, or "" if none does."""
    return _get_model_search_paths().get(model.directory.parent, "")


def is_user_model(model: ModelBundle) -> bool:
    """Return whether `model` is in the user's model directory."""
    return model.directory.parent == get_user_model_directory()


def list_model_directories() -> list[Path]:
    """Return the directory of every model in the search paths."""
    return [
        card_path.parent
        for search_path in _get_model_search_paths()
        for card_path in sorted(search_path.glob(f"[!.]*/{CARD_FILENAME}"))
    ]


def open_selectable_model(directory: Path) -> ModelBundle:
    """Open the model in `directory`. Raises InputError if all of its tasks are auxiliary."""
    model = open_model(directory)
    if not model.card.is_selectable:
        raise InputError(f"The model {model.name} only prepares images for other models, and cannot be selected.")
    return model


def list_models() -> tuple[list[ModelBundle], list[str]]:
    """Return the selectable models, defaults first, and an error message for each other model directory."""
    models = []
    error_messages = []
    for directory in list_model_directories():
        try:
            models.append(open_selectable_model(directory))
        except InputError as error:
            error_messages.append(str(error))
    return sorted(models, key=lambda model: model.name not in DEFAULT_MODEL_NAMES.values()), error_messages


def find_model(name_or_path: str) -> ModelBundle:
    """Return the model `name_or_path`. The search paths take precedence over a relative directory of that name."""
    path = Path(name_or_path)
    if path.name == name_or_path:
        for search_path in _get_model_search_paths():
            if (search_path / path / CARD_FILENAME).is_file():
                return open_selectable_model(search_path / path)
    if path.is_dir():
        return open_selectable_model(path.resolve())
    raise InputError(f"There is no model called {name_or_path}; `ctviewer models` lists them.")


@cache
def get_default_model(image_type: ImageType) -> ModelBundle:
    """Return the bundled default for `image_type`, regardless of the user's and the site's settings."""
    return open_model(BUNDLED_MODELS_DIRECTORY / DEFAULT_MODEL_NAMES[image_type])


@cache
def get_radiograph_segmentation_model() -> ModelBundle:
    """Return the bundled U-Net that segments the lungs and the heart on radiographs."""
    return open_model(RADIOGRAPH_SEGMENTATION_DIRECTORY)


@cache
def get_default_detector() -> ModelBundle:
    """Return the bundled nodule detector, regardless of the user's and the site's settings."""
    return open_model(BUNDLED_MODELS_DIRECTORY / DEFAULT_DETECTOR_NAME)


@cache
def get_lesion_segmentation_model() -> ModelBundle:
    """Return the bundled network that segments one nodule or mass."""
    return open_model(LESION_SEGMENTATION_DIRECTORY)


@cache
def get_mass_detector() -> ModelBundle:
    """Return the bundled network that finds masses, which runs beside every nodule detector."""
    return open_model(MASS_DETECTOR_DIRECTORY)


def get_unused_model_directory(name: str) -> Path:
    """Return an unused path in the user's model directory, with `name` made valid on every file system."""
    user_directory = get_user_model_directory()
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "model"
    is_shadowed = any((path / stem).exists() for path in _get_model_search_paths() if path != user_directory)
    return find_unused_path(user_directory, f"{stem}-local" if is_shadowed or stem == NO_MODEL else stem)


def export_model(model: ModelBundle, output_path: Path) -> None:
    """Write `model` to the ZIP file `output_path`."""
    with open_atomically(output_path) as file, zipfile.ZipFile(file, "w") as archive:
        for filename in (CARD_FILENAME, WEIGHTS_FILENAME):
            archive.writestr(filename, (model.directory / filename).read_bytes())


def remove_model(model: ModelBundle) -> None:
    """Delete `model`. Raises InputError unless it is one of the user's models."""
    if not is_user_model(model):
        raise InputError(f"{model.name} is not one of your own models, so it cannot be removed.")
    shutil.rmtree(model.directory)
