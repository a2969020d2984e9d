"""Copies a model into the user's model directory, after verifying its card and its weights."""

import shutil
import zipfile
from pathlib import Path

from ctviewer.errors import InputError
from ctviewer.inference.models.bundle import CARD_FILENAME, WEIGHTS_FILENAME, ModelBundle, open_model
from ctviewer.inference.models.repository import get_unused_model_directory, open_selectable_model
from ctviewer.storage import create_atomically

_MAX_MODEL_BYTES = 2 * 2**30


def import_model(source_path: Path) -> ModelBundle:
    """Import the exported ZIP file or model directory `source_path`. On InputError, nothing has been added."""
    from ctviewer.inference.backends.selection import verify_weights  # It imports ONNX Runtime.

    directory = get_unused_model_directory(source_path.name.removesuffix(".zip"))
    with create_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        try:
            _copy_model_files(source_path, temporary_directory)
            verify_weights(open_selectable_model(temporary_directory))
        except InputError as error:
            raise InputError(str(error).replace(temporary_directory.name, source_path.name)) from None
        except zipfile.BadZipFile, KeyError, RuntimeError, FileNotFoundError:
            raise InputError(f"{source_path.name} is damaged, or is not a ctviewer model.") from None
    return open_model(directory)


def _copy_model_files(source_path: Path, output_directory: Path) -> None:
    if source_path.is_dir():
        for filename in (CARD_FILENAME, WEIGHTS_FILENAME):
            shutil.copyfile(source_path / filename, output_directory / filename)
        return
    with zipfile.ZipFile(source_path) as archive:
        members = {member.filename.rpartition("/")[2]: member for member in archive.infolist()}
        for filename in (CARD_FILENAME, WEIGHTS_FILENAME):
            if members[filename].file_size > _MAX_MODEL_BYTES:
                raise InputError(f"{source_path.name} is over the limit of {_MAX_MODEL_BYTES >> 30} GiB for a model.")
            with archive.open(members[filename]) as source, (output_directory / filename).open("wb") as output:
                shutil.copyfileobj(source, output)
