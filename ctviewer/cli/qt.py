"""Initializes Qt for a command."""

import os
import sys
from typing import TYPE_CHECKING

from ctviewer.cli.startup import import_pydicom
from ctviewer.errors import InputError

if TYPE_CHECKING:
    from ctviewer.export.report import ReportDocument
    from ctviewer.services.worker_process import WorkerProcess


def import_qt(requires_display: bool) -> None:
    """Import Qt. Without a display, select its offscreen platform, or raise InputError if `requires_display`."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        if requires_display:
            raise InputError("There is no display to open a window on; see ctviewer --help for the commands.")
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    try:
        import ctviewer.ui.theme  # noqa: F401
    except ImportError as error:
        raise InputError(f"Qt cannot start ({error}); the README lists the required system libraries.") from None


def prepare_window(requires_display: bool) -> WorkerProcess:
    """Start and return the inference process, and import the window's libraries while it loads its own."""
    from ctviewer.services.inference_process import start_inference_process

    inference_process = start_inference_process()
    import_pydicom()
    import_qt(requires_display)
    return inference_process


def render_pdf(document: ReportDocument) -> bytes:
    """Return `document` as a PDF, which Qt renders."""
    import_qt(requires_display=False)
    from ctviewer.ui.pdf import render_pdf

    return render_pdf(document)
