"""Calibrates and scores the mass detector on synthetic masses in LIDC scans, since LIDC marks no real ones."""

from itertools import pairwise

import numpy as np
from evaluate_nodule_detection import fit_detection_config
from simulated_lesions import HostScan
from simulated_masses import add_masses

from ctviewer.analysis.nodules.candidates import compute_center_logits, find_peaks
from ctviewer.analysis.nodules.detection import Detector, adjust_mass_logit
from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM, MASS_SCALE
from ctviewer.inference.tasks.nodules import NoduleDetectionConfig
from ctviewer.training.engine.nodule_samples import NoduleVolume
from ctviewer.training.evaluation import froc

MIN_LOGIT = -3
_COPY_COUNT = 20
_ASSUMED_MASSES_PER_SCAN = 0.1
_THRESHOLD_MARGIN = 1.0
"""In logits, above the highest false positive, because there are few validation scans."""
_SIZE_LIMITS_MM = (30, 40, 60, 90, 140)


def _score_volume(detector: Detector, volume: NoduleVolume, lung_mask: np.ndarray) -> froc.ScanScores:
    logits = compute_center_logits(volume.values, lambda tiles: detector.run_network(tiles, "centers"))
    spacing_mm = DETECTOR_SPACING_MM * MASS_SCALE
    midline_column = np.flatnonzero(lung_mask.any((0, 1)))[[0, -1]].mean()
    peaks = [
        (*peak.index * spacing_mm, adjust_mass_logit(peak.logit, abs(peak.index[2] - midline_column) * spacing_mm[2]))
        for peak in find_peaks(logits, detector.min_logit)
    ]
    masses, ignored = (rows * [*DETECTOR_SPACING_MM, 1] * MASS_SCALE for rows in (volume.nodules, volume.ignored))
    return froc.match_candidates(np.array(peaks), masses, ignored, 0)


def score_hosts(detector: Detector, hosts: list[HostScan]) -> tuple[np.ndarray, np.ndarray]:
    """Return the diameter and the logit of synthetic masses in `hosts`, and the false logits in `hosts` themselves."""
    rng = np.random.default_rng(1)
    positives = []
    negatives = []
    for host in hosts:
        negatives += _score_volume(detector, host.volume, host.lung_mask).false_positive_scores
        for _ in range(_COPY_COUNT):
            volume = add_masses(host, 1, rng)
            positives.append(
                (volume.nodules[-1, 3] * MASS_SCALE, _score_volume(detector, volume, host.lung_mask).nodule_scores[-1])
            )
    return np.array(positives), np.array(negatives)


def calibrate_mass_detector(detector: Detector, hosts: list[HostScan]) -> NoduleDetectionConfig:
    """Return the configuration that has no false positive in the validation `hosts`."""
    positives, negatives = score_hosts(detector, hosts)
    expected_count = _ASSUMED_MASSES_PER_SCAN * len(hosts)
    return fit_detection_config(positives[:, 1], negatives, expected_count, negatives.max() + _THRESHOLD_MARGIN)


def print_mass_metrics(detector: Detector, config: NoduleDetectionConfig, hosts: list[HostScan]) -> None:
    """Print the sensitivity by size for synthetic masses in `hosts`, and the number of false positives without them."""
    positives, negatives = score_hosts(detector, hosts)
    diameters_mm, logits = positives.T
    for low_mm, high_mm in pairwise(_SIZE_LIMITS_MM):
        is_found = logits[(diameters_mm >= low_mm) & (diameters_mm < high_mm)] >= config.threshold_logit
        print(f"Synthetic masses of {low_mm} to {high_mm} mm: {is_found.sum()} of {len(is_found)}")
    print(f"False positives: {(negatives >= config.threshold_logit).sum()} in {len(hosts)} scans")
