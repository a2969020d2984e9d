# The one-directory frozen app. build.py prepares build/stage and runs this.
import sys

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules, copy_metadata

sys.path.insert(0, SPECPATH)
import contents
import licenses
import python_libraries
from artifacts import ROOT, STAGING_DIRECTORY

bundled_directories = (ROOT / "models", ROOT / "resources", ROOT / "docs", STAGING_DIRECTORY / "backbones")
analysis = Analysis(
    ["launch.py"],
    pathex=[str(ROOT)],
    datas=[
        *((str(directory), f"ctviewer/bundled/{directory.name}") for directory in bundled_directories),
        *collect_data_files("highdicom", includes=["**/*.json", "**/*.icc"]),
        *(entry for name in contents.DISTRIBUTIONS_WITH_METADATA for entry in copy_metadata(name)),
    ],
    # timm imports torchvision, which loads its operators by file name.
    binaries=[
        *collect_dynamic_libs("torchvision", search_patterns=["_C*.so", "_C*.pyd"]),
        *collect_dynamic_libs("onnxruntime_ep_webgpu"),
    ],
    hooksconfig={"matplotlib": {"backends": ["Agg", "svg"]}},
    # Tracing a new model reads the source of ONNX Script's functions.
    module_collection_mode={"onnxscript": "pyz+py"},
    hiddenimports=[
        *contents.HIDDEN_IMPORTS,
        *(module for package in contents.DYNAMICALLY_IMPORTED_PACKAGES for module in collect_submodules(package)),
    ],
    excludes=contents.EXCLUDED_MODULES,
)
if sys.platform == "linux":
    analysis.exclude_system_libraries(contents.BUNDLED_SYSTEM_LIBRARIES)
entries = [entry for entry in analysis.binaries + analysis.datas if not contents.is_excluded(entry[0])]
destinations = {destination for destination, _, _ in entries}
# A symbolic link is dropped with its target.
entries = [entry for entry in entries if entry[2] != "SYMLINK" or entry[1] in destinations]
libraries = python_libraries.find_prefix_libraries(entries)
source_paths = [*(source for _, source, _ in entries + analysis.pure), *map(str, libraries.values())]
licenses.write_licenses(source_paths, STAGING_DIRECTORY / "licences")
entries = python_libraries.deduplicate_libraries(entries, libraries, STAGING_DIRECTORY / "libraries")

exe_options = {"exclude_binaries": True, "upx": False}
launchers = []
if sys.platform == "win32":
    # Only a console executable can print, and only a windowed one starts without a console window.
    exe_options["icon"] = str(STAGING_DIRECTORY / "ctviewer.ico")
    launcher = Analysis(["windows/window.py"])
    launchers.append(EXE(PYZ(launcher.pure), launcher.scripts, name="ctviewer-window", console=False, **exe_options))
executable = EXE(PYZ(analysis.pure), analysis.scripts, name="ctviewer", **exe_options)
COLLECT(executable, *launchers, entries, name="ctviewer", upx=False)
