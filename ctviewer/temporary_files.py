"""Temporary files and directories, and their removal after a crash."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DIRECTORY_PREFIX = "ctviewer-scratch-"
_CLEANUP_RECORD_NAME = "draft.txt"
"""A file in a temporary directory that contains the path to remove if the owning process is killed."""


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a temporary directory that only this user can read. Its name includes the PID, to identify orphans."""
    with tempfile.TemporaryDirectory(prefix=f"{_DIRECTORY_PREFIX}{os.getpid()}-") as directory:
        yield Path(directory)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def remove_on_exit(path: Path) -> Iterator[None]:
    """Remove the file or directory `path` on exit. If the process is killed, the next orphan cleanup removes it."""
    with create_temporary_directory() as directory:
        (directory / _CLEANUP_RECORD_NAME).write_bytes(bytes(path.absolute()))
        try:
            yield
        finally:
            _remove_path(path)


def remove_orphaned_files() -> None:
    """Remove the temporary files of this user's processes that no longer exist."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*"):
        import psutil

        process_id = directory.name.removeprefix(_DIRECTORY_PREFIX).partition("-")[0]
        with suppress(OSError):
            # The parent directory is world-writable, and another user's record must not select what is deleted.
            is_owner = os.name == "nt" or directory.lstat().st_uid == os.getuid()
            if is_owner and process_id.isdecimal() and not psutil.pid_exists(int(process_id)):
                record_path = directory / _CLEANUP_RECORD_NAME
                if record_path.is_file() and (orphan_path := record_path.read_bytes()):
                    _remove_path(Path(os.fsdecode(orphan_path)))
                shutil.rmtree(directory)
