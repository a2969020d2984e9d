"""The reader's edits to a model's segmentation of the lungs and their opacities."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ctviewer.analysis.lesions.editing import edit_mask, interpolate_empty_slices
from ctviewer.analysis.lung_fields import LEFT, RIGHT
from ctviewer.analysis.lungs import LATERALITY_BITS, OPACITY
from ctviewer.imaging.cropped_mask import CroppedMask

EditTarget = Literal["lungs", "opacity"]
EDIT_TITLES = {"lungs": "Lung segmentation, corrected", "opacity": "Opacity segmentation, corrected"}


@dataclass(frozen=True, eq=False)
class SegmentationEdit:
    """The voxels added to and removed from `target`. They remain valid when another model segments the series."""

    target: EditTarget
    added: CroppedMask | None = None
    removed: CroppedMask | None = None

    def with_stroke(self, voxels: np.ndarray, add: bool) -> SegmentationEdit:
        """Return a copy in which the (n, 3) `voxels` are added if `add`, and otherwise removed."""
        added = edit_mask(self.added, voxels, add)
        removed = edit_mask(self.removed, voxels, not add)
        return SegmentationEdit(self.target, added if added.mask.size else None, removed if removed.mask.size else None)

    def extract_slice(self, slice_index: int) -> SegmentationEdit:
        """Return the edits on slice `slice_index`, in the coordinates of a series of only that slice."""

        def extract_plane(region: CroppedMask | None) -> CroppedMask | None:
            if not (region and 0 <= slice_index - region.origin[0] < len(region.mask)):
                return None
            return CroppedMask((0, *region.origin[1:]), region.mask[slice_index - region.origin[0]][None])

        return SegmentationEdit(self.target, extract_plane(self.added), extract_plane(self.removed))

    @property
    def interpolated(self) -> SegmentationEdit:
        """A copy whose masks are interpolated through the slices between the edited ones."""
        added = interpolate_empty_slices(self.added) if self.added else None
        removed = interpolate_empty_slices(self.removed) if self.removed else None
        return replace(self, added=added, removed=removed)


def _compute_nearest_laterality(labels: np.ndarray) -> np.ndarray:
    """Return RIGHT or LEFT for each pixel of a slice: the lung in `labels` whose in-plane centroid is nearer."""
    rows, columns = np.indices(labels.shape[1:])
    subsampled = labels[:: max(len(labels) // 16, 1), ::4, ::4] & LATERALITY_BITS

    def compute_distances(laterality: int) -> np.ndarray:
        voxels = np.argwhere(subsampled == laterality)
        if not len(voxels):
            return np.full(labels.shape[1:], np.inf)
        _, center_row, center_column = 4 * voxels.mean(0)
        return np.asarray(np.hypot(rows - center_row, columns - center_column))

    return np.where(compute_distances(RIGHT) <= compute_distances(LEFT), RIGHT, LEFT).astype(np.uint8)


def apply_segmentation_edits(labels: np.ndarray, edits: Iterable[SegmentationEdit]) -> np.ndarray:
    """Return a copy of the lung `labels` with `edits` applied. Opacity added outside the lungs also becomes lung."""
    labels = labels.copy()
    for edit in edits:
        is_opacity = edit.target == "opacity"
        if edit.removed:
            labels[edit.removed.box][edit.removed.mask] &= LATERALITY_BITS if is_opacity else 0
        if edit.added:
            cropped_labels = labels[edit.added.box]
            lateralities = _compute_nearest_laterality(labels)[edit.added.box[1:]]
            new_labels = np.where(cropped_labels, cropped_labels, lateralities)
            if is_opacity:
                new_labels |= OPACITY
            cropped_labels[edit.added.mask] = new_labels[edit.added.mask]
    return labels
