"""The locations of the app's data, and atomic file output."""

import csv
import ctypes
import io
import ntpath
import os
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ctviewer.errors import InputError
from ctviewer.temporary_files import remove_on_exit

_PACKAGE_ROOT = Path(__file__).parent
# models/, resources/ and docs/ are inside the package in a wheel, and next to it in a checkout.
_DATA_ROOT = _PACKAGE_ROOT / "bundled" if (_PACKAGE_ROOT / "bundled").is_dir() else _PACKAGE_ROOT.parent
BUNDLED_MODELS_DIRECTORY = _DATA_ROOT / "models"
RESOURCES_DIRECTORY = _DATA_ROOT / "resources"
MANUAL_DIRECTORY = _DATA_ROOT / "docs"
BUNDLED_BACKBONES_DIRECTORY = _DATA_ROOT / "backbones"
"""Present only in the installers."""
_CSIDL_COMMON_APPDATA = 0x23
_RETRY_DELAYS_S = (0.05, 0.1, 0.2, 0.4, 0.8) if os.name == "nt" else ()
"""The delay before each retry of a rename. On Windows a virus scanner briefly locks a new file."""
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def get_user_data_directory() -> Path:
    """Return the directory of this user's records and models, and remove its group and other permissions."""
    import platformdirs

    directory = Path(os.environ.get("CTVIEWER_HOME") or platformdirs.user_data_dir("ctviewer", False))
    with suppress(OSError):  # Viewing and predicting work without it, and a later write reports the error.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (mode := directory.stat().st_mode) & 0o077:
            directory.chmod(mode & 0o700)
    return directory


def get_site_config_directory() -> Path:
    """Return the directory of site-wide settings, models and backbones.

    Environment variables are ignored, because any user can set them.
    """
    if sys.platform == "linux":
        return Path("/etc/ctviewer")
    if sys.platform == "win32":
        path_buffer = ctypes.create_unicode_buffer(1024)
        ctypes.windll.shell32.SHGetFolderPathW(None, _CSIDL_COMMON_APPDATA, None, 0, path_buffer)
        return Path(path_buffer.value or "C:/ProgramData", "ctviewer")
    return Path("/Library/Application Support/ctviewer")


def validate_output_path(output_path: Path, overwrite: bool, input_paths: Iterable[Path] = ()) -> None:
    """Raise InputError if `output_path` is a non-empty file and is in `input_paths`, or `overwrite` is False."""
    if not (output_path.is_file() and output_path.stat().st_size):
        return
    if any(input_path.exists() and input_path.samefile(output_path) for input_path in input_paths):
        raise InputError(f"Output path {output_path} is also an input path; specify a different output path.")
    if not overwrite:
        raise InputError(f"{output_path} already exists; specify a different output path, or add --overwrite.")


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a new directory, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    with remove_on_exit(temporary_path):
        yield temporary_path
        if temporary_path.is_dir() and path.is_dir():
            path.rmdir()  # Windows cannot rename onto a directory, even an empty one.
        for delay_s in (*_RETRY_DELAYS_S, None):
            try:
                temporary_path.replace(path)
                break
            except OSError as error:
                if delay_s is None or not isinstance(error, PermissionError):
                    # Report `path`, because the user never specified `temporary_path`.
                    raise OSError(error.errno, error.strerror, str(path)) from None
                time.sleep(delay_s)


def _open_anonymous_file(directory: Path) -> int | None:
    """Return the descriptor of an O_TMPFILE file in `directory`, which does not outlive a killed process.

    Returns None where that is unsupported: only native Linux file systems implement it.
    """
    with suppress(AttributeError, OSError):
        return os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666) if os.path.isdir("/proc/self/fd") else None
    return None


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only after it is completely written and synced to disk."""
    with create_atomically(path) as temporary_path:
        descriptor = _open_anonymous_file(path.parent)
        with open(temporary_path if descriptor is None else descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if descriptor is not None:
                # With a directory descriptor, which an absolute path overrides, Python calls linkat and follows links.
                os.link(f"/proc/self/fd/{descriptor}", temporary_path, src_dir_fd=descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with open_atomically(path) as file:
        file.write(content)


def find_unused_path(directory: Path, stem: str, extension: str = "") -> Path:
    """Return an unused path in `directory`. `stem` is numbered if it exists or is reserved on Windows, like con."""
    path = directory / f"{stem}{extension}"
    number = 1
    while path.exists() or (number == 1 and ntpath.isreserved(path.name)):
        number += 1
        path = directory / f"{stem}-{number}{extension}"
    return path


def _escape_formula(cell: object) -> object:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES) else cell


def write_csv(path: Path, rows: Iterable[Iterable[object]], encoding: str = "utf-8") -> None:
    """Write `rows` to `path` atomically as CSV, with formulas escaped."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    write_bytes(path, text.getvalue().encode(encoding, "replace"))
