"""The output of the slice-wise tasks for one slice."""

from dataclasses import dataclass, field

import numpy as np

from ctviewer.analysis.cardiothoracic import CardiothoracicDiameters
from ctviewer.analysis.resampling import resample_map
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.results.marks import FindingMark

DEFAULT_SALIENCY_METHOD = "gradcam++"
HEATMAP_SHAPE = (96, 96)


def resample_to_crop(saliency_maps: SpatialMap, logit_index: int, crop: BoundingBox) -> np.ndarray:
    """Return the map at `logit_index` of `saliency_maps`, resampled over `crop` to `HEATMAP_SHAPE`."""
    return resample_map(SpatialMap(saliency_maps.values[logit_index], saliency_maps.box), HEATMAP_SHAPE, crop)


@dataclass(frozen=True, eq=False)
class SliceResult:
    """One model's output for one slice. Boxes and maps refer to the slice in canonical orientation."""

    crop: BoundingBox
    """The region that the network received."""
    rejection_reason: str = ""
    """Why the slice has no predictions."""
    probabilities: np.ndarray | None = None
    """By class."""
    finding_probabilities: tuple[float, ...] = ()
    finding_locations: tuple[tuple[str, str | None], ...] = ()
    """The laterality and zone of each finding, on a radiograph."""
    finding_marks: dict[str, tuple[FindingMark, ...]] = field(default_factory=dict)
    """By finding name, on a radiograph."""
    saliency_maps: dict[str, SpatialMap] = field(default_factory=dict)
    """By method, (logits, rows, columns). A Grad-CAM's maximum equals the probability of its class or the score of its
    finding, so that one scale from 0 to 1 serves every slice."""
    saliency_sums: dict[str, np.ndarray] = field(default_factory=dict)
    """By method, (logits, 2): the sum of the map outside the lungs, and its total."""
    weight: float = 1.0
    """The lung fraction of a CT slice, by which it is weighted in the series."""
    is_out_of_distribution: bool = False
    label_map: SpatialMap | None = None
    """It is dropped from a complete `SeriesResult`, which has the segmentation instead."""
    cardiothoracic_diameters: CardiothoracicDiameters | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Any other value that a task passes from `process_slice` to `process_series`."""
    secondary_results: tuple[SliceResult, ...] = ()
    """The output of each further model, in the order of `SeriesResult.models[1:]`."""

    @property
    def model_results(self) -> tuple[SliceResult, ...]:
        """The output of each model, in the order of `SeriesResult.models`."""
        return self, *self.secondary_results

    def get_heatmap(self, series: Series, slice_index: int, method: str, logit_index: int) -> SpatialMap | None:
        """Return the saliency map of `logit_index` in the orientation of the stored pixels."""
        if method not in self.saliency_maps:
            return None
        orientation = series.header.canonical_transform
        heatmap = SpatialMap(resample_to_crop(self.saliency_maps[method], logit_index, self.crop), self.crop)
        return heatmap.apply_inverse(orientation, orientation.apply(series.get_slice(slice_index)).shape)
