"""The log of unexpected exceptions.

An exception's message and local variables may contain a patient name or a path, so only its type and its stack
frames are written.
"""

import datetime
import platform
import traceback
from contextlib import suppress
from pathlib import Path

from ctviewer import __version__
from ctviewer.storage import get_user_data_directory, write_bytes

_MAX_LOG_CHARACTERS = 200_000
_MAX_CHAINED_EXCEPTIONS = 5


def get_error_log_path() -> Path:
    """Return the path of the log file."""
    return get_user_data_directory() / "errors.log"


def log_unexpected_error(error: BaseException) -> str:
    """Append `error` to the log, and return a message for the user."""
    message = f"An unexpected error occurred ({type(error).__name__})."
    log_path = get_error_log_path()
    with suppress(OSError):
        log_text = log_path.read_text("utf-8", "replace") if log_path.exists() else ""
        log_text += _format_log_entry(error)
        write_bytes(log_path, log_text[-_MAX_LOG_CHARACTERS:].encode())
        return f"{message} The details, which contain no patient data, are in {log_path}."
    return message


def _format_log_entry(error: BaseException) -> str:
    lines = [f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S} ctviewer {__version__}, {platform.platform()}"]
    cause: BaseException | None = error
    for _ in range(_MAX_CHAINED_EXCEPTIONS):
        if cause is None:
            break
        lines.append(f"  {type(cause).__module__}.{type(cause).__qualname__}")
        for frame, line_number in traceback.walk_tb(cause.__traceback__):
            lines.append(f"    {frame.f_globals.get('__name__')}:{line_number} in {frame.f_code.co_name}")
        cause = cause.__cause__ or cause.__context__
    return "\n".join(lines) + "\n\n"
