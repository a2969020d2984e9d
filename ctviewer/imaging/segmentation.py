"""A label map with segment descriptions (DICOM PS3.3 C.8.20), whether it comes from a model, a file or the brush."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ctviewer.imaging.cropped_mask import Color, CroppedMask
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap


@dataclass(frozen=True)
class SegmentDescription:
    """The meaning of one segment of a label map."""

    name: str
    """An identifier, equal to the name of the corresponding finding if there is one."""
    title: str
    color: Color
    label_values: tuple[int, ...] = (1,)
    """The values in the label map that belong to the segment. Segments overlap by sharing values."""
    is_abnormal: bool = True
    """False for normal anatomy."""
    snomed_code: str = ""
    export_name: str = ""
    """The value of `export --what` that writes it. Segments with one `export_name` are numbered from 1 in one file."""
    tracking_id: str = ""
    """The ID of the user's lesion, if the segment is one."""


def select_labels(labels: np.ndarray, *descriptions: SegmentDescription) -> np.ndarray:
    """Return a uint8 array shaped like `labels`: the 1-based position in `descriptions` of each voxel, or 0."""
    lookup_table = np.zeros(256, np.uint8)
    for number, description in enumerate(descriptions, 1):
        lookup_table[list(description.label_values)] = number
    if not labels.size:
        return labels
    return cv2.LUT(labels.reshape(-1, labels.shape[-1]), lookup_table).reshape(labels.shape)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Any number of segments of one series, in one label map that may be cropped to their bounding box."""

    labels: np.ndarray
    """uint8, (slices, rows, columns), in the orientation of the series' pixels. 0 is background."""
    descriptions: tuple[SegmentDescription, ...]
    origin: tuple[int, int, int] = (0, 0, 0)
    """The slice, row and column of `labels[0, 0, 0]` in the series."""
    spans_image: bool = False
    """If True, each plane of `labels` covers its whole image at a lower resolution."""

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(Segment(self, description) for description in self.descriptions)

    def get_slice(self, slice_index: int, image_shape: tuple[int, ...]) -> SpatialMap | None:
        """Return the labels on the image at `slice_index`, or None if the label map does not reach that slice."""
        first_slice, top, left = self.origin
        if not 0 <= slice_index - first_slice < len(self.labels):
            return None
        plane = self.labels[slice_index - first_slice]
        if self.spans_image:
            return SpatialMap(plane, BoundingBox.from_shape(image_shape))
        plane = np.ascontiguousarray(plane[: image_shape[0] - top, : image_shape[1] - left])
        return SpatialMap(plane, BoundingBox(top, left, top + plane.shape[0], left + plane.shape[1]))


@dataclass(frozen=True, eq=False)
class Segment:
    """A view of one segment of `segmentation`."""

    segmentation: Segmentation
    description: SegmentDescription

    @classmethod
    def from_mask(cls, title: str, color: Color, mask: CroppedMask, tracking_id: str = "") -> Segment:
        """Return the only segment of a new segmentation, which shares the memory of `mask`."""
        description = SegmentDescription(title, title, color, tracking_id=tracking_id)
        return Segmentation(mask.mask.view(np.uint8), (description,), mask.origin).segments[0]

    @property
    def title(self) -> str:
        return self.description.title

    @property
    def color(self) -> Color:
        return self.description.color

    def compute_mask(self) -> CroppedMask:
        """Return the voxels of the segment on the grid of the label map, cropped to their bounding box."""
        selected = select_labels(self.segmentation.labels, self.description)
        return CroppedMask.from_mask(selected.view(bool), self.segmentation.origin)

    def get_slice(self, slice_index: int, image_shape: tuple[int, ...]) -> SpatialMap | None:
        """Return a mask of 0 and 1 on the image at `slice_index`, or None if the label map does not reach it."""
        plane = self.segmentation.get_slice(slice_index, image_shape)
        return plane and SpatialMap(select_labels(plane.values, self.description), plane.box)
