"""Finds the candidate nodules and masses in the lungs of a CT, with the detector's logit and Grad-CAM++ for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import attrgetter

import numpy as np

from ctviewer.analysis.lungs import Lungs
from ctviewer.analysis.nodules.candidates import (
    CENTER_CELLS,
    CROP_SIZE,
    Peak,
    compute_center_logits,
    crop_with_padding,
    find_peaks,
    get_crop_box,
)
from ctviewer.analysis.nodules.detector_volume import DetectorVolume, resample_for_detector
from ctviewer.analysis.nodules.lesion_patch import get_voxel_range
from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM
from ctviewer.imaging.coordinates import to_patient_coordinates, to_voxel_coordinates
from ctviewer.imaging.series import SeriesHeader

type DetectorNetwork = Callable[[np.ndarray, str], np.ndarray]
"""Returns one named output of `NoduleNet`, without its channel axis, for a batch of 8-bit volumes."""

MAX_CANDIDATE_COUNT = 300
"""At each scale. The least probable of any further candidates are omitted."""
_NODULE_MARGIN_MM = 8
_MASS_MARGIN_MM = 35
"""The distances from the lung mask within which a center is accepted. The mask may exclude a pleural lesion."""
_RESCORING_RANGE = 1.0
"""Peaks up to this far below the requested logit are scored again, since they may then reach it."""
_MEDIASTINUM_HALF_WIDTH_MM = 45
_MEDIASTINUM_PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class Detector:
    """A network, with the lowest logit that makes a candidate."""

    run_network: DetectorNetwork
    min_logit: float
    scale: int = 1
    """The multiple of `DETECTOR_SPACING_MM` at which it runs: 1 for nodules, or `MASS_SCALE`."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A possible nodule or mass."""

    volume: DetectorVolume
    """The volume in which it was found."""
    peak: Peak
    detector: Detector

    @property
    def position_mm(self) -> np.ndarray:
        return self.volume.to_patient_coordinates(self.peak.index)


def _get_voxel_reach(header: SeriesHeader, distance_mm: float) -> np.ndarray:
    assert header.geometry and header.geometry.step_mm and header.pixel_mm
    return distance_mm / np.array([header.geometry.step_mm, *header.pixel_mm])


def _surround_voxels(header: SeriesHeader, voxels: np.ndarray, margin_mm: float) -> tuple[slice, ...]:
    reach = _get_voxel_reach(header, margin_mm)
    start, stop = get_voxel_range(header, np.stack([voxels - reach, voxels + reach]))
    return tuple(map(slice, start.tolist(), stop.tolist(), strict=True))


def _rescore_peaks(values: np.ndarray, peaks: Sequence[Peak], run_network: DetectorNetwork) -> list[Peak]:
    """Return `peaks` with each logit averaged with those of two mirrored and transposed crops around it."""
    if not peaks:
        return []
    crops = [crop_with_padding(values, get_crop_box(peak)) for peak in peaks]
    views = np.stack([(crop[::-1, :, ::-1], crop[:, ::-1].swapaxes(1, 2)) for crop in crops])
    logits = run_network(views.reshape(-1, *views.shape[2:]), "centers")
    sums = logits[:, *CENTER_CELLS].reshape(len(peaks), 2, -1).max(2).sum(1)
    return [Peak(peak.index, (peak.logit + total) / 3) for peak, total in zip(peaks, sums.tolist(), strict=True)]


def adjust_mass_logit(logit: float, midline_distance_mm: float) -> float:
    """Return a mass's `logit`, lowered near the midline, where the aortic arch and the hila resemble masses."""
    return logit - _MEDIASTINUM_PENALTY if midline_distance_mm < _MEDIASTINUM_HALF_WIDTH_MM else logit


