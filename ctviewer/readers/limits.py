"""Limits on input size. Each limit is well above what scanners produce."""

from ctviewer.errors import InputError

MAX_FILES = 250_000
MAX_DIRECTORY_DEPTH = 64
MAX_SIZE_PX = 16_384
MAX_SLICES = 20_000
MAX_VOXELS = 2**32
MAX_HEADER_BYTES = 32 * 2**20
MAX_DEFLATED_BYTES = 512 * 2**20
MAX_ZIP_MEMBER_BYTES = 8 * 2**30
MAX_ZIP_BYTES = 128 * 2**30
MAX_TAR_BYTES = 16 * 2**30


def validate_shape(slice_count: int, row_count: int, column_count: int) -> None:
    """Raise InputError if a dimension is below 1, or the shape exceeds `MAX_SIZE_PX`, `MAX_SLICES` or `MAX_VOXELS`."""
    if min(slice_count, row_count, column_count) < 1:
        raise InputError(f"it has no pixels: its shape is {slice_count} x {row_count} x {column_count}")
    if max(row_count, column_count) > MAX_SIZE_PX:
        raise InputError(
            f"it declares {row_count:,} x {column_count:,} pixels, over the limit of {MAX_SIZE_PX:,} per dimension"
        )
    if slice_count > MAX_SLICES:
        raise InputError(f"it declares {slice_count:,} slices, over the limit of {MAX_SLICES:,}")
    voxel_count = slice_count * row_count * column_count
    if voxel_count > MAX_VOXELS:
        raise InputError(f"it declares {voxel_count:,} voxels, over the limit of {MAX_VOXELS:,}")
