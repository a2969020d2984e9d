"""Sets up .venv in this checkout if necessary, then runs one of these commands.

python3 dev.py run [ARGUMENTS]       `ctviewer [ARGUMENTS]`
python3 dev.py test [ARGUMENTS]      `pytest [ARGUMENTS]`
python3 dev.py package [ARGUMENTS]   packaging/build.py: builds the frozen app and its installer
python3 dev.py bench [ARGUMENTS]     benchmarks/run.py: measures speed against other programs
python3 dev.py wine [ARGUMENTS]      packaging/wine.py: runs the Windows tests or build under Wine

On Windows, type py instead of python3.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PYPROJECT_PATH = ROOT / "pyproject.toml"
CONSTRAINTS_PATH = ROOT / "constraints.txt"
VENV_DIRECTORY = ROOT / ".venv"
DOWNLOADED_PYTHON_DIRECTORY = ROOT / ".python"

COMMANDS = {
    "run": (None, ["-m", "ctviewer"]),
    "test": ("dev", ["-m", "pytest"]),
    "package": ("package", ["packaging/build.py"]),
    "bench": ("benchmark", ["benchmarks/run.py"]),
    "wine": ("wine", ["packaging/wine.py"]),
}
"""For each command, its extra in pyproject.toml and the interpreter's arguments."""

DEBIAN_PACKAGES = (
    "fonts-dejavu-core",
    "fonts-noto-cjk",
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libglib2.0-0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-image0",
    "libxcb-keysyms1",
    "libxcb-randr0",
    "libxcb-render-util0",
    "libxcb-shape0",
    "libxkbcommon-x11-0",
)
"""The libraries and fonts that Qt needs and its wheel does not contain."""

_DOWNLOAD_PYTHON_SCRIPT = """
import asyncio, sys
import rattler

version, directory = sys.argv[1:]
specs = [f"python={version}", "python-gil"]
records = asyncio.run(rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(records, directory, show_progress=False))
"""


def print_status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_setup_step(*command: str | Path) -> None:
    """Run `command` with its output on stderr, and exit if it fails. Stdout is reserved for the user's command."""
    exit_status = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
    if exit_status:
        sys.exit(f"Set-up failed: {Path(command[0]).name} exited with status {exit_status}. See its output above.")


def find_missing_debian_packages(packages: list[str]) -> list[str]:
    """Return the `packages` that no installed package is or provides. Return none on a system without apt."""
    if not shutil.which("apt-get"):
        return []
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Provides}\n"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    installed = {name for line in lines if line.startswith("installed ") for name in line.replace(",", " ").split()}
    return [package for package in packages if package not in installed]