def _run_detector(lungs: Lungs, volume: DetectorVolume, detector: Detector) -> list[Candidate]:
    header = volume.header
    run_network = detector.run_network
    min_logit = detector.min_logit
    corners_mm = to_patient_coordinates(header, lungs.corners)
    if detector.scale == 1:
        margin_mm = _NODULE_MARGIN_MM
        low, high = volume.to_indices(corners_mm)
        volume = volume.crop(low - margin_mm / DETECTOR_SPACING_MM, high + margin_mm / DETECTOR_SPACING_MM)
    else:
        margin_mm = _MASS_MARGIN_MM
        volume = volume.downscale(detector.scale)

    def is_near_lung(peak: Peak) -> bool:
        return bool(lungs.labels[_surround_voxels(header, volume.to_series_voxels(peak.index), margin_mm)].any())

    logits = compute_center_logits(volume.values, lambda tiles: run_network(tiles, "centers"))
    peaks = list(islice(filter(is_near_lung, find_peaks(logits, min_logit - _RESCORING_RANGE)), MAX_CANDIDATE_COUNT))
    peaks = _rescore_peaks(volume.values, peaks, run_network)
    if detector.scale != 1:
        midline_mm = corners_mm[:, 0].mean()
        distances_mm = [abs(volume.to_patient_coordinates(peak.index)[0] - midline_mm) for peak in peaks]
        peaks = [
            Peak(peak.index, adjust_mass_logit(peak.logit, distance_mm))
            for peak, distance_mm in zip(peaks, distances_mm, strict=True)
        ]
    return [Candidate(volume, peak, detector) for peak in peaks if peak.logit >= min_logit]


def resample_lungs(lungs: Lungs) -> DetectorVolume:
    """Return the detector's input: the bounding box of the non-empty `lungs`, with the margin for masses."""
    box = _surround_voxels(lungs.series.header, lungs.corners, _MASS_MARGIN_MM)
    return resample_for_detector(lungs.series, box)


def find_candidates(lungs: Lungs, detectors: Sequence[Detector]) -> list[Candidate]:
    """Return the candidates of each of `detectors`, in and beside the non-empty `lungs`."""
    volume = resample_lungs(lungs)
    return [candidate for detector in detectors for candidate in _run_detector(lungs, volume, detector)]


def compute_saliency(candidates: Sequence[Candidate]) -> dict[Candidate, tuple[tuple[int, int, int], np.ndarray]]:
    """Return the Grad-CAM++ around each of `candidates` on the grid of its series: its first voxel and 8-bit values."""
    saliencies = {}
    for detector, group in groupby(candidates, attrgetter("detector")):
        batch = list(group)
        crops = np.stack([crop_with_padding(item.volume.values, get_crop_box(item.peak)) for item in batch])
        for candidate, values in zip(batch, detector.run_network(crops, "center_saliency"), strict=True):
            saliencies[candidate] = _resample_saliency(candidate, values)
    return saliencies


def _resample_saliency(candidate: Candidate, values: np.ndarray) -> tuple[tuple[int, int, int], np.ndarray]:
    """Return the middle half of `values`, whose border is distorted by padding, on the grid of the series."""
    volume = candidate.volume
    header = volume.header
    assert header.geometry
    crop_start = np.array([extent.start for extent in get_crop_box(candidate.peak)])
    corners_mm = volume.to_patient_coordinates(crop_start + np.array([[0.25], [0.75]]) * CROP_SIZE)
    start, stop = get_voxel_range(header, to_voxel_coordinates(header, corners_mm))
    positions = (header.geometry.offsets_mm[start[0] : stop[0]], *map(np.arange, start[1:], stop[1:], strict=True))
    for axis, axis_positions in enumerate(positions):
        cells = ((axis_positions - volume.origin[axis]) / volume.steps[axis] - crop_start[axis] - 0.5) / 2
        distances = np.abs(cells - np.arange(len(values))[:, None])
        values = np.tensordot(values, (1 - distances).clip(0).astype(np.float32), (0, 0))
    slice_index, row, column = start.tolist()
    return (slice_index, row, column), (values * (255 / max(values.max(), 1e-30))).round().astype(np.uint8)
