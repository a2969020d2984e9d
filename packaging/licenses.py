"""Collects the license of every package in the frozen app."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import python_libraries

_LICENSE_FILE_PATTERN = re.compile(r"(licen[cs]e|copying|notice|copyright|eula)", re.IGNORECASE)
_STATIC_TEXT_DIRECTORY = Path(__file__).parent / "licence-texts"


@dataclass(frozen=True)
class PackageLicense:
    package_name: str
    index_label: str
    """The package as INDEX.txt names it, with its version where that is known."""
    declared_license: str
    text_paths: list[Path]


def is_gpl_only(declared_license: str) -> bool:
    return bool(re.search(r"(?<!L)GPL", declared_license)) and not re.search("LGPL|GCC-exception", declared_license)


def _get_declared_license(distribution: metadata.Distribution) -> str:
    fields = distribution.metadata
    classifiers = [item for item in fields.get_all("Classifier") or () if item.startswith("License")]
    classifier_names = "; ".join(classifier.rpartition(":: ")[2] for classifier in classifiers)
    return (
        fields.get("License-Expression")
        or classifier_names
        or (fields.get("License") or "see its files").splitlines()[0]
    )


def _get_python_license() -> PackageLicense:
    text_paths = [Path(sysconfig.get_path("stdlib"), "LICENSE.txt"), Path(sys.base_prefix, "LICENSE.txt")]
    return PackageLicense("Python", f"Python {sys.version.split()[0]}", "PSF-2.0", text_paths)


def _find_distribution_licenses(bundled_paths: set[str]) -> Iterator[PackageLicense]:
    for distribution in sorted(metadata.distributions(), key=lambda distribution: distribution.name.lower()):
        paths = {file: os.path.normpath(str(distribution.locate_file(file))) for file in distribution.files or ()}
        if distribution.name == "ctviewer" or bundled_paths.isdisjoint(paths.values()):
            continue
        text_paths = [
            Path(path)
            for file, path in paths.items()
            if _LICENSE_FILE_PATTERN.search(str(file)) and ".py" not in file.suffix
        ]
        index_label = f"{distribution.name} {distribution.version}"
        yield PackageLicense(distribution.name, index_label, _get_declared_license(distribution), text_paths)


def _find_conda_licenses(bundled_paths: set[str]) -> Iterator[PackageLicense]:
    for package in python_libraries.find_conda_packages(bundled_paths):
        index_label = f"{package.name} {package.version}, from conda-forge"
        yield PackageLicense(package.name, index_label, package.declared_license, package.license_paths)


def _find_debian_licenses(bundled_paths: set[str]) -> Iterator[PackageLicense]:
    patterns = [f"*/{Path(path).name}" for path in bundled_paths if path.startswith(("/lib", "/usr/lib"))]
    if not patterns:
        return
    search_output = subprocess.run(["dpkg", "--search", *patterns], capture_output=True, text=True).stdout
    for name in dict.fromkeys(re.findall(r"^([\w.+-]+):", search_output, re.MULTILINE)):
        yield PackageLicense(name, name, "see its file", [Path("/usr/share/doc", name, "copyright")])


def validate_license(package: PackageLicense) -> None:
    """Exit if `package` is available only under the GPL."""
    # PyInstaller's license has an exception for the programs that it builds.
    if is_gpl_only(package.declared_license) and not package.package_name.lower().startswith("pyinstaller"):
        sys.exit(f"Cannot ship {package.package_name}: its license is {package.declared_license!r}, which is GPL-only.")


def write_licenses(source_paths: Iterable[str], output_directory: Path) -> None:
    """Write the license of each package that owns one of `source_paths`, and an index, to `output_directory`.

    Exits if a package is available only under the GPL.
    """
    bundled_paths = {os.path.normpath(path) for path in source_paths if path}
    packages = [
        _get_python_license(),
        *_find_distribution_licenses(bundled_paths),
        *_find_conda_licenses(bundled_paths),
        *_find_debian_licenses(bundled_paths),
    ]
    texts = defaultdict(list)
    for package in packages:
        validate_license(package)
        texts[package.package_name] += [path.read_bytes() for path in package.text_paths if path.is_file()]
    shutil.copytree(_STATIC_TEXT_DIRECTORY, output_directory, dirs_exist_ok=True)
    for package_name, contents in texts.items():
        if contents:
            (output_directory / f"{package_name}.txt").write_bytes(b"\n\n".join(contents))
    index_lines = [f"{package.index_label}: {package.declared_license}\n" for package in packages]
    (output_directory / "INDEX.txt").write_text("".join(index_lines), "utf-8")
