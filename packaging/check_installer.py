"""Installs the MSI under Wine, smoke-tests the app, upgrades it and uninstalls it: `dev.py wine check`.

The Wine prefix is new, has neither Python nor Wine's C++ runtime, and has a non-ASCII user name.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path

from artifacts import DIST_DIRECTORY, VERSION
from check import check_app, print_duration, require_condition
from msi import build_installer
from wine_prefix import WINE_DIRECTORY, WinePrefix, to_windows_path

PREFIX = WinePrefix(WINE_DIRECTORY / "clean", "Zo\u00eb \u0141\u0105cka")
DRIVE_C = PREFIX.directory / "drive_c"


def run_msiexec(flag: str, installer_path: Path, *properties: str) -> None:
    exit_status = PREFIX.run_program("msiexec", flag, to_windows_path(installer_path), "/qn", *properties).returncode
    require_condition(exit_status == 0, f"msiexec {flag} {installer_path.name} exited with status {exit_status}.")


def find_installed_files(name: str) -> list[Path]:
    return list(DRIVE_C.rglob(name))


def is_registered() -> bool:
    """Return whether the app has both its Start menu shortcut and its "Open with" registry key."""
    open_command = PREFIX.run_program("reg", "query", r"HKCR\ctviewer.image\shell\open\command", echo=False).stdout
    return "ctviewer-window.exe" in open_command and bool(find_installed_files("ctviewer.lnk"))


def run_installed_app(*arguments: object) -> dict:
    """Run the installed ctviewer.exe with `arguments`, and return its JSON output."""
    start_s = time.perf_counter()
    command = [find_installed_files("ctviewer.exe")[0], *arguments, "--json"]
    windows_command = [to_windows_path(item) if isinstance(item, Path) else item for item in command]
    process = PREFIX.run_program(*windows_command, echo=False)
    output = process.stdout
    require_condition(process.returncode == 0, f"{arguments[0]} exited with status {process.returncode}:\n{output}")
    print_duration(arguments[0], start_s)
    return json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]


def build_stub_installer(version: str, file_name: str, output_directory: Path) -> Path:
    """Build an MSI of `version` that installs only a placeholder named `file_name`."""
    app_directory = output_directory / version
    app_directory.mkdir()
    (app_directory / file_name).write_text(f"Placeholder for version {version}.")
    installer_path = output_directory / f"{version}.msi"
    build_installer(app_directory, version, installer_path)
    return installer_path


def check_upgrade_from(previous_installer: Path) -> None:
    run_msiexec("/i", previous_installer)
    require_condition(find_installed_files("stale.dll"), "The previous version's stale.dll was not installed.")
    run_msiexec("/i", DIST_DIRECTORY / f"ctviewer-{VERSION}.msi")
    executable_count = len(find_installed_files("ctviewer.exe"))
    require_condition(executable_count == 1, f"Expected one ctviewer.exe after the upgrade, found {executable_count}.")
    require_condition(is_registered(), "The upgrade did not create the shortcut and the registry key.")
    require_condition(not find_installed_files("stale.dll"), "The upgrade left the previous version's stale.dll.")


def check_launcher(work_directory: Path) -> None:
    launcher_path = find_installed_files("ctviewer.exe")[0].with_name("ctviewer-window.exe")
    screenshot_path = work_directory / "launched.png"
    PREFIX.run_program(
        to_windows_path(launcher_path), "screenshot", "--demo", "--out", to_windows_path(screenshot_path)
    )
    require_condition(screenshot_path.exists(), "ctviewer-window.exe wrote no screenshot.")


def check_upgrade_and_uninstall(next_installer: Path) -> None:
    (records_path,) = find_installed_files("records.sqlite")
    expected_records = records_path.read_bytes()
    run_msiexec("/i", next_installer)
    require_condition(not find_installed_files("ctviewer-window.exe"), "The upgrade left ctviewer-window.exe.")
    run_msiexec("/x", next_installer)
    require_condition(not find_installed_files("ctviewer.exe"), "Uninstalling left ctviewer.exe.")
    require_condition(not is_registered(), "Uninstalling left the shortcut and the registry key.")
    run_msiexec("/i", next_installer, "MSIINSTALLPERUSER=1")
    print(f"Per-user installation directory: {find_installed_files('ctviewer.exe')[0].parent.relative_to(DRIVE_C)}")
    run_msiexec("/x", next_installer)
    require_condition(not find_installed_files("ctviewer.exe"), "Uninstalling for one user left ctviewer.exe.")
    require_condition(
        records_path.read_bytes() == expected_records, "Upgrading or uninstalling changed records.sqlite."
    )


def main() -> None:
    shutil.rmtree(PREFIX.directory, ignore_errors=True)
    PREFIX.initialize_windows()
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_upgrade_from(build_stub_installer("0.0.1", "stale.dll", Path(temporary_directory)))
        work_directory = DRIVE_C / "users" / PREFIX.user_name / "Bef\u00fcnde"
        work_directory.mkdir()
        check_app(run_installed_app, work_directory)
        check_launcher(work_directory)
        check_upgrade_and_uninstall(build_stub_installer("99.0.0", "ctviewer.exe", Path(temporary_directory)))
    print("The installer passed all checks.")


if __name__ == "__main__":
    try:
        main()
    finally:
        PREFIX.stop_server()
