"""The area and the bounding box of the aerated lung on a CT slice."""

from dataclasses import dataclass

import cv2
import numpy as np

from ctviewer.analysis.body import BodySegmentation
from ctviewer.imaging.spatial_map import BoundingBox

RIGHT = 1
"""The label of the right lung in every label map."""
LEFT = 2
MIN_AERATED_FRACTION = 0.06
"""A slice with less lung than this fraction of the body area is at the apices, in the abdomen or outside the chest."""


@dataclass(frozen=True, eq=False)
class LungFields:
    """The aerated lung on one slice."""

    body_fraction: float
    """The lung area as a fraction of the body area."""
    box: BoundingBox
    mask: np.ndarray
    """The low-intensity regions of the body on its coarse grid, morphologically closed to include vessels."""
    has_air: bool
    """Whether the body has any low-intensity region, including a very small one of lung or gas."""

    @property
    def is_aerated(self) -> bool:
        return self.body_fraction >= MIN_AERATED_FRACTION


def segment_lung_fields(body: BodySegmentation) -> LungFields:
    """Segment the aerated lung in `body`, which is from an axial slice in canonical orientation."""
    body_area = cv2.countNonZero(body.coarse_mask)
    air_mask = body.coarse_mask & (1 - body.coarse_foreground)
    _, components, statistics, _ = cv2.connectedComponentsWithStats(air_mask, connectivity=4)
    is_lung = statistics[:, cv2.CC_STAT_AREA] > 0.008 * body_area
    is_lung[0] = False
    lefts, tops, widths, heights, areas = statistics[is_lung].T
    mask = is_lung.view(np.uint8)[np.asarray(components, np.int32)]
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    if not len(areas):
        return LungFields(0.0, body.box, mask, len(statistics) > 1)

    lungs = body.scale_box_to_image(
        BoundingBox(tops.min(), lefts.min(), (tops + heights).max(), (lefts + widths).max())
    )
    trunk = body.box
    # The threshold misses consolidation. The box is therefore symmetric about the midline, in case one lung is opaque,
    # has a minimum size, and has its widest margin posteriorly, where consolidation is most common.
    midline = (trunk.left + trunk.right) / 2
    half_width = max(lungs.right - midline, midline - lungs.left, 0.27 * trunk.width) + 0.03 * trunk.width
    box = BoundingBox(
        max(min(lungs.top - 0.04 * trunk.height, trunk.top + 0.25 * trunk.height), trunk.top),
        max(midline - half_width, trunk.left),
        min(max(lungs.bottom + 0.06 * trunk.height, trunk.top + 0.8 * trunk.height), trunk.bottom),
        min(midline + half_width, trunk.right),
    )
    return LungFields(float(areas.sum() / body_area), BoundingBox(*map(round, box)), mask, True)


def estimate_chest_box(body: BodySegmentation, lung_fields: LungFields) -> BoundingBox:
    """Return a box in `body` that contains `lung_fields`, and both lungs even if they are opaque or very small."""
    trunk = body.box
    insets = np.multiply([0.17, 0.16, -0.1, -0.16], (trunk.height, trunk.width) * 2)
    edges = np.add(trunk, insets)
    if lung_fields.body_fraction:
        minimum_edges = np.minimum(edges, lung_fields.box)
        maximum_edges = np.maximum(edges, lung_fields.box)
        top_left = minimum_edges[:2]
        bottom_right = maximum_edges[2:]
        edges = np.append(top_left, bottom_right)
    return BoundingBox(*edges.round().astype(int).tolist())
