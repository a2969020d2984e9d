"""The build's output paths, and the steps that all installers share."""

import hashlib
import shlex
import subprocess
import tomllib
from pathlib import Path

PACKAGING_DIRECTORY = Path(__file__).resolve().parent
ROOT = PACKAGING_DIRECTORY.parent
BUILD_DIRECTORY = ROOT / "build"
STAGING_DIRECTORY = BUILD_DIRECTORY / "stage"
DIST_DIRECTORY = ROOT / "dist"
LINUX_APP_DIRECTORY = DIST_DIRECTORY / "ctviewer"
WINDOWS_APP_DIRECTORY = DIST_DIRECTORY / "windows" / "ctviewer"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def run_command(*command: object) -> str:
    """Run `command` and return its stdout. Raise CalledProcessError if it fails."""
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def compute_size_mb(path: Path) -> int:
    """Return the size of the file or directory tree at `path`, without following symbolic links."""
    return sum(entry.lstat().st_size for entry in (path, *path.rglob("*"))) // 10**6


def format_installer_stem(has_cuda: bool) -> str:
    return f"ctviewer-{VERSION}-cuda" if has_cuda else f"ctviewer-{VERSION}"


def sign_file(sign_command: str | None, path: Path) -> None:
    """Run `sign_command`, if given, with `path` substituted for $f."""
    if sign_command:
        run_command(*(argument.replace("$f", str(path)) for argument in shlex.split(sign_command)))


def write_checksums() -> None:
    """Write dist/SHA256SUMS for all installers in dist."""
    lines = []
    for path in sorted(DIST_DIRECTORY.iterdir()):
        if path.suffix in (".deb", ".msi"):
            with path.open("rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    (DIST_DIRECTORY / "SHA256SUMS").write_text("".join(lines), newline="\n")


def print_sizes(*paths: Path) -> None:
    for path in paths:
        print(f"{path}: {compute_size_mb(path):,} MB")
