"""Combines the prepared scans with synthetic lesions into the training sets of the nodule networks."""

import numpy as np
from simulated_lesions import HostScan, add_nodules, find_lungs, simulate_lesion_patch
from simulated_masses import MIN_DIAMETER_MM, add_masses, vary_anatomy

from ctviewer.analysis.nodules.network_input import MASS_SCALE, downscale_volume
from ctviewer.parallel import map_in_threads
from ctviewer.training.engine.nodule_samples import LesionPatch, NoduleVolume

_NODULES_PER_SCAN = 4
_MASSES_PER_COPY = 2
_MIN_VISIBLE_NODULE_MM = 12


def create_host_scans(scans: list[NoduleVolume]) -> list[HostScan]:
    """Return `scans` with their lung masks."""
    return map_in_threads(lambda scan: HostScan(scan, find_lungs(scan.values)), scans)


def _downscale_rows(rows: np.ndarray) -> np.ndarray:
    return (rows - [*[(MASS_SCALE - 1) / 2] * 3, 0]) / MASS_SCALE


def downscale_host(host: HostScan) -> HostScan:
    """Return `host` at `MASS_SCALE`. Its masses are positives, and the nodules that are still visible are ignored."""
    scan = host.volume
    is_mass = scan.nodules[:, 3] > MIN_DIAMETER_MM
    others = np.concatenate([scan.nodules[~is_mass], scan.ignored])
    ignored = others[others[:, 3] > _MIN_VISIBLE_NODULE_MM]
    values = downscale_volume(scan.values, MASS_SCALE)
    lung_mask = downscale_volume(host.lung_mask * np.uint8(255), MASS_SCALE) > 127
    return HostScan(NoduleVolume(values, _downscale_rows(scan.nodules[is_mass]), _downscale_rows(ignored)), lung_mask)


def create_detection_set(blocks: list[NoduleVolume], hosts: list[HostScan], seed: int) -> list[NoduleVolume]:
    """Return `blocks`, and each of `hosts` with synthetic nodules."""

    def simulate_copy(index: int) -> NoduleVolume:
        return add_nodules(hosts[index], _NODULES_PER_SCAN, np.random.default_rng([seed, index]))

    return blocks + map_in_threads(simulate_copy, range(len(hosts)))


def create_mass_set(hosts: list[HostScan], copy_count: int, seed: int) -> list[NoduleVolume]:
    """Return `copy_count` copies of each of the downscaled `hosts`, each deformed and with its own masses."""
    rng = np.random.default_rng(seed)
    return [add_masses(vary_anatomy(host, rng), _MASSES_PER_COPY, rng) for host in hosts for _ in range(copy_count)]


def create_segmentation_set(
    patches: list[LesionPatch], hosts: list[HostScan], synthetic_count: int, seed: int
) -> list[LesionPatch]:
    """Return `patches` and about `synthetic_count` synthetic lesions."""
    generators = np.random.default_rng(seed).spawn(synthetic_count)
    return patches + list(filter(None, map_in_threads(lambda rng: simulate_lesion_patch(hosts, rng), generators)))
