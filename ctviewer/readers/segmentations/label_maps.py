"""Label maps: volume files whose voxel values are segment numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from ctviewer.errors import InputError
from ctviewer.imaging.coordinates import get_pixel_steps_mm
from ctviewer.imaging.cropped_mask import DEFAULT_SEGMENT_COLORS, CroppedMask
from ctviewer.imaging.segmentation import Segment
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers.files import PREFIX_BYTE_COUNT
from ctviewer.readers.segmentations.file import MAX_SEGMENT_COUNT, MatchScore, SegmentationFile
from ctviewer.readers.segmentations.resampling import resample_masks
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.readers.volumes.reader import VolumeReader

_FILE_NAME_PATTERN = re.compile(r"mask|seg|label|roi|lesion", re.IGNORECASE)
_SLICER_FIELD_PATTERN = re.compile(rb"^Segment(\d+)_(Name|LabelValue):=(.*)$", re.MULTILINE)


def _compute_bounds_mm(header: SeriesHeader) -> np.ndarray | None:
    """Return a (2, 3) array of the minimum and maximum patient coordinates of `header`, if it has geometry."""
    if not (header.geometry and header.pixel_mm):
        return None
    edges_mm = get_pixel_steps_mm(header) * (np.array(header.shape[:0:-1]) - 1)[:, None]
    corner_offsets_mm = np.array([np.zeros(3), *edges_mm, edges_mm.sum(0)])
    corners_mm = (header.geometry.positions_mm[[0, -1], None] + corner_offsets_mm).reshape(-1, 3)
    return np.stack([corners_mm.min(0), corners_mm.max(0)])


def _is_label_map(source: VolumeReader) -> bool:
    """Return whether `source` contains non-negative integers that are binary or piecewise constant."""
    series = source.try_read_series([])
    if series is None:
        return False
    pixels = series.pixels
    if pixels.dtype.kind == "f" or pixels.min() != 0 or not pixels.any():
        return False
    transition_rate = np.count_nonzero(pixels[..., 1:] != pixels[..., :-1]) / np.count_nonzero(pixels)
    return (
        not series.header.hounsfield
        and bool(pixels.max() == 1 or transition_rate < 0.6)
        and len(_find_label_values(pixels)) <= MAX_SEGMENT_COUNT
    )


def _find_label_values(pixels: np.ndarray) -> list[int]:
    """Return the distinct non-zero values of `pixels`. For speed, only the first voxel of each run is sorted."""
    values = pixels.ravel()
    is_run_start = values[1:] != values[:-1]
    run_starts = values[1:][is_run_start]
    run_values = np.append(run_starts, values[:1])
    return [value for value in np.unique(run_values).tolist() if value]


def find_label_maps(sources: Sequence[SeriesReader], visible_source: SeriesReader | None) -> list[LabelMap]:
    """Return the label maps among `sources`. Reading is slow, so only volumes with a plausible header are read."""
    sources_by_shape = defaultdict(list)
    for source in [*sources, visible_source] if visible_source else sources:
        sources_by_shape[tuple(sorted(source.header.shape))].append(source)

    def is_candidate(source: VolumeReader) -> bool:
        header = source.header
        file_size = source.file.size
        peers = [peer for peer in sources_by_shape[tuple(sorted(header.shape))] if peer is not source]
        is_paired = len(peers) == 1 and (not isinstance(peers[0], VolumeReader) or file_size < 2.1 * peers[0].file.size)
        return (
            source.grid.is_8_bit
            or file_size < 0.1 * math.prod(header.shape)
            or is_paired
            or bool(_FILE_NAME_PATTERN.search(header.name))
        )

    volumes = (source for source in sources if isinstance(source, VolumeReader) and source.header.shape[0] > 1)
    return [LabelMap(source) for source in volumes if is_candidate(source) and _is_label_map(source)]


class LabelMap(SegmentationFile):
    """A label map. It identifies no patient, so it matches a series with the same grid, or the only one it overlaps."""

    def __init__(self, source: VolumeReader) -> None:
        super().__init__(source.file.path)
        self.source = source

    def score_match(self, header: SeriesHeader) -> MatchScore:
        map_bounds = _compute_bounds_mm(self.source.header)
        series_bounds = _compute_bounds_mm(header)
        if map_bounds is None or series_bounds is None:
            is_same_grid = map_bounds is None and series_bounds is None and header.shape == self.source.header.shape
            return MatchScore.EXACT if is_same_grid else MatchScore.NONE
        if np.allclose(map_bounds, series_bounds, atol=0.5):
            return MatchScore.EXACT
        map_start, map_end = map_bounds
        series_start, series_end = series_bounds
        overlap_mm = np.minimum(map_end, series_end) - np.maximum(map_start, series_start)
        min_extent_mm = np.minimum(map_end - map_start, series_end - series_start)
        return (
            MatchScore.POSSIBLE
            if not header.is_localizer and (overlap_mm > 0.8 * min_extent_mm).all()
            else MatchScore.NONE
        )

    def select_matching_series(self, sources: Sequence[SeriesReader]) -> list[SeriesReader]:
        """Return the match in `sources`. Of several with the same grid, select the one with the most similar path."""
        matches = super().select_matching_series(sources)
        if len(matches) < 2:
            return matches
        series_paths = [source.header.source for source in matches]
        common_directories = set.intersection(*(set(Path(path).parts[:-1]) for path in (self.path, *series_paths)))

        def strip_common_directories(path: str) -> str:
            return "/".join(component for component in Path(path).parts if component not in common_directories)

        map_path = strip_common_directories(self.path)
        map_numbers = set(re.findall(r"\d+", map_path))
        similarities = [
            (set(re.findall(r"\d+", path)) <= map_numbers, SequenceMatcher(None, map_path, path).ratio())
            for path in map(strip_common_directories, series_paths)
        ]
        max_similarity = max(similarities)
        has_matching_numbers = max_similarity[0]
        if has_matching_numbers and similarities.count(max_similarity) == 1:
            return [matches[similarities.index(max_similarity)]]
        return []

    def _read_segment_names(self) -> dict[int, str]:
        """Return the segment name of each label value, which 3D Slicer stores in the NRRD header."""
        prefix = self.source.file.read(8 * PREFIX_BYTE_COUNT)
        fields = {
            (segment_index, key): value.decode(errors="replace").strip()
            for segment_index, key, value in _SLICER_FIELD_PATTERN.findall(prefix)
        }
        return {
            int(value): fields.get((segment_index, b"Name"), "")
            for (segment_index, key), value in fields.items()
            if key == b"LabelValue"
        }

    def _iter_segments(self, header: SeriesHeader) -> Iterator[Segment]:
        series = self.source.read_series()
        names = self._read_segment_names()
        map_header = series.header
        label_values = _find_label_values(series.pixels)
        stem = re.sub(r"(\.seg|\.nii)?\.\w+$", "", map_header.name)
        for segment_index, label_value in enumerate(label_values):
            mask = series.pixels == label_value
            if map_header.geometry and header.geometry:
                slice_indices = np.flatnonzero(mask.any((1, 2)))
                region = resample_masks(
                    [mask[index] for index in slice_indices],
                    map_header.geometry.positions_mm[slice_indices],
                    get_pixel_steps_mm(map_header),
                    map_header.geometry.step_mm or 1,
                    header,
                )
            elif map_header.shape == header.shape:
                region = CroppedMask.from_mask(mask)
            else:
                raise InputError(
                    f"slice positions are missing, and its shape {map_header.shape} is not the series' {header.shape}"
                )
            name = names.get(label_value) or (stem if len(label_values) == 1 else f"{stem} {label_value}")
            yield Segment.from_mask(name, DEFAULT_SEGMENT_COLORS[segment_index % len(DEFAULT_SEGMENT_COLORS)], region)
