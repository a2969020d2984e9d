"""A Wine prefix that emulates Windows 10, with stubs for the DLLs that Wine 8 lacks."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from artifacts import BUILD_DIRECTORY, ROOT, run_command

WINE_DIRECTORY = Path(os.environ.get("CTVIEWER_WINE") or BUILD_DIRECTORY / "wine")
PYTHON_DIRECTORY = WINE_DIRECTORY / "python"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
_ICU_DIRECTORY = WINE_DIRECTORY / "icu"
_WINE_EXECUTABLE = "/usr/lib/wine/wine64"
_WINESERVER_EXECUTABLE = "/usr/lib/wine/wineserver"
_CPP_RUNTIME_DLLS = "msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1,vcomp140,concrt140"
"""Wine's built-in C++ runtime is disabled: it would hide a missing DLL, and it misreads UTF-8 paths."""
_BINUTILS_PREFIX = "x86_64-w64-mingw32-"
_RETURN_ZERO_SYMBOL = "return_zero"


def to_windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _install_conda_package(spec: str, directory: Path) -> None:
    """Install conda-forge's Windows build of `spec` into `directory`, unless that is already an environment."""
    if not (directory / "conda-meta").exists():
        channel_options = ("--override-channels", "--channel", "conda-forge", "--platform", "win-64")
        run_command("micromamba", "create", "--quiet", "--yes", *channel_options, "--prefix", directory, spec)


@dataclass(frozen=True)
class WinePrefix:
    directory: Path
    user_name: str = "reader"

    @property
    def system_directory(self) -> Path:
        return self.directory / "drive_c" / "windows" / "system32"

    @property
    def environment(self) -> dict[str, str]:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "HF_HUB_ETAG"))
        }
        return inherited | {
            "WINEPREFIX": str(self.directory),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": f"ucrtbase,mscms=n,b;{_CPP_RUNTIME_DLLS}=n;mscoree,mshtml,winemenubuilder.exe=",
            "USER": self.user_name,
            "LC_ALL": "C.UTF-8",
            "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine 8 reports success for symbolic links without creating them.
            "KMP_AFFINITY": "disabled",  # OpenMP would call a NUMA function that Wine 8 lacks.
        }

    def run_program(self, *arguments: object, echo: bool = True) -> subprocess.CompletedProcess[str]:
        """Run the Windows command line `arguments` and capture its output, also printing it if `echo` is True."""
        self._start_server()
        command = [_WINE_EXECUTABLE, *map(str, arguments)]
        # Python under Wine accepts only pipes as its standard streams.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        output_lines = []
        with subprocess.Popen(command, env=self.environment, cwd=ROOT, errors="replace", **streams) as process:
            process.stdin.close()
            for line in process.stdout:
                output_lines.append(line)
                if echo:
                    print(line, end="", flush=True)
        return subprocess.CompletedProcess(command, process.returncode, "".join(output_lines))

    def _start_server(self) -> None:
        """Start Wine's background processes, which would hold a program's pipes open if that program started them."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for command in ([_WINESERVER_EXECUTABLE, "--persistent"], [_WINE_EXECUTABLE, "cmd", "/c", "exit"]):
            subprocess.run(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def stop_server(self) -> None:
        subprocess.run([_WINESERVER_EXECUTABLE, "--kill"], env=self.environment)

    def initialize_windows(self) -> None:
        """Configure the prefix as Windows 10, and download Windows' Python. Does nothing the second time."""
        if (self.system_directory / "icuuc.dll").exists():
            return
        _install_conda_package(f"python={PYTHON_VERSION}", PYTHON_DIRECTORY)
        _install_conda_package("icu", _ICU_DIRECTORY)
        self.run_program("winecfg", "-v", "win10")
        font_key = r"HKCU\Software\Wine\Fonts\Replacements"
        for font in ("Segoe UI", "Tahoma"):
            self.run_program("reg", "add", font_key, "/f", "/v", font, "/d", "Liberation Sans", echo=False)
        (self.system_directory / "ucrtbase.dll").unlink()
        shutil.copy(PYTHON_DIRECTORY / "ucrtbase.dll", self.system_directory)
        self._build_stub_dll("bcryptprimitives", {"ProcessPrng": "advapi32.SystemFunction036"})
        color_functions = ("OpenColorProfileW", "GetColorProfileFromHandle", "CloseColorProfile", "WcsCreateIccProfile")
        self._build_stub_dll("mscms", dict.fromkeys(color_functions, _RETURN_ZERO_SYMBOL))
        self._install_icu()

    def _install_icu(self) -> None:
        """Install conda-forge's ICU, whose symbols have a version suffix, behind Windows' unversioned names."""
        for dll_path in _ICU_DIRECTORY.glob("Library/bin/icu[ud][ct][0-9]*.dll"):
            shutil.copy(dll_path, self.system_directory)
        (icu_path,) = self.system_directory.glob("icuuc[0-9]*.dll")
        icu_version = icu_path.stem.removeprefix("icuuc")
        export_table = run_command(f"{_BINUTILS_PREFIX}objdump", "-p", icu_path)
        names = re.findall(rf"\] (\w+)_{icu_version}$", export_table, re.MULTILINE)
        self._build_stub_dll("icuuc", {name: f"{icu_path.stem}.{name}_{icu_version}" for name in names})

    def _build_stub_dll(self, dll_name: str, exports: dict[str, str]) -> None:
        """Build `dll_name`. `exports` maps each function to one of another DLL, or to `_RETURN_ZERO_SYMBOL`."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            definition_path = Path(temporary_directory, "exports.def")
            export_lines = "".join(f"{name}={target}\n" for name, target in exports.items())
            definition_path.write_text(f"LIBRARY {dll_name}.dll\nEXPORTS\n{export_lines}")
            object_path = Path(temporary_directory, "code.o")
            assembly = f".global {_RETURN_ZERO_SYMBOL}\n{_RETURN_ZERO_SYMBOL}:\nmovq $0, %rax\nret\n"
            subprocess.run([f"{_BINUTILS_PREFIX}as", "-o", object_path], input=assembly, text=True, check=True)
            dll_path = self.system_directory / f"{dll_name}.dll"
            dll_path.unlink(missing_ok=True)
            run_command(f"{_BINUTILS_PREFIX}ld", "-shared", "--entry=0", "-o", dll_path, definition_path, object_path)
