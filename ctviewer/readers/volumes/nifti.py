"""NIfTI-1 and NIfTI-2 volumes, read with NiBabel because ITK rejects axes that are not exactly orthogonal."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import numpy as np

from ctviewer.errors import InputError
from ctviewer.readers.files import GZIP_MAGIC, File
from ctviewer.readers.volumes.grid import VoxelGrid

_RAS_TO_LPS = np.array([-1, -1, 1])
_MM_PER_UNIT = {1: 1000, 3: 0.001}
"""The scale of each spatial code in xyzt_units: meters and micrometers."""
_MAX_GZIP_RATIO = 1100


def is_nifti(prefix: bytes) -> bool:
    """Return whether the decompressed `prefix` has the magic string of a single-file NIfTI."""
    return prefix[344:347] == b"n+1" or prefix[4:7] == b"n+2"


@contextmanager
def _open_nifti(file: File) -> Iterator[tuple[Any, IO[bytes]]]:
    """Yield the NiBabel header of `file` and a decompressed stream."""
    import nibabel

    with ExitStack() as exit_stack:
        stream = exit_stack.enter_context(file.open())
        if file.read(2) == GZIP_MAGIC:
            stream = exit_stack.enter_context(gzip.open(stream))  # type: ignore[arg-type]
        prefix = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        header_class = nibabel.Nifti2Header if prefix[4:7] == b"n+2" else nibabel.Nifti1Header
        yield header_class(prefix[: header_class.sizeof_hdr], check=False), stream


def _get_affine_spacing(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def _get_valid_affines(header: Any) -> dict[str, np.ndarray]:
    """Return the sform and qform of `header` by name, in that order, if they are set, finite and invertible."""
    affines = {}
    if header["sform_code"]:
        affines["sform"] = header.get_sform()
    if header["qform_code"]:
        with suppress(ValueError):  # The quaternion is not a rotation.
            affines["qform"] = header.get_qform()
    return {
        name: affine
        for name, affine in affines.items()
        if np.isfinite(affine).all() and abs(np.linalg.det(affine)) > 1e-9
    }


def read_nifti_grid(file: File) -> VoxelGrid:
    """Return the voxel grid of `file`, resolving conflicts between its sform, qform and pixdim."""
    with _open_nifti(file) as (header, _):
        dimensions = header.get_data_shape()
        pixdim = np.abs(header["pixdim"][1:4]).astype(float)
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"its voxel type is {dtype}; only real scalar volumes are supported")
    is_8_bit = dtype.itemsize == 1
    pixdim[~(pixdim > 0)] = 1
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *pixdim)
    affines = _get_valid_affines(header)
    mm_per_unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)
    if not affines or len(dimensions) < 3:
        return VoxelGrid(dimensions, pixdim * mm_per_unit, None, np.zeros(3), "NiBabel", is_8_bit)

    affine_name = next(iter(affines))
    spacing = _get_affine_spacing(affines[affine_name])
    messages: tuple[str, ...] = ()
    if not np.allclose(spacing, pixdim, rtol=0.01):
        # A program that updates only one of the two usually leaves the other at its default of 1 mm.
        spacing_field = affine_name
        if np.allclose(spacing, 1):
            spacing_field = "pixdim"
            spacing = pixdim
            affine_name = list(affines)[-1]
        messages = (f"The file gives two voxel sizes that disagree. That of its {spacing_field} is used.",)
    elif len(affines) > 1:
        affine_name = "sform" if header["sform_code"] == 1 else "qform"  # The same precedence as ITK.
        if not np.allclose(affines["sform"][:3, :3], affines["qform"][:3, :3], atol=0.02 * spacing.max()):
            affine_name = "sform"
            messages = ("The file gives two orientations that disagree. That of its sform is used.",)
    if np.allclose(spacing, pixdim, rtol=1e-5):
        spacing = pixdim
    affine = affines[affine_name]
    axes = (affine[:3, :3] / _get_affine_spacing(affine)).T * _RAS_TO_LPS
    origin_mm = affine[:3, 3] * _RAS_TO_LPS * mm_per_unit
    return VoxelGrid(dimensions, spacing * mm_per_unit, axes, origin_mm, "NiBabel", is_8_bit, messages)


def read_nifti_voxels(file: File) -> np.ndarray:
    """Return the first 3-D volume of `file`, slowest-varying axis first, with scl_slope and scl_inter applied."""
    with _open_nifti(file) as (header, stream):
        shape = (*header.get_data_shape(), 1)[:3][::-1]
        dtype = header.get_data_dtype()
        expected_bytes = np.prod(shape, dtype=float) * dtype.itemsize
        truncation_message = f"it is truncated: its header declares {expected_bytes:,.0f} bytes of voxel data"
        if expected_bytes > file.size * (_MAX_GZIP_RATIO if file.read(2) == GZIP_MAGIC else 1):
            raise InputError(truncation_message)
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        stored_values = np.empty(shape, dtype)
        for stored_slice in stored_values:
            if stream.readinto(stored_slice.data.cast("B")) < stored_slice.nbytes:  # type: ignore[attr-defined]
                raise InputError(truncation_message)
    slope, intercept = header.get_slope_inter()
    if (slope, intercept) in ((None, None), (1, 0)):
        return stored_values.astype(dtype.newbyteorder("="), copy=False)
    scaled_values = np.empty(shape, np.float32)
    for scaled_slice, stored_slice in zip(scaled_values, stored_values, strict=True):
        scaled_slice[:] = stored_slice * np.float64(slope) + intercept
    return scaled_values
