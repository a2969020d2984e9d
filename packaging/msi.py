"""Builds the Windows installer from dist/windows/ctviewer, on Linux, with wixl.

python3 packaging/msi.py [--sign COMMAND]
"""

import argparse
import os
import sys
import uuid
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import pefile
from artifacts import (
    BUILD_DIRECTORY,
    DIST_DIRECTORY,
    PACKAGING_DIRECTORY,
    VERSION,
    WINDOWS_APP_DIRECTORY,
    format_installer_stem,
    print_sizes,
    run_command,
    sign_file,
    write_checksums,
)

WINDOWS_SYSTEM_DLLS = """
advapi32 authz bcrypt bcryptprimitives cfgmgr32 comctl32 comdlg32 crypt32 d2d1 d3d9 d3d11 d3d12 dbghelp dnsapi dwmapi
dwrite dxgi gdi32 icuuc imagehlp imm32 iphlpapi kernel32 mf mfplat mfreadwrite mpr mscms msvcrt ncrypt netapi32 ntdll
ole32 oleaut32 opengl32 pdh powrprof propsys psapi rpcrt4 secur32 setupapi shcore shell32 shlwapi ucrtbase
uiautomationcore user32 userenv uxtheme version winhttp wininet winmm winspool wintrust ws2_32 wsock32 wtsapi32
""".split()  # noqa: SIM905
"""The DLLs of Windows 10 that the app may import, besides the API sets. The C++ runtime is not among them."""


def read_imported_dlls(binary_path: Path) -> list[str]:
    """Return the lowercase stem of each DLL in the import table of `binary_path`."""
    import_directory = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
    with pefile.PE(binary_path, fast_load=True) as binary:
        binary.parse_data_directories([import_directory], import_dllnames_only=True)
        return [Path(entry.dll.decode().lower()).stem for entry in getattr(binary, "DIRECTORY_ENTRY_IMPORT", ())]


def find_missing_dlls(app_directory: Path) -> dict[str, str]:
    """Map each imported DLL that is neither in `app_directory` nor part of Windows to a file that imports it."""
    binary_paths = [path for path in app_directory.rglob("*") if path.suffix.lower() in (".dll", ".pyd", ".exe")]
    available_dlls = {path.stem.lower() for path in binary_paths} | set(WINDOWS_SYSTEM_DLLS)
    return {
        dll: path.name
        for path in binary_paths
        for dll in read_imported_dlls(path)
        if dll not in available_dlls and not dll.startswith("api-ms-win-")
    }


def _build_file_fragment(app_directory: Path) -> Element:
    """Return a WiX fragment that lists the files of `app_directory`, with one component for each directory."""
    root = Element("Wix", xmlns="http://schemas.microsoft.com/wix/2006/wi")
    fragment = SubElement(root, "Fragment")
    directory_elements = {app_directory: SubElement(fragment, "DirectoryRef", Id="INSTALLDIR")}
    component_group = SubElement(fragment, "ComponentGroup", Id="Files")

    def compute_guid(path: Path) -> uuid.UUID:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"ctviewer/{path.relative_to(app_directory).as_posix()}")

    for directory, _, file_names in app_directory.walk():
        guid = compute_guid(directory)
        if directory != app_directory:
            parent = directory_elements[directory.parent]
            directory_elements[directory] = SubElement(parent, "Directory", Id=f"d{guid.hex}", Name=directory.name)
        if file_names:
            component_id = f"c{guid.hex}"
            component = SubElement(
                directory_elements[directory], "Component", Id=component_id, Guid=str(guid).upper(), Win64="yes"
            )
            SubElement(component_group, "ComponentRef", Id=component_id)
            for path in sorted(directory / name for name in file_names):
                # wixl accepts only relative source paths.
                source = os.path.relpath(path)
                SubElement(component, "File", Id=f"f{compute_guid(path).hex}", Name=path.name, Source=source)
            component[0].set("KeyPath", "yes")
    return root


def build_installer(app_directory: Path, version: str, output_path: Path) -> None:
    """Write an MSI of `version` that installs all files of `app_directory` to `output_path`."""
    fragment_path = BUILD_DIRECTORY / "files.wxs"
    ElementTree(_build_file_fragment(app_directory)).write(fragment_path, "utf-8", xml_declaration=True)
    icon_path = os.path.relpath(WINDOWS_APP_DIRECTORY / "ctviewer.ico")
    definitions = ("-D", f"Version={version}", "-D", f"Icon={icon_path}")
    source_paths = (PACKAGING_DIRECTORY / "windows" / "ctviewer.wxs", fragment_path)
    run_command("wixl", "--arch", "x64", *definitions, "--output", output_path, *source_paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sign", metavar="COMMAND", help="signs the executables and the MSI, with $f for the path")
    sign_command = parser.parse_args().sign
    if missing_dlls := find_missing_dlls(WINDOWS_APP_DIRECTORY):
        descriptions = [f"{dll} (imported by {importer})" for dll, importer in missing_dlls.items()]
        sys.exit(f"DLLs missing from {WINDOWS_APP_DIRECTORY}: {', '.join(descriptions)}")
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    for executable in WINDOWS_APP_DIRECTORY.glob("*.exe"):
        sign_file(sign_command, executable)
    has_cuda = any(WINDOWS_APP_DIRECTORY.rglob("torch_cuda.dll"))
    installer_path = DIST_DIRECTORY / f"{format_installer_stem(has_cuda)}.msi"
    build_installer(WINDOWS_APP_DIRECTORY, VERSION, installer_path)
    sign_file(sign_command, installer_path)
    write_checksums()
    print_sizes(WINDOWS_APP_DIRECTORY, installer_path)


if __name__ == "__main__":
    main()
