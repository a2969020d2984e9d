"""A binary mask of a series, cropped to its bounding box, and the default segment colors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctviewer.imaging.series import SeriesHeader

Color = tuple[int, int, int]
DEFAULT_SEGMENT_COLORS: tuple[Color, ...] = (
    (126, 231, 135),
    (232, 122, 184),
    (240, 181, 77),
    (179, 146, 240),
    (91, 160, 245),
    (229, 72, 61),
)
"""RGB colors for segments whose file specifies none."""


@dataclass(frozen=True, eq=False)
class CroppedMask:
    """A binary mask on the voxel grid of a series, cropped to its bounding box."""

    origin: tuple[int, int, int]
    """The (slice, row, column) in the series of the first voxel of `mask`."""
    mask: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, origin: tuple[int, ...] = (0, 0, 0)) -> CroppedMask:
        """Crop `mask`, whose first voxel is at `origin`, to the bounding box of its nonzero voxels."""
        projection = np.asarray(mask.any(0))
        axis_indices = map(np.flatnonzero, (mask.any((1, 2)), projection.any(1), projection.any(0)))
        box = tuple(
            slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0) for indices in axis_indices
        )
        slice_index, row, column = (int(offset + extent.start) for offset, extent in zip(origin, box, strict=True))
        return cls((slice_index, row, column), mask[box].astype(bool))

    @property
    def box(self) -> tuple[slice, ...]:
        """The bounding box, as an index into `Series.pixels`."""
        return tuple(slice(start, start + size) for start, size in zip(self.origin, self.mask.shape, strict=True))

    @property
    def largest_slice_index(self) -> int:
        """The index in the series of the slice on which the mask has its largest area."""
        return self.origin[0] + int(np.count_nonzero(self.mask, (1, 2)).argmax())

    def has_box_overlap(self, other: CroppedMask) -> bool:
        """Return whether the bounding box intersects that of `other`."""
        return all(a.start < b.stop and b.start < a.stop for a, b in zip(self.box, other.box, strict=True))

    def contains_voxel(self, voxel: np.ndarray) -> bool:
        """Return whether the integer (slice, row, column) `voxel` of the series is in the mask."""
        offset = voxel - self.origin
        return bool(((offset >= 0) & (offset < self.mask.shape)).all() and self.mask[tuple(offset)])

    def count_shared_voxels(self, other: CroppedMask) -> int:
        """Return the number of voxels that are in both this mask and `other`."""
        if not self.has_box_overlap(other):
            return 0
        starts = np.maximum(self.origin, other.origin)
        own_stops = np.add(self.origin, self.mask.shape)
        other_stops = np.add(other.origin, other.mask.shape)
        stops = np.minimum(own_stops, other_stops)
        first, second = (
            region.mask[tuple(map(slice, starts - region.origin, stops - region.origin, strict=True))]
            for region in (self, other)
        )
        return int(np.count_nonzero(first & second))

    def compute_overlap_fraction(self, other: CroppedMask) -> float:
        """Return the fraction of the smaller mask's voxels that it shares with the other."""
        shared_count = self.count_shared_voxels(other)
        return shared_count / int(min(self.mask.sum(), other.mask.sum())) if shared_count else 0.0

    def to_full_mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the uncropped mask, for a series of `shape`."""
        mask = np.zeros(shape, bool)
        mask[self.box] = self.mask
        return mask

    def compute_volume_ml(self, header: SeriesHeader) -> float | None:
        """Return the volume of the mask, or None if `header` has no voxel volume."""
        voxels_ml = header.voxels_ml
        return None if voxels_ml is None else float(np.count_nonzero(self.mask, (1, 2)) @ voxels_ml[self.box[0]])
