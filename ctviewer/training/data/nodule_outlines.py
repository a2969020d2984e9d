"""Converts masks and the segments of SEG, RTSTRUCT and label map files to spheres around nodules."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ctviewer.analysis.lesions.site_comparison import compute_centroid_mm
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers.files import SkippedFile
from ctviewer.readers.segmentations.file import SegmentationFile
from ctviewer.readers.segmentations.label_maps import LabelMap
from ctviewer.reporting.measurement_error import compute_sphere_diameter_mm
from ctviewer.training.data.annotations import DIFFERENCE_NAME

_NODULE_NAME = re.compile(r"gtv|tumou?r|lesion|nodul|mass|metasta", re.IGNORECASE)
_OTHER_NAME = re.compile(
    r"lung|pulmo|lobe|body|skin|external|heart|trachea|airway|vessel|aorta|cord|opaci|effusion|infect|covid|[cp]tv",
    re.IGNORECASE,
)
_MAX_UNNAMED_DIAMETER_MM = 65
"""A segment with a larger component is an organ, unless its name says otherwise."""


def compute_sphere(region: CroppedMask, header: SeriesHeader) -> np.ndarray:
    """Return the centroid of the non-empty `region` and the diameter of a sphere of its volume, in millimeters."""
    volume_mm3 = 1000 * (region.compute_volume_ml(header) or 0)
    return np.append(compute_centroid_mm(region, header), compute_sphere_diameter_mm(volume_mm3))


def merge_spheres(spheres: Iterable[np.ndarray]) -> np.ndarray:
    """Return `spheres` as rows, without those centered inside a larger one, such as a second outline of a nodule."""
    retained = np.zeros((0, 4))
    for sphere in sorted(spheres, key=lambda sphere: -sphere[3]):
        centers_mm = retained[:, :3]
        offsets_mm = centers_mm - sphere[:3]
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        if (distances_mm >= retained[:, 3] / 2).all():
            retained = np.vstack([retained, sphere])
    return retained


def _iter_components(region: CroppedMask) -> Iterator[CroppedMask]:
    from scipy import ndimage

    components, _ = ndimage.label(region.mask, np.ones((3, 3, 3)))
    for number, box in enumerate(ndimage.find_objects(components), 1):
        origin = tuple(offset + extent.start for offset, extent in zip(region.origin, box, strict=True))
        yield CroppedMask.from_mask(components[box] == number, origin)


def _may_be_nodules(segment_name: str, file: SegmentationFile) -> bool:
    """Return whether `segment_name` names nodules, or belongs to a label map and names nothing else."""
    if DIFFERENCE_NAME.search(segment_name):
        return False
    if _NODULE_NAME.search(segment_name):
        return True
    return isinstance(file, LabelMap) and not _OTHER_NAME.search(segment_name)


def read_outlined_nodules(
    files: Sequence[SegmentationFile], header: SeriesHeader, skipped: list[SkippedFile]
) -> list[np.ndarray]:
    """Return `compute_sphere` of each connected component of the nodule segments in `files`.

    ctviewer's own exports are not read, because they contain the detector's output.
    """
    spheres = []
    for file in files:
        for segment in [] if file.is_own_export else file.read_segments(header, skipped):
            if not _may_be_nodules(segment.title, file):
                continue
            segment_spheres = [compute_sphere(region, header) for region in _iter_components(segment.compute_mask())]
            is_named = _NODULE_NAME.search(segment.title)
            if is_named or max(sphere[3] for sphere in segment_spheres) <= _MAX_UNNAMED_DIAMETER_MM:
                spheres += segment_spheres
    return spheres
