"""NRRD, MetaImage, Analyze and VTK volumes, read with SimpleITK."""

import locale
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ctviewer.errors import InputError
from ctviewer.readers.files import PREFIX_BYTE_COUNT, File
from ctviewer.readers.volumes.grid import VoxelGrid
from ctviewer.temporary_files import create_temporary_directory

_DETACHED_DATA_PATTERN = re.compile(rb"^(data ?file:|ElementDataFile *= *(?! |LOCAL))", re.MULTILINE | re.IGNORECASE)


def detect_itk_extension(prefix: bytes) -> str | None:
    """Return the file extension that ITK requires for a file that starts with `prefix`, or None if it is no volume."""
    if prefix.startswith(b"NRRD000"):
        return ".nrrd"
    if prefix.startswith(b"# vtk DataFile") and b"STRUCTURED_POINTS" in prefix[:512]:
        return ".vtk"
    if len(prefix) in (348, 352) and prefix[:4] in (b"\x5c\x01\0\0", b"\0\0\x01\x5c"):
        return ".hdr"
    return ".mha" if re.search(rb"^NDims *=", prefix[:512], re.MULTILINE) else None


@contextmanager
def _open_reader(file: File) -> Iterator[Any]:
    """Yield an ImageFileReader that has read the header of `file`."""
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    if sys.platform == "win32":  # ITK passes UTF-8 paths to the C runtime, which defaults to the ANSI code page.
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")
    # ITK opens the path itself, so this read verifies that the file is unchanged.
    prefix = file.read(PREFIX_BYTE_COUNT)
    path = file.path
    extension = detect_itk_extension(prefix) or ""
    is_detached = extension == ".hdr" or _DETACHED_DATA_PATTERN.search(prefix)
    if is_detached and file.is_compressed:
        raise InputError("its voxel data is in a separate file; extract it first")
    with create_temporary_directory() as directory:
        # ITK cannot open ZIP members or paths that are not valid Unicode, and selects the format by extension.
        if not is_detached and (file.is_compressed or not path.isascii() or not path.endswith(extension)):
            path = str(directory / f"volume{extension}")
            with file.open() as stream, Path(path).open("wb") as output_stream:
                shutil.copyfileobj(stream, output_stream)
        reader = sitk.ImageFileReader()
        reader.SetFileName(path)
        reader.ReadImageInformation()
        yield reader


def read_itk_grid(file: File) -> VoxelGrid:
    """Return the voxel grid of `file`. Spacing and axes that are only ITK's defaults are None."""
    prefix = file.read(PREFIX_BYTE_COUNT)
    with _open_reader(file) as reader:
        if (component_count := reader.GetNumberOfComponents()) > 1:
            raise InputError(f"it has {component_count} components per voxel; only scalar volumes are supported")
        dimension_count = reader.GetDimension()
        dimensions = reader.GetSize()
        spacing_mm = np.array((*reader.GetSpacing(), 1.0)[:3])
        axes = np.reshape(reader.GetDirection(), (dimension_count, dimension_count))[:3, :3].T
        origin_mm = np.array(reader.GetOrigin()[:3])
        is_8_bit = reader.GetPixelID() < 2  # sitkInt8 or sitkUInt8
    has_orientation = any(key in prefix for key in (b"space directions", b"ElementSpacing", b"ElementSize", b"ni1\0"))
    has_spacing = has_orientation or not prefix.startswith((b"NRRD", b"Object", b"NDims")) or b"spacings" in prefix
    return VoxelGrid(
        dimensions=dimensions,
        spacing_mm=spacing_mm if has_spacing else None,
        axes=axes if has_orientation and dimension_count > 2 else None,
        origin_mm=origin_mm,
        decoder="ITK",
        is_8_bit=is_8_bit,
    )


def read_itk_voxels(file: File) -> np.ndarray:
    """Return the first 3-D volume of `file`, slowest-varying axis first."""
    import SimpleITK as sitk

    with _open_reader(file) as reader:
        try:
            voxels = sitk.GetArrayFromImage(reader.Execute())
        except RuntimeError:
            raise InputError("its voxel data is missing or truncated") from None
    return voxels[(0,) * (voxels.ndim - 3)] if voxels.ndim >= 3 else voxels[None]
