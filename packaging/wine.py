"""Runs Windows' Python with the project's dependencies under Wine, for tests and builds on a Linux machine.

    python3 dev.py wine test [ARGUMENTS]   runs the tests
    python3 dev.py wine package            builds the Windows app and its installer
    python3 dev.py wine check              installs that in a new prefix, tests it, upgrades it and uninstalls it
    python3 dev.py wine python ARGUMENTS   runs python.exe

It needs micromamba, and Debian 12's wine, wine64, binutils-mingw-w64-x86-64, wixl, msitools, xvfb and fonts-liberation.
Its files are in build/wine.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from artifacts import PACKAGING_DIRECTORY, ROOT, run_command
from wine_prefix import PYTHON_DIRECTORY, PYTHON_VERSION, WINE_DIRECTORY, WinePrefix, to_windows_path

TEST_ENVIRONMENT = {
    "CTVIEWER_DEVICE": "cpu",  # Otherwise each test would first probe Wine's emulated GPU.
    "WINEPATH": to_windows_path(PYTHON_DIRECTORY / "Library" / "bin"),
    "OPENSSL_CONF": to_windows_path(Path("/etc/ssl/openssl.cnf")),
    # Wine passes a QT_ variable to the program only if its name has this prefix.
    "WINEQT_QPA_FONTDIR": to_windows_path(Path("/usr/share/fonts/truetype/liberation")),
}


def install_dependencies() -> None:
    """Install the Windows wheels with uv; pip would evaluate environment markers for Linux."""
    site_packages = PYTHON_DIRECTORY / "Lib" / "site-packages"
    pyproject_path = ROOT / "pyproject.toml"
    constraints_path = ROOT / "constraints.txt"
    marker_path = WINE_DIRECTORY / "installed"
    state = pyproject_path.read_text() + constraints_path.read_text()
    if marker_path.exists() and marker_path.read_text() == state:
        return
    shutil.rmtree(PYTHON_DIRECTORY / "lib", ignore_errors=True)  # micromamba's Linux layout, which would hide Lib.
    (PYTHON_DIRECTORY / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # Optional, and it calls functions Wine 8 lacks.
    platform_options = ("--python-platform", "windows", "--python-version", PYTHON_VERSION, "--only-binary", ":all:")
    target_options = ("--python", sys.executable, "--target", site_packages, "--constraints", constraints_path)
    requirements = ("--requirements", pyproject_path, "--extra", "dev", "--extra", "package")
    run_command(sys.executable, "-m", "uv", "pip", "install", *platform_options, *target_options, *requirements)
    # Wine 8 lacks CopyFile2, which shutil uses only where it exists.
    (site_packages / "ctviewer.pth").write_text(
        f"{to_windows_path(ROOT)}\nimport _winapi; vars(_winapi).pop('CopyFile2', None)\n"
    )
    marker_path.write_text(state)


def run_windows_python(*arguments: str) -> int:
    prefix = WinePrefix(WINE_DIRECTORY / "prefix")
    try:
        prefix.initialize_windows()
        install_dependencies()
        return prefix.run_program(to_windows_path(PYTHON_DIRECTORY / "python.exe"), *arguments).returncode
    finally:
        prefix.stop_server()


def run_packaging_script(file_name: str, *arguments: str) -> int:
    return subprocess.run([sys.executable, PACKAGING_DIRECTORY / file_name, *arguments]).returncode


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in ("test", "package", "check", "python"):
        sys.exit(__doc__)
    if "DISPLAY" not in os.environ:
        return subprocess.run(["xvfb-run", "--auto-servernum", sys.executable, *sys.argv]).returncode
    action, *arguments = sys.argv[1:]
    match action:
        case "test":
            os.environ.update(TEST_ENVIRONMENT)
            return run_windows_python("-m", "pytest", *arguments)
        case "package":
            return run_windows_python("packaging/build.py") or run_packaging_script("msi.py", *arguments)
        case "check":
            return run_packaging_script("check_installer.py")
        case _:
            return run_windows_python(*arguments)


if __name__ == "__main__":
    sys.exit(main())
