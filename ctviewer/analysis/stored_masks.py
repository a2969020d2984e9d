"""A mask in patient coordinates, and its resampling onto its own series or onto another."""

import itertools
import zlib

import msgspec
import numpy as np
from msgspec import field

from ctviewer.analysis.lesions.editing import edit_mask
from ctviewer.imaging.coordinates import (
    contains_voxels,
    get_pixel_steps_mm,
    to_patient_coordinates,
    to_voxel_coordinates,
)
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers.segmentations.resampling import resample_masks

Vectors = tuple[tuple[float, ...], ...]


def convert_to_vectors(array: np.ndarray) -> Vectors:
    """Return the rows of `array` as tuples."""
    return tuple(map(tuple, array.tolist()))


class StoredMask(msgspec.Struct, frozen=True):
    """A binary mask as parallel planes."""

    positions_mm: Vectors = field(name="positions_mm")
    """The center of each plane's first pixel. Empty without patient coordinates; `corner` then locates it."""
    steps_mm: Vectors = field(name="steps_mm")
    """The displacement of one pixel in x and in y. Empty where it is not known."""
    thickness_mm: float = field(name="thickness_mm")
    corner: tuple[int, int, int] = field(name="corner")
    shape: tuple[int, int, int] = field(name="shape")
    bits: bytes = field(name="bits")
    """Packed with `np.packbits`, then compressed with zlib."""

    def unpack_bits(self) -> np.ndarray:
        """Return the mask as a uint8 array of `shape`."""
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        return np.unpackbits(packed, count=int(np.prod(self.shape))).reshape(self.shape)

    @property
    def corners_mm(self) -> np.ndarray:
        """(8, 3): the corners of its bounding box. Requires `positions_mm` and `steps_mm`."""
        _, row_count, column_count = self.shape
        in_plane = np.array(list(itertools.product((-0.5, column_count - 0.5), (-0.5, row_count - 0.5))))
        end_planes = np.array(self.positions_mm)[[0, -1]]
        return (end_planes[:, None] + in_plane @ np.array(self.steps_mm)).reshape(-1, 3)


def serialize_mask(region: CroppedMask, header: SeriesHeader) -> StoredMask:
    """Return the stored form of `region`, which lies on the series of `header`."""
    slice_count, row_count, column_count = region.mask.shape
    shape = (slice_count, row_count, column_count)
    bits = zlib.compress(np.packbits(region.mask).tobytes())
    if header.voxels_ml is None:
        return StoredMask((), (), 0.0, region.origin, shape, bits)
    positions_mm = convert_to_vectors(
        to_patient_coordinates(header, region.origin + np.outer(np.arange(slice_count), [1, 0, 0]))
    )
    thickness_mm = float(header.voxels_ml[region.box[0]].min() * 1000 / np.prod(header.pixel_shape))
    return StoredMask(
        positions_mm, convert_to_vectors(get_pixel_steps_mm(header)), thickness_mm, region.origin, shape, bits
    )


def restore_mask(stored: StoredMask, header: SeriesHeader) -> CroppedMask | None:
    """Return `stored` on the series that it was drawn on, or None if its slices are missing from `header`."""
    mask = stored.unpack_bits()
    if stored.positions_mm and header.voxels_ml is not None:
        positions_mm = np.array(stored.positions_mm)
        region = resample_masks(list(mask), positions_mm, get_pixel_steps_mm(header), stored.thickness_mm, header)
    else:
        region = CroppedMask.from_mask(mask[: max(header.shape[0] - stored.corner[0], 0)], stored.corner)
    return region if region.mask.size else None


def project_mask(stored: StoredMask, header: SeriesHeader) -> CroppedMask | None:
    """Resample `stored` for display on another series of its frame of reference; None if it lies outside that.

    A voxel is set if the mask occupies any part of its slice's thickness, so that a small lesion from thin slices
    does not vanish between the centers of thick ones.
    """
    if not (stored.positions_mm and stored.steps_mm and header.geometry and header.pixel_mm):
        return None
    steps_mm = np.array(stored.steps_mm)
    normal = np.cross(*steps_mm)
    normal /= np.linalg.norm(normal)
    margins_mm = np.multiply.outer([-0.5, 0.5], normal * stored.thickness_mm)
    corners = to_voxel_coordinates(header, stored.corners_mm + margins_mm[:, None]).reshape(-1, 3)
    start = np.clip(np.floor(corners.min(0)), 0, header.shape).astype(int)
    stop = np.clip(np.ceil(corners.max(0)) + 1, 0, header.shape).astype(int)
    if (start >= stop).any():
        return None

    to_mask = np.linalg.inv(np.vstack([steps_mm, normal]))
    origins = np.array(stored.positions_mm) @ to_mask
    order = np.argsort(origins[:, 2])
    origins = origins[order]
    mask = stored.unpack_bits()[order].view(bool)
    boundaries_mm = (origins[1:, 2] + origins[:-1, 2]) / 2
    slice_step_mm = header.geometry.step_mm or 1.0
    sample_count = max(round(slice_step_mm / stored.thickness_mm), 1)
    sample_offsets = (np.arange(sample_count) + 0.5) / sample_count - 0.5
    sample_shifts = np.outer(sample_offsets * slice_step_mm, header.geometry.normal) @ to_mask
    in_plane = np.indices(stop[1:] - start[1:])[::-1].transpose(1, 2, 0) @ get_pixel_steps_mm(header) @ to_mask

    projected = np.zeros(stop - start, bool)
    for slice_index, plane in enumerate(projected, start[0]):
        first_center = to_patient_coordinates(header, np.array([slice_index, *start[1:]])) @ to_mask
        for shift in sample_shifts:
            samples = in_plane + first_center + shift
            plane_indices = np.searchsorted(boundaries_mm, samples[..., 2])
            relative = samples - origins[plane_indices]
            x, y = relative[..., :2].round().astype(int).transpose(2, 0, 1)
            is_inside = (x >= 0) & (x < mask.shape[2]) & (y >= 0) & (y < mask.shape[1])
            is_inside &= np.abs(relative[..., 2]) <= stored.thickness_mm / 2 + 1e-3
            plane[is_inside] |= mask[plane_indices[is_inside], y[is_inside], x[is_inside]]
    region = CroppedMask.from_mask(projected, tuple(start))
    return region if region.mask.size else _find_containing_voxels(stored, header)


def _find_containing_voxels(stored: StoredMask, header: SeriesHeader) -> CroppedMask | None:
    """Return the voxels of `header` that contain a voxel center of `stored`, or None if there are none.

    This locates a mask that is small enough to lie between the sample points of `project_mask`.
    """
    indices = np.argwhere(stored.unpack_bits())
    centers_mm = np.array(stored.positions_mm)[indices[:, 0]] + indices[:, :0:-1] @ np.array(stored.steps_mm)
    voxels = to_voxel_coordinates(header, centers_mm).round().astype(int)
    voxels = voxels[contains_voxels(header, voxels)]
    return edit_mask(None, voxels, True) if len(voxels) else None
