"""Preprocesses cases into the arrays that the training loop takes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from ctviewer.analysis.resampling import resize_image
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.inference.input_validation import select_lung_slices
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.preprocessing import PreprocessedSlice, get_canonical_slice, preprocess_slice
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.readers.files import SkippedFile
from ctviewer.training.data.case import Case
from ctviewer.training.data.masks import load_case_mask
from ctviewer.training.data.validation import map_cases

MAX_SLICES_PER_STUDY = 96
"""The limit on the slices of one study, evenly spaced through the lungs. 300 studies at 224 pixels take 1.4 GB."""


@dataclass(eq=False)
class PreprocessedDataset:
    """The preprocessed slices of all cases, one in each row."""

    inputs: np.ndarray
    bags: list[np.ndarray]
    """The row indices of each case. A bag is empty if the model would reject the case."""
    target_maps: np.ndarray | None
    """The result of `_create_target_maps` for each row, if the recipe trains on masks."""
    cardiothoracic_ratios: np.ndarray
    """The cardiothoracic ratio of each row, or NaN."""


class _Sample(NamedTuple):
    inputs: np.ndarray
    target_maps: np.ndarray | None
    cardiothoracic_ratio: float


def read_case(case: Case) -> Series:
    """Read the images of `case`. A labeled slice loses its geometry, so that it is classified as a single image."""
    if case.slice_index is None:
        return case.source.read_series()
    series = case.source.read_preview(case.slice_index)
    return Series(replace(series.header, geometry=None), series.pixels)


def build_dataset(
    cases: list[Case], card: ModelCard, map_stride: int = 0, progress: ProgressCallback | None = None
) -> PreprocessedDataset:
    """Preprocess `cases` as `card` specifies. Unless `map_stride` is 0, add target maps downsampled by that factor."""
    config = card.preprocessing
    map_size = config.image_size // map_stride if map_stride else 0
    # The operating system commits no memory for rows that are never written.
    max_row_count = sum(min(case.slice_count, MAX_SLICES_PER_STUDY) for case in cases)
    map_channel_count = 3 + len(card.findings) + bool(card.ct_segmentation)
    inputs = np.empty((max_row_count, len(config.input_channels), config.image_size, config.image_size), np.uint8)
    target_maps = np.empty((max_row_count, map_channel_count, map_size, map_size), np.uint8)
    ratios = np.empty(max_row_count)
    bags = []
    row_count = 0
    for result in map_cases(cases, lambda case: _preprocess_case(case, card, map_size), progress):
        samples = [] if isinstance(result, SkippedFile) else result
        bags.append(np.arange(row_count, row_count + len(samples)))
        for sample in samples:
            inputs[row_count] = sample.inputs
            ratios[row_count] = sample.cardiothoracic_ratio
            if sample.target_maps is not None:
                target_maps[row_count] = sample.target_maps
            row_count += 1
    return PreprocessedDataset(
        inputs[:row_count], bags, target_maps[:row_count] if map_size else None, ratios[:row_count]
    )


def _preprocess_case(case: Case, card: ModelCard, map_size: int) -> list[_Sample]:
    """Return evenly spaced samples from the lung slices of `case`."""
    series = read_case(case)
    slice_indices = range(0, len(series), len(series) // (2 * MAX_SLICES_PER_STUDY) + 1)
    slices = [
        preprocess_slice(get_canonical_slice(series, index), card.preprocessing, card.image_type)
        for index in slice_indices
    ]
    header = series.header.drop_slices([index for index in range(len(series)) if index not in slice_indices])
    lung_indices = select_lung_slices(header, [preprocessed.is_usable for preprocessed in slices])
    positions = np.linspace(0, len(lung_indices) - 1, min(len(lung_indices), MAX_SLICES_PER_STUDY))
    samples = []
    for position in np.unique(positions.round().astype(int)):
        slice_index = slice_indices[lung_indices[position]]
        preprocessed = slices[lung_indices[position]]
        maps = _create_target_maps(case, series, slice_index, preprocessed, card, map_size) if map_size else None
        diameters = preprocessed.cardiothoracic_diameters
        samples.append(_Sample(preprocessed.channels, maps, diameters.ratio if diameters else np.nan))
    return samples


def _create_target_maps(
    case: Case, series: Series, slice_index: int, preprocessed: PreprocessedSlice, card: ModelCard, map_size: int
) -> np.ndarray:
    """Return the (channels, `map_size`, `map_size`) target maps of one slice, cropped as `preprocessed` is.

    The channels are the lesion mask, the lung mask, and whether the lesions are annotated. They are followed by
    whether the lungs are annotated for a segmentation network, and otherwise by the mask of each finding.
    """
    orientation = series.header.canonical_transform
    stored_shape = series.get_slice(slice_index).shape

    def crop_mask(mask: np.ndarray) -> np.ndarray:
        return resize_image(
            preprocessed.box.crop_image(resize_image(mask, *preprocessed.image_shape)), map_size, map_size
        )

    def load_target(name: str) -> np.ndarray | None:
        """Return the mask for `name` from the boxes or the masks of `case`. An empty name means all lesions."""
        if boxes := [box for finding_name, box in case.boxes if finding_name == name]:
            box_mask = _rasterize_boxes(boxes, stored_shape, as_ellipses=not name)
            return crop_mask(np.ascontiguousarray(orientation.apply(box_mask)))
        mask = load_case_mask(case, series, slice_index, name or "lesions")
        return None if mask is None else crop_mask(mask)

    empty = np.zeros((map_size, map_size), np.uint8)
    full = ~empty
    lesions = load_target("")
    lesions_annotated = empty if lesions is None else full
    if lesions is None:
        lesions = empty
    lungs = full if preprocessed.lung_mask is None else crop_mask((preprocessed.lung_mask > 0) * np.uint8(255))
    if card.ct_segmentation:
        reference_lungs = load_target("lungs")
        lungs_annotated = empty if reference_lungs is None else full
        if reference_lungs is not None:
            lungs = reference_lungs
        return np.stack([lesions, np.maximum(lesions, lungs), lesions_annotated, lungs_annotated])
    channels = [lesions, lungs, lesions_annotated]
    for finding in card.findings:
        mask = load_target(finding.name) if case.findings.get(finding.name) else None
        channels.append(empty if mask is None else mask)
    return np.stack(channels)


def _rasterize_boxes(boxes: list[BoundingBox], shape: tuple[int, ...], as_ellipses: bool) -> np.ndarray:
    """Return a mask of `boxes`. Use `as_ellipses` for a lesion mask, since the corners of its box are normal lung."""
    mask = np.zeros(shape, np.uint8)
    for box in boxes:
        if as_ellipses:
            center = (box.left + box.width / 2, box.top + box.height / 2)
            cv2.ellipse(mask, (center, (box.width, box.height), 0), (255,), -1)
        else:
            box.crop_image(mask)[:] = 255
    return mask
