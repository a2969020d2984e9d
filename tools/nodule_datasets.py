"""Prepares the public CT datasets for the nodule networks, and caches them in a work directory."""

from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
from lidc_datasets import LidcCase, compute_consensus, create_axial_series, list_lidc_cases
from scipy import ndimage
from simulated_lesions import create_lesion_patch, find_lungs

from ctviewer import load
from ctviewer.analysis.nodules.detector_volume import resample_for_detector
from ctviewer.analysis.nodules.network_input import DETECTOR_SPACING_MM, encode_hu
from ctviewer.imaging.series import Series
from ctviewer.imaging.windows import LUNG_WINDOW
from ctviewer.storage import open_atomically
from ctviewer.training.engine.nodule_samples import LesionPatch, NoduleVolume

_LUNG_MARGIN_VOXELS = 10
_CHEST_MARGIN_VOXELS = 40
_UNENHANCED_COPY_COUNT = 2
_MAX_BLOCK_SLICE_COUNT = 80
_PNEUMONIA_EXTENT_MM = (300, 370, 370)
"""The assumed size of a scan in `ct-outlined`, whose images have no spacing."""
_MIN_PNEUMONIA_VOXELS = 1000
"""A smaller opacity may be indistinguishable from a non-solid nodule, so it is not a negative."""


_MASSES_MM = {
    "LUNG1-002": (-72, 13, -12, 88),
    "LUNG1-018": (-107, 82, -52, 64),
    "LUNG1-024": (-63, 18, -1, 43),
    "LUNG1-028": (-73, -28, 15, 36),
}
"""The center and the diameter of the tumor in four scans of NSCLC-Radiomics, model-labelled."""


def _crop_volume(volume: NoduleVolume, box: tuple[slice, ...]) -> NoduleVolume:
    offset = np.array([*(extent.start for extent in box), 0])
    values = volume.values[box].copy()
    return replace(volume, values=values, nodules=volume.nodules - offset, ignored=volume.ignored - offset)


def _crop_to_lungs(volume: NoduleVolume, margin: int = _LUNG_MARGIN_VOXELS) -> NoduleVolume:
    (box,) = ndimage.find_objects(find_lungs(volume.values).view(np.uint8))
    return _crop_volume(volume, tuple(slice(max(extent.start - margin, 0), extent.stop + margin) for extent in box))


def _prepare_volume(case: LidcCase, margin: int = _LUNG_MARGIN_VOXELS) -> NoduleVolume:
    grid = resample_for_detector(case.series)
    nodules = np.reshape([(*nodule.center_mm, nodule.diameter_mm) for nodule in case.accepted_nodules], (-1, 4))
    ignored = case.ignored_findings
    for rows in (nodules, ignored):
        rows[:, :3] = grid.to_indices(rows[:, :3])
    is_subsolid = case.is_block and not all(nodule.is_solid for nodule in case.accepted_nodules)
    volume = NoduleVolume(grid.values, nodules, ignored, repeat_count=2 if is_subsolid else 1)
    if not case.is_block:
        return _crop_to_lungs(volume, margin)
    start = max(len(grid.values) - _MAX_BLOCK_SLICE_COUNT, 0) // 2
    return _crop_volume(volume, (slice(start, start + _MAX_BLOCK_SLICE_COUNT), slice(0, None), slice(0, None)))


def _prepare_patches(case: LidcCase, seen_nodules: set[tuple[int, ...]]) -> list[LesionPatch]:
    """Return the nodules of `case` that at least two radiologists outlined, and add them to `seen_nodules`."""
    series = case.series
    spacing_mm = np.array(series.spacing_mm)
    values = encode_hu(series.pixels)
    patches = []
    for nodule in case.nodules:
        if nodule.reader_count < 2 or nodule.annotation_ids in seen_nodules:
            continue
        region = compute_consensus(case.read_outlines(nodule), values.shape)
        margins = np.minimum(region.origin, np.subtract(values.shape, region.origin) - region.mask.shape)
        patch = create_lesion_patch(values, region.to_full_mask(values.shape) * np.uint8(255), spacing_mm)
        if patch and (margins * spacing_mm).min() > 8:
            seen_nodules.add(nodule.annotation_ids)
            patches.append(patch)
    return patches