def install_debian_packages(packages: list[str]) -> bool:
    """Install the missing `packages`, and return whether all are installed. Ask before using sudo."""
    missing_packages = find_missing_debian_packages(packages)
    if not missing_packages:
        return True
    install_command = ["apt-get", "install", "--yes", "--no-install-recommends", *missing_packages]
    prefix = ["env", "DEBIAN_FRONTEND=noninteractive"]
    if os.geteuid() != 0:
        print_status(f"System packages are missing. As root, this installs them:\n  {shlex.join(install_command)}")
        # Piped input belongs to the user's command, so only a terminal is asked.
        if not (shutil.which("sudo") and sys.stdin.isatty()):
            return False
        print_status("Run it with sudo now? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return False
        prefix = ["sudo", *prefix]
    # One unreachable third-party repository fails the update, but not the installation.
    subprocess.run([*prefix, "apt-get", "update", "--quiet"], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    run_setup_step(*prefix, *install_command)
    return True


def is_project_python(command: list[str], required_module: str) -> bool:
    """Return whether `command` starts Python `PYTHON_VERSION` and can import `required_module`."""
    if not shutil.which(command[0]):
        return False
    script = f"import sys, {required_module}; sys.exit('%d.%d' % sys.version_info[:2] != {PYTHON_VERSION!r})"
    return subprocess.run([*command, "-c", script], capture_output=True).returncode == 0


def get_venv_python(venv_directory: Path) -> Path:
    return venv_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_pip_install(python_path: Path, *arguments: str) -> None:
    """Run `pip install` with `arguments` in `python_path`, at the versions in constraints.txt."""
    options = ["--no-warn-conflicts", "--disable-pip-version-check", "--constraint", CONSTRAINTS_PATH]
    run_setup_step(python_path, "-m", "pip", "install", *options, *arguments)


def download_python() -> Path:
    """Install conda-forge's Python into .python with py-rattler, and return the interpreter's path."""
    print_status(f"Python {PYTHON_VERSION} is not installed. Downloading it from conda-forge into .python.")
    if not find_spec("ensurepip"):  # Debian packages this part of the standard library separately.
        install_debian_packages([f"python3.{sys.version_info.minor}-venv"])
    with tempfile.TemporaryDirectory() as bootstrap_directory:
        run_setup_step(sys.executable, "-m", "venv", bootstrap_directory)
        bootstrap_python = get_venv_python(Path(bootstrap_directory))
        run_pip_install(bootstrap_python, "py-rattler")
        # An interrupted download, or one made before the checkout moved, is unusable.
        shutil.rmtree(DOWNLOADED_PYTHON_DIRECTORY, ignore_errors=True)
        run_setup_step(bootstrap_python, "-c", _DOWNLOAD_PYTHON_SCRIPT, PYTHON_VERSION, DOWNLOADED_PYTHON_DIRECTORY)
    return DOWNLOADED_PYTHON_DIRECTORY / ("python.exe" if os.name == "nt" else "bin/python")


def create_venv() -> None:
    """Create .venv with Python `PYTHON_VERSION`, which may differ from the version that runs this script."""
    candidates = ([sys.executable], [f"python{PYTHON_VERSION}"], ["py", f"-{PYTHON_VERSION}"])
    python_command = next((command for command in candidates if is_project_python(command, "ensurepip")), None)
    run_setup_step(*(python_command or [download_python()]), "-m", "venv", "--clear", VENV_DIRECTORY)


def install_project(extra: str | None) -> None:
    """Install the checkout into .venv in editable mode, with its dependencies and those of `extra`."""
    python_path = get_venv_python(VENV_DIRECTORY)
    if not is_project_python([str(python_path)], "pip"):
        create_venv()
    print_status("Installing into .venv. The first installation downloads PyTorch and takes a few minutes.")
    project = tomllib.loads(PYPROJECT_PATH.read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"].get(extra, [])
    # highdicom requires pyjpegls, which needs a compiler and which ctviewer does not use. pip cannot exclude a
    # package, so highdicom is installed without its dependencies; the other requirements include the rest of them.
    run_pip_install(python_path, *(item for item in requirements if not item.startswith("highdicom")))
    run_pip_install(python_path, "--no-deps", "highdicom", "--editable", ".")


def read_marker(path: Path) -> str | None:
    return path.read_text() if path.exists() else None


def set_up_environment(extra: str | None) -> None:
    """Install what `extra` needs, unless that was done for the same checkout path and dependency files."""
    marker_path = VENV_DIRECTORY / f"installed-{extra or 'base'}"
    state = hashlib.sha256(PYPROJECT_PATH.read_bytes() + CONSTRAINTS_PATH.read_bytes() + bytes(ROOT)).hexdigest()
    system_marker_path = VENV_DIRECTORY / "installed-system"
    system_state = " ".join(DEBIAN_PACKAGES)
    is_system_ready = read_marker(system_marker_path) == system_state or install_debian_packages([*DEBIAN_PACKAGES])
    if read_marker(marker_path) != state or not get_venv_python(VENV_DIRECTORY).exists():
        install_project(extra)
        marker_path.write_text(state)
        (VENV_DIRECTORY / "installed-base").write_text(state)
    if is_system_ready and read_marker(system_marker_path) != system_state:
        system_marker_path.write_text(system_state)


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extra, python_arguments = COMMANDS[sys.argv[1]]
    set_up_environment(extra)
    command = [get_venv_python(VENV_DIRECTORY), *python_arguments, *sys.argv[2:]]
    # `run` keeps the working directory, because its arguments are the user's relative paths.
    return subprocess.run(command, cwd=ROOT if extra else None).returncode


if __name__ == "__main__":
    sys.exit(main())
