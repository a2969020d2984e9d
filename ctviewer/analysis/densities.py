"""The volume and the HU histogram of each lung."""

from dataclasses import dataclass

import numpy as np

from ctviewer.analysis.hu_ranges import EDGES_HU, MAX_HU, MIN_HU, RANGE_NAMES
from ctviewer.analysis.lungs import Lungs
from ctviewer.parallel import WORKER_COUNT, map_in_threads

_BIN_COUNT = MAX_HU - MIN_HU + 1
_LABEL_COUNT = 8


@dataclass(frozen=True, eq=False)
class DensityHistogram:
    """The distribution of a lung's volume over HU."""

    histogram_ml: np.ndarray
    """The volume at each integer HU from `MIN_HU` to `MAX_HU`. Values outside that range are clipped to it."""

    @property
    def volume_ml(self) -> float:
        return float(self.histogram_ml.sum())

    @property
    def mean_hu(self) -> float:
        return float(np.average(np.arange(MIN_HU, MAX_HU + 1), weights=self.histogram_ml))

    @property
    def range_fractions(self) -> dict[str, float]:
        """The fraction of the volume in each of `RANGE_NAMES`."""
        histograms = np.split(self.histogram_ml, np.subtract(EDGES_HU, MIN_HU))
        return {
            name: float(histogram.sum()) / self.volume_ml
            for name, histogram in zip(RANGE_NAMES, histograms, strict=True)
        }

    @property
    def formatted_values(self) -> list[str]:
        """The formatted value for each of `ROW_TITLES`."""
        percentages = [f"{fraction:.1%}" for fraction in self.range_fractions.values()]
        return [f"{self.volume_ml:,.0f}", f"{self.mean_hu:.0f}", *percentages]


def compute_label_histograms(lungs: Lungs, voxels_ml: np.ndarray) -> np.ndarray:
    """Return a `DensityHistogram.histogram_ml` for each label of `lungs`. `voxels_ml` has a value for each slice."""

    def compute_slice_histograms(slice_index: int) -> np.ndarray:
        labels = lungs.labels[slice_index].ravel()
        lung_indices = np.flatnonzero(labels > 0)
        values_hu = lungs.series.pixels[slice_index].ravel()[lung_indices].clip(MIN_HU, MAX_HU)
        bin_indices = labels[lung_indices] * np.intp(_BIN_COUNT) + np.rint(values_hu).astype(np.intp) - MIN_HU
        return np.bincount(bin_indices, minlength=_LABEL_COUNT * _BIN_COUNT) * voxels_ml[slice_index]

    def sum_histograms(batch: list[int]) -> np.ndarray:
        return sum(map(compute_slice_histograms, batch), np.zeros(_LABEL_COUNT * _BIN_COUNT))

    slice_indices = np.flatnonzero(lungs.areas.any((1, 2))).tolist()
    batches = [slice_indices[start::WORKER_COUNT] for start in range(WORKER_COUNT)]
    return np.sum(map_in_threads(sum_histograms, batches), 0).reshape(_LABEL_COUNT, _BIN_COUNT)