def _prepare_pneumonia_volume(data_directory: Path, scan_name: str) -> NoduleVolume:
    paths = sorted((data_directory / "ct-outlined").glob(f"*/{scan_name}-*.jpg"))
    images = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths])
    mask_directory = data_directory / "masks" / "ct-outlined" / "lesions"
    mask_paths = (mask_directory / path.parent.name / f"{path.stem}.png" for path in paths)
    masks = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in mask_paths])
    spacing_mm = np.divide(_PNEUMONIA_EXTENT_MM, images.shape)
    pixels_hu = (images / 255 - 0.5) * LUNG_WINDOW.width + LUNG_WINDOW.level
    grid = resample_for_detector(create_axial_series(pixels_hu.astype(np.int16), tuple(spacing_mm), (0, 0, 0)))
    components, _ = ndimage.label(masks > 0)
    ignored = []
    for label, box in enumerate(ndimage.find_objects(components), 1):
        if (components[box] == label).sum() < _MIN_PNEUMONIA_VOXELS:
            center = np.array([(extent.start + extent.stop - 1) / 2 for extent in box])
            diameter_mm = (np.array(components[box].shape) * spacing_mm).max()
            ignored.append((*(center * spacing_mm / DETECTOR_SPACING_MM), diameter_mm))
    return _crop_to_lungs(NoduleVolume(grid.values, np.zeros((0, 4)), np.reshape(ignored, (-1, 4))))


def _prepare_mass_volume(series: Series, scan_name: str) -> NoduleVolume:
    """Return the whole `series`, whose only positive is the mass that `_MASSES_MM` lists for `scan_name`."""
    grid = resample_for_detector(series)
    *center_mm, diameter_mm = _MASSES_MM[scan_name]
    return NoduleVolume(grid.values, np.array([[*grid.to_indices(np.array(center_mm, float)), diameter_mm]]))


def prepare_unenhanced_volume(data_directory: Path) -> NoduleVolume:
    """Return `chest-covid` as a negative. Its consolidation and its wide, unenhanced aorta resemble masses."""
    grid = resample_for_detector(load(data_directory / "dicom" / "chest-covid")[0])
    return _crop_to_lungs(NoduleVolume(grid.values, np.zeros((0, 4))), _CHEST_MARGIN_VOXELS)


def prepare_chest_volumes(data_directory: Path, dataset_directory: Path, work_directory: Path) -> None:
    """Cache the "-chests" of each split: whole scans with the organs around the lungs."""
    for split in ("train", "validation", "test"):
        cases = list_lidc_cases(data_directory, dataset_directory, "lidc-scans", split)
        volumes = [_prepare_volume(case, _CHEST_MARGIN_VOXELS) for case in cases]
        for name in _MASSES_MM if split == "train" else ():
            volume = _prepare_mass_volume(load(dataset_directory / "effusion" / name)[0], name)
            volumes.append(_crop_to_lungs(volume, _CHEST_MARGIN_VOXELS))
        if split == "train":
            volumes += [prepare_unenhanced_volume(data_directory)] * _UNENHANCED_COPY_COUNT
        _write_samples(work_directory / f"{split}-chests.npz", volumes)


def _write_samples(path: Path, samples: list[NoduleVolume] | list[LesionPatch]) -> None:
    arrays = {f"{index}/{key}": value for index, sample in enumerate(samples) for key, value in asdict(sample).items()}
    with open_atomically(path) as file:
        np.savez(file, **arrays)


def read_samples[Sample](work_directory: Path, name: str, sample_type: type[Sample]) -> list[Sample]:
    """Return the samples that `prepare_nodule_datasets` cached under `name`, such as "train-blocks"."""
    fields_by_index: dict[str, dict] = {}
    with np.load(work_directory / f"{name}.npz") as archive:
        for key, array in archive.items():
            index, field_name = key.split("/")
            fields_by_index.setdefault(index, {})[field_name] = array if array.ndim else array.item()
    return [sample_type(**fields) for fields in fields_by_index.values()]


def prepare_nodule_datasets(data_directory: Path, dataset_directory: Path, work_directory: Path) -> None:
    """Cache the "-blocks", "-scans" and "-patches" of "train" and "validation", the "-chests" and "train-pneumonia".

    An existing cache is kept.
    """
    if (work_directory / "train-pneumonia.npz").exists():
        return
    for split in ("train", "validation"):
        patches = []
        seen_nodules: set[tuple[int, ...]] = set()
        for set_name in ("blocks", "scans"):
            volumes = []
            for case in list_lidc_cases(data_directory, dataset_directory, f"lidc-{set_name}", split):
                volumes.append(_prepare_volume(case))
                patches += _prepare_patches(case, seen_nodules)
            _write_samples(work_directory / f"{split}-{set_name}.npz", volumes)
        _write_samples(work_directory / f"{split}-patches.npz", patches)
    prepare_chest_volumes(data_directory, dataset_directory, work_directory)
    scan_names = sorted({path.name[:3] for path in (data_directory / "ct-outlined").glob("*/c*.jpg")})
    volumes = [_prepare_pneumonia_volume(data_directory, scan_name) for scan_name in scan_names]
    _write_samples(work_directory / "train-pneumonia.npz", volumes)
