"""Prepares the scans that fine-tune the detector. Their voxels are memory-mapped, so memory use is bounded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from ctviewer.analysis.lesions.measurements import MIN_MASS_DIAMETER_MM
from ctviewer.analysis.lungs import LUNGS, Lungs
from ctviewer.analysis.nodules.detection import resample_lungs
from ctviewer.analysis.nodules.detector_volume import DetectorVolume
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.training.data.case import Case
from ctviewer.training.data.nodule_labels import NoduleLabels
from ctviewer.training.engine.nodule_samples import NoduleVolume
from ctviewer.training.evaluation.detection_scoring import (
    ScanAnalyzer,
    find_undecided,
    get_detection_rows,
    get_threshold,
    iter_scan_analyzers,
)
from ctviewer.training.evaluation.froc import find_hits

_MIN_MINED_ODDS_RATIO = 1 / 4
"""False positives down to this fraction of the threshold's odds are hard negatives."""


def find_hard_negatives(labels: NoduleLabels, detection_rows: np.ndarray) -> np.ndarray:
    """Return rows of x, y, z and sampling weight: the dismissals and, given outlines, the false `detection_rows`."""
    rows = np.column_stack([labels.dismissed[:, :3], np.ones(len(labels.dismissed))])
    if labels.is_outlined:
        rows = np.concatenate([rows, detection_rows[:, :4]])
    labeled = np.concatenate([labels.nodules, labels.ignored])
    return rows[~find_hits(rows[:, :3], labeled).any(1)]


def create_nodule_volume(grid: DetectorVolume, labels: NoduleLabels, detection_rows: np.ndarray) -> NoduleVolume:
    """Return `grid` with `labels`. Masses are ignored, since another network finds them.

    `detection_rows` are those of the initial detector.
    """

    def to_indices(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([grid.to_indices(rows[:, :3]), rows[:, 3]])

    is_mass = labels.nodules[:, 3] > MIN_MASS_DIAMETER_MM
    ignored = np.concatenate([labels.ignored, find_undecided(labels, detection_rows), labels.nodules[is_mass]])
    hard_negatives = find_hard_negatives(labels, detection_rows)
    return NoduleVolume(
        grid.values, to_indices(labels.nodules[~is_mass]), to_indices(ignored), to_indices(hard_negatives)
    )


def _prepare_scan(analyzer: ScanAnalyzer, labels: NoduleLabels, model: ModelBundle) -> NoduleVolume | None:
    threshold = get_threshold(model, _MIN_MINED_ODDS_RATIO if labels.is_outlined else 1)
    result = analyzer.analyze_scan(model, threshold)
    detection_rows = get_detection_rows(result)
    if detection_rows is None:
        return None
    grid = resample_lungs(Lungs(analyzer.series, result.segmentations[LUNGS].labels))
    return create_nodule_volume(grid, labels, detection_rows)


def prepare_volumes(
    cases: Sequence[Case], model: ModelBundle, file: IO[bytes], progress: ProgressCallback
) -> list[NoduleVolume | None]:
    """Return the volume of each of `cases`, or None if the pipeline rejects it for the detector `model`.

    Their values are mapped from the empty `file`, which must stay open while they are used.
    """
    stored_volumes: list[tuple[int, int, NoduleVolume]] = []
    for case_index, analyzer in enumerate(iter_scan_analyzers(cases, progress)):
        if analyzer and (volume := _prepare_scan(analyzer, cases[case_index].get_nodule_labels(), model)):
            placeholder = np.broadcast_to(np.uint8(0), volume.values.shape)
            stored_volumes.append((case_index, file.tell(), replace(volume, values=placeholder)))
            file.write(volume.values.tobytes())
    file.flush()
    volumes: list[NoduleVolume | None] = [None] * len(cases)
    if stored_volumes:
        voxels = np.memmap(file, np.uint8, "r+").view(np.ndarray)  # PyTorch warns about a read-only array.
        for case_index, offset, volume in stored_volumes:
            values = voxels[offset : offset + volume.values.size].reshape(volume.values.shape)
            volumes[case_index] = replace(volume, values=values)
    return volumes
