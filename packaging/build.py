"""Builds the one-directory frozen app for this system and, on Debian, its package.

    python3 dev.py package [--cuda]

The standard build has CPU-only PyTorch, which on Linux comes from conda-forge through micromamba. With --cuda the
build uses the PyTorch in .venv. On Windows, `packaging/msi.py` then builds the installer.
"""

import argparse
import os
import platform
import shutil
import sys
from pathlib import Path

import torch
from artifacts import (
    BUILD_DIRECTORY,
    DIST_DIRECTORY,
    LINUX_APP_DIRECTORY,
    PACKAGING_DIRECTORY,
    ROOT,
    STAGING_DIRECTORY,
    VERSION,
    WINDOWS_APP_DIRECTORY,
    compute_size_mb,
    format_installer_stem,
    print_sizes,
    run_command,
    write_checksums,
)
from PIL import Image
from safetensors.torch import load_file, save_file

from ctviewer.networks.registry import BACKBONES
from ctviewer.storage import RESOURCES_DIRECTORY
from ctviewer.training.engine.backbones import fetch_weights
from ctviewer.training.recipes.registry import QUICK_RECIPE, RECIPES

APP_DIRECTORY = WINDOWS_APP_DIRECTORY if sys.platform == "win32" else LINUX_APP_DIRECTORY
ICON_PATH = RESOURCES_DIRECTORY / "icons" / "app.svg"
HAS_CUDA = bool(torch.version.cuda)


def create_cpu_torch_environment() -> Path:
    """Create an environment with conda-forge's CPU-only PyTorch, and return its interpreter's path.

    PyPI has only the CUDA build for Linux.
    """
    if not shutil.which("micromamba"):
        sys.exit("The standard build requires micromamba on PATH. Install it, or pass --cuda.")
    prefix = BUILD_DIRECTORY / "cpu"
    python_path = prefix / "bin" / "python"
    if not python_path.exists():
        python_spec = f"python={sys.version_info.major}.{sys.version_info.minor}"
        specs = (python_spec, "pip", "pytorch=*=cpu_generic*", "torchvision=*=cpu*", "libblas=*=*openblas")
        run_command("micromamba", "create", "--yes", "--override-channels", "-c", "conda-forge", "-p", prefix, *specs)
    # PyPI has no source distribution of torch, so pip fails here instead of replacing this build.
    run_command(python_path, "-m", "pip", "install", "--no-binary=torch", "--editable", f"{ROOT}[package]")
    return python_path


def stage_backbones() -> None:
    """Write the bundled backbones' weights, with float16 convolution kernels and without the classifier."""
    output_directory = STAGING_DIRECTORY / "backbones"
    output_directory.mkdir(parents=True)
    # ResNet-50, which only `transfer` uses, would take the standard installers past 450 MB.
    recipes = RECIPES.values() if HAS_CUDA else [QUICK_RECIPE]
    for name in {name for recipe in recipes for name in recipe.defaults.backbones}:
        weights = {
            key: tensor.half() if tensor.ndim == 4 else tensor
            for key, tensor in load_file(fetch_weights(name, download=True)).items()
            if not key.startswith("fc.")
        }
        save_file(weights, output_directory / f"{BACKBONES[name].hub_name}.safetensors")


def stage_icon() -> None:
    from PySide6.QtCore import QSize
    from PySide6.QtGui import QImageReader

    png_path = STAGING_DIRECTORY / "ctviewer.png"
    reader = QImageReader(str(ICON_PATH))
    reader.setScaledSize(QSize(256, 256))
    reader.read().save(str(png_path))
    Image.open(png_path).save(STAGING_DIRECTORY / "ctviewer.ico")


def freeze_app() -> None:
    shutil.rmtree(STAGING_DIRECTORY, ignore_errors=True)
    stage_backbones()
    stage_icon()
    path_options = ("--workpath", BUILD_DIRECTORY / sys.platform, "--distpath", APP_DIRECTORY.parent)
    run_command(
        sys.executable, "-m", "PyInstaller", "--noconfirm", *path_options, PACKAGING_DIRECTORY / "ctviewer.spec"
    )
    shutil.copytree(STAGING_DIRECTORY / "licences", APP_DIRECTORY / "licences")
    shutil.copy(STAGING_DIRECTORY / "ctviewer.ico", APP_DIRECTORY)


def build_debian_package() -> Path:
    """Package the frozen app, and return the path of the .deb file."""
    package_root = BUILD_DIRECTORY / "deb"
    template_directory = PACKAGING_DIRECTORY / "linux"
    architecture = run_command("dpkg", "--print-architecture").strip()
    shutil.rmtree(package_root, ignore_errors=True)
    shutil.copytree(APP_DIRECTORY, package_root / "opt/ctviewer", symlinks=True, copy_function=os.link)
    control_template = (template_directory / "control").read_text()
    texts_by_path = {
        "DEBIAN/control": control_template.format(
            version=VERSION,
            architecture=architecture,
            kilobytes=compute_size_mb(APP_DIRECTORY) * 1000,
            glibc=platform.libc_ver()[1],
        ),
        "usr/share/applications/ctviewer.desktop": (template_directory / "ctviewer.desktop").read_text(),
        "usr/share/icons/hicolor/scalable/apps/ctviewer.svg": ICON_PATH.read_text(),
    }
    for relative_path, text in texts_by_path.items():
        (package_root / relative_path).parent.mkdir(parents=True)
        (package_root / relative_path).write_text(text)
    (package_root / "usr/bin").mkdir()
    (package_root / "usr/bin/ctviewer").symlink_to("/opt/ctviewer/ctviewer")
    run_command("chmod", "-R", "u+rwX,go=rX", package_root)
    package_path = DIST_DIRECTORY / f"{format_installer_stem(HAS_CUDA)}-{architecture}.deb"
    run_command("dpkg-deb", "--root-owner-group", "-Zzstd", "-z12", "--build", package_root, package_path)
    shutil.rmtree(package_root)
    return package_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cuda", action="store_true", help="bundle CUDA, for sites that train on an NVIDIA GPU")
    arguments = parser.parse_args()
    if arguments.cuda and not HAS_CUDA:
        sys.exit("--cuda requires a CUDA build of PyTorch in .venv; see docs/installing.md.")
    if HAS_CUDA and not arguments.cuda:
        if sys.platform != "linux":
            sys.exit("The PyTorch in .venv is a CUDA build; pass --cuda.")
        python_path = create_cpu_torch_environment()
        os.execv(python_path, [python_path, __file__])
    freeze_app()
    output_paths = [APP_DIRECTORY]
    if sys.platform == "linux" and shutil.which("dpkg-deb"):
        output_paths.append(build_debian_package())
    write_checksums()
    print_sizes(*output_paths)


if __name__ == "__main__":
    main()
