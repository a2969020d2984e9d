"""Runs the nodule detector over a volume, and extracts its local maxima."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched, product

import numpy as np

from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM
from ctviewer.parallel import WORKER_COUNT

type CenterNetwork = Callable[[np.ndarray], np.ndarray]
"""Maps 8-bit volumes (count, slices, rows, columns) to logits at half their resolution."""

CROP_SIZE = 48
"""The edge length of the cube in which a candidate is scored again."""
CENTER_CELLS = (slice(CROP_SIZE // 4 - 2, CROP_SIZE // 4 + 2),) * 3
"""The cells of the output for that cube whose maximum is the candidate's logit."""
_MAX_TILE_SHAPE = (144, 256, 176)
"""It bounds the network's memory, at about 150 MB for each thread."""
_TILE_MARGIN = 8
_SIZE_MULTIPLE = 8
_MIN_PEAK_DISTANCE_MM = 5
_MAX_PEAK_CELL_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class Peak:
    """A local maximum of the detector's output."""

    index: np.ndarray
    """The fractional (slice, row, column) in the volume."""
    logit: float


def _split_axis(size: int, max_tile_size: int) -> list[tuple[slice, slice]]:
    """Return equally long, overlapping ranges that cover `size`, each with the part of it that is used."""
    tile_count = max(math.ceil((size - 2 * _TILE_MARGIN) / (max_tile_size - 2 * _TILE_MARGIN)), 1)
    tile_size = (size + 2 * _TILE_MARGIN * (tile_count - 1)) / tile_count
    tile_size = math.ceil(tile_size / _SIZE_MULTIPLE) * _SIZE_MULTIPLE
    step = tile_size - 2 * _TILE_MARGIN
    starts = [index * step for index in range(tile_count)]
    limits = [0, *(start + _TILE_MARGIN for start in starts[1:]), size + size % 2]
    return [(slice(start, start + tile_size), slice(*limits[index : index + 2])) for index, start in enumerate(starts)]


def crop_with_padding(values: np.ndarray, box: tuple[slice, ...]) -> np.ndarray:
    """Return `values[box]`. `box` may extend beyond `values`, whose edges are then repeated."""
    padding = [
        (max(-extent.start, 0), max(extent.stop - size, 0)) for extent, size in zip(box, values.shape, strict=True)
    ]
    return np.pad(values[tuple(slice(max(extent.start, 0), extent.stop) for extent in box)], padding, "edge")


def compute_center_logits(values: np.ndarray, run_network: CenterNetwork) -> np.ndarray:
    """Return the detector's logits for the volume `values`, computed in overlapping tiles."""
    logits = np.empty([(size + 1) // 2 for size in values.shape], np.float32)
    tiles = product(*map(_split_axis, values.shape, _MAX_TILE_SHAPE, strict=True))
    for batch in batched(tiles, WORKER_COUNT, strict=False):
        inputs = np.stack([crop_with_padding(values, tuple(extent for extent, _ in tile)) for tile in batch])
        for tile, tile_logits in zip(batch, run_network(inputs), strict=True):
            target = tuple(slice(used.start // 2, used.stop // 2) for _, used in tile)
            source = tuple(
                slice((used.start - extent.start) // 2, (used.stop - extent.start) // 2) for extent, used in tile
            )
            logits[target] = tile_logits[source]
    return logits


def find_peaks(logits: np.ndarray, min_logit: float) -> Iterator[Peak]:
    """Yield the local maxima of `logits` that reach `min_logit`, highest first."""
    cells = np.argwhere(logits >= min_logit)
    cells = cells[np.argsort(-logits[tuple(cells.T)], kind="stable")[:_MAX_PEAK_CELL_COUNT]]
    peak_indices = np.zeros((0, 3))
    for cell in cells:
        start = np.maximum(cell - 1, 0)
        neighborhood = logits[tuple(map(slice, start, cell + 2, strict=True))]
        logit = float(logits[tuple(cell)])
        if neighborhood.max() > logit:
            continue
        weights = np.exp((neighborhood - logit) / 2).ravel()
        mean_offset = np.indices(neighborhood.shape).reshape(3, -1) @ weights / weights.sum()
        index = 2 * (start + mean_offset) + 0.5
        distances_mm = np.linalg.norm((peak_indices - index) * DETECTOR_SPACING_MM, axis=1)
        if (distances_mm >= _MIN_PEAK_DISTANCE_MM).all():
            peak_indices = np.vstack([peak_indices, index])
            yield Peak(index, logit)


def get_crop_box(peak: Peak) -> tuple[slice, ...]:
    """Return the cube of `CROP_SIZE` voxels that is centered on `peak`."""
    starts = np.round(peak.index - (CROP_SIZE - 1) / 2).astype(int).tolist()
    return tuple(slice(start, start + CROP_SIZE) for start in starts)
