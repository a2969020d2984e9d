"""Exceptions for expected failures, and the formatting of their messages."""

import re

# Matches from the start of an absolute path to the message's last colon, or to its end, as a path may contain spaces.
_PATH_PATTERN = re.compile(r"(?:(?<![\w/])/|\b[A-Za-z]:[\\/]|\\\\)\S(?:.*(?=: )|.*)", re.DOTALL)


class InputError(Exception):
    """The user's input is invalid or unusable. The message is one sentence, for display to the user."""


class CancelledError(Exception):
    """Raised from a progress callback to cancel the operation that called it."""


def format_error_message(error: InputError | OSError | MemoryError) -> str:
    """Return a one-sentence message about `error` for the user."""
    if isinstance(error, OSError):
        return f"Cannot use {error.filename or 'the disk'}: {(error.strerror or str(error)).lower()}."
    return "There is not enough memory for this." if isinstance(error, MemoryError) else str(error)


def redact_paths(message: str) -> str:
    """Return `message` with absolute paths redacted, because file and directory names often identify patients."""
    return _PATH_PATTERN.sub("(path hidden)", message)
