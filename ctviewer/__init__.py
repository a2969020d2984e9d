"""A viewer for chest CT and X-rays with explainable networks. For research use only."""

from os import PathLike
from typing import TYPE_CHECKING

from ctviewer.errors import InputError

if TYPE_CHECKING:
    from ctviewer.imaging.series import Series

__version__ = "0.4.0"
__all__ = ["InputError", "load"]


def load(path: str | PathLike[str]) -> list[Series]:
    """Return every series in the file, directory or archive `path`, largest first and screen captures last.

    Raises InputError, with the reason, if no series is readable.
    """
    # Imported here so that `import ctviewer.networks` needs no DICOM library.
    from ctviewer.readers.discovery import scan_paths

    return [series for _, series in scan_paths([path]).read_all()]
