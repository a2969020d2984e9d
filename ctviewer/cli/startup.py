"""Reduces the start-up time of a command."""

import sys


def import_pydicom() -> None:
    """Import pydicom without requests and tqdm, which only download its test data and take half of its import time."""
    blocked_modules = [name for name in ("requests", "tqdm") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_modules))  # type: ignore[arg-type]
    try:
        import pydicom  # noqa: F401
    finally:
        for name in blocked_modules:
            del sys.modules[name]
