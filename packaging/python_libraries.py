"""The shared libraries that a Linux build takes from the Python installation's prefix, as with conda-forge's Python.

Each has a symbol table and several names. PyInstaller would copy it once for each name it sees, and omit the others.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from artifacts import run_command

TocEntry = tuple[str, str, str]
"""An entry of PyInstaller's table of contents: destination, source path and type code."""
PYTHON_PREFIX = Path(sys.base_prefix).resolve()


def find_prefix_libraries(entries: list[TocEntry]) -> dict[str, Path]:
    """Map each name by which `entries` refer to a library in `PYTHON_PREFIX` to that library's resolved path."""
    if sys.platform != "linux" or Path("/usr") == PYTHON_PREFIX:
        return {}
    binaries = {name: source for name, source, type_code in entries if type_code in ("BINARY", "EXTENSION")}
    # PyInstaller takes the first library with a given name, which may be the system's older one, as with expat.
    ldd_output = subprocess.run(["ldd", *binaries.values()], capture_output=True, text=True).stdout
    libraries = {}
    for name, path in [*binaries.items(), *re.findall(r"(\S+) => (/.+) \(0x", ldd_output)]:
        resolved_path = Path(path).resolve()
        if resolved_path.parent == PYTHON_PREFIX / "lib":
            libraries[name] = resolved_path
    aliases = {link.name: link.resolve() for link in PYTHON_PREFIX.glob("lib/*.so.*")}
    return libraries | {name: path for name, path in aliases.items() if path in libraries.values()}


def deduplicate_libraries(
    entries: list[TocEntry], libraries: dict[str, Path], output_directory: Path
) -> list[TocEntry]:
    """Return `entries` with each of `libraries` stripped into `output_directory`, and a symbolic link per alias."""
    output_directory.mkdir(parents=True, exist_ok=True)
    entries_by_name = {entry[0]: entry for entry in entries}
    for name, path in libraries.items():
        entries_by_name[name] = (name, os.path.relpath(path.name, Path(name).parent), "SYMLINK")
    for path in set(libraries.values()):
        stripped_path = output_directory / path.name
        run_command("strip", "--strip-unneeded", "-o", stripped_path, path)
        entries_by_name[path.name] = (path.name, str(stripped_path), "BINARY")
    return list(entries_by_name.values())


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    declared_license: str
    license_paths: list[Path]


def find_conda_packages(source_paths: set[str]) -> list[CondaPackage]:
    """Return the conda packages that own any of `source_paths`."""
    resolved_paths = {Path(path).resolve() for path in source_paths}
    packages = []
    for record_path in sorted(PYTHON_PREFIX.glob("conda-meta/*.json")):
        record = json.loads(record_path.read_bytes())
        if not resolved_paths.isdisjoint(PYTHON_PREFIX / file for file in record["files"]):
            license_paths = sorted(Path(record["extracted_package_dir"], "info", "licenses").rglob("*"))
            declared_license = record.get("license", "see its file")
            packages.append(CondaPackage(record["name"], record["version"], declared_license, license_paths))
    return packages
