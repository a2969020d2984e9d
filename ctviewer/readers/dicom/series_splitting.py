"""Splitting of frames from different scans whose UIDs and other attributes are equal, as after anonymization.

Each `_split_by_*` function returns the scans that it detects, or its input as a single scan.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import pairwise

import cv2
import numpy as np

from ctviewer.imaging.geometry import POSITION_TOLERANCE_MM
from ctviewer.readers.dicom.frames import Frame

Scans = list[list[Frame]]
_MAX_SCAN_COUNT = 32
"""If more frames than this have the same instance number, the series is treated as unnumbered."""
_THUMBNAIL_SHAPE = (32, 32)


def _project_positions(frames: Sequence[Frame]) -> np.ndarray:
    """Return an (n, 3) array: the position of each of `frames` along the row direction, column direction and normal."""
    axes = np.reshape(frames[0].orientation, (2, 3))
    return np.array([frame.position_mm for frame in frames]) @ np.vstack([axes, np.cross(*axes)]).T


def get_offsets_mm(frames: Sequence[Frame]) -> np.ndarray:
    """Return the position of each of `frames` along the normal of the first."""
    return _project_positions(frames)[:, 2]


def _get_steps_mm(frames: Sequence[Frame]) -> np.ndarray:
    return np.diff(np.sort(get_offsets_mm(frames)))


def is_regular_stack(frames: Sequence[Frame]) -> bool:
    """Return whether `frames` are at least three collinear slices on a uniform grid, from which some may be missing."""
    if len(frames) < 3:
        return False
    steps_mm = _get_steps_mm(frames)
    if steps_mm.min() <= POSITION_TOLERANCE_MM:
        return False
    positions_mm = _project_positions(frames)
    step_multiples = steps_mm / np.median(steps_mm[steps_mm < 1.5 * steps_mm.min()])
    squared_residuals = np.polyfit(positions_mm[:, 2], positions_mm[:, :2], 1, full=True)[1]
    return bool(
        np.abs(step_multiples - step_multiples.round()).max() < 0.12
        and np.median(step_multiples) < 1.5
        and squared_residuals.sum() < len(frames)
    )


def _group_by_key(frames: Sequence[Frame], keys: Sequence[Hashable]) -> Scans:
    groups: dict[Hashable, list[Frame]] = defaultdict(list)
    for frame, key in zip(frames, keys, strict=True):
        groups[key].append(frame)
    return list(groups.values())


def _has_overlap(groups: Scans) -> bool:
    intervals = sorted((offsets_mm.min(), offsets_mm.max()) for offsets_mm in map(get_offsets_mm, groups))
    return any(next_start < end for (_, end), (next_start, _) in pairwise(intervals))


def _accept_if_valid(frames: list[Frame], groups: Scans) -> Scans:
    """Return `groups` if each is a regular stack and their ranges overlap, otherwise `frames` as a single scan."""
    return groups if len(groups) > 1 and all(map(is_regular_stack, groups)) and _has_overlap(groups) else [frames]


def _is_numbered(frames: list[Frame]) -> bool:
    return len({frame.instance_number for frame in frames}) > 1


def _split_by_directory(frames: list[Frame]) -> Scans:
    """Split by directory. A disc may spread one series over directories, but then its instance numbers are unique."""
    groups = _group_by_key(frames, [frame.pixel_data.file.directory for frame in frames])
    if len(groups) in (1, len(frames)):
        return [frames]
    has_repeated_numbers = len({(frame.phase, frame.instance_number) for frame in frames}) < len(frames)
    if has_repeated_numbers or not _is_numbered(frames):
        return groups
    if not frames[0].has_geometry:
        return [frames]
    signed_steps_mm = np.diff(get_offsets_mm(frames))
    is_monotonic = (signed_steps_mm > 0).all() or (signed_steps_mm < 0).all()
    return [frames] if is_monotonic else _accept_if_valid(frames, groups)


def _split_by_series_time(frames: list[Frame]) -> Scans:
    """Split by Series Time (0008,0031) if the geometry agrees. Some programs set it to each file's write time."""
    return _accept_if_valid(frames, _group_by_key(frames, [frame.invariants.series_time for frame in frames]))


def _split_by_field_of_view(frames: list[Frame]) -> Scans:
    origins_mm = _project_positions(frames)[:, :2].round(1)
    if not np.ptp(origins_mm, axis=0).any():
        return [frames]
    return _accept_if_valid(frames, _group_by_key(frames, list(map(tuple, origins_mm))))


def _create_thumbnail(frame: Frame) -> np.ndarray:
    with suppress(Exception):  # The error is reported when the series is read.
        values = frame.decode_slice().values.astype(np.float32)
        return cv2.resize(values, _THUMBNAIL_SHAPE, interpolation=cv2.INTER_AREA)
    return np.zeros(_THUMBNAIL_SHAPE, np.float32)


def _split_by_similarity(frames: list[Frame]) -> Scans:
    """Assign frames with equal instance numbers (or positions, if unnumbered) to the scans that they best continue."""
    from scipy.optimize import linear_sum_assignment

    offsets_mm = dict(zip(frames, get_offsets_mm(frames).tolist(), strict=True))
    is_numbered = _is_numbered(frames)
    if is_numbered:
        candidate_groups = _group_by_key(frames, [frame.instance_number for frame in frames])
    else:
        sorted_frames = sorted(frames, key=offsets_mm.__getitem__)
        candidate_groups = _group_by_key(sorted_frames, [round(offsets_mm[frame], 1) for frame in sorted_frames])
    thumbnails = {frame: _create_thumbnail(frame) for frame in frames}

    def compute_cost(frame: Frame, scan: list[Frame]) -> float:
        """Return the cost of appending `frame` to `scan`. A position error of 1 mm equals an image change of 100."""
        last_frame = scan[-1]
        error_mm = abs(offsets_mm[frame] - offsets_mm[last_frame]) / 100
        if len(scan) > 1 and is_numbered:
            numbers = (scan[-2].instance_number, last_frame.instance_number, frame.instance_number)
            if None not in numbers:
                previous_number_step, number_step = np.diff(np.array(numbers))
                previous_step_mm = offsets_mm[last_frame] - offsets_mm[scan[-2]]
                expected_mm = offsets_mm[last_frame] + previous_step_mm * number_step / previous_number_step
                error_mm = abs(expected_mm - offsets_mm[frame])
        return 100 * error_mm**2 + float(np.abs(thumbnails[frame] - thumbnails[last_frame]).mean())

    scans: Scans = []
    for candidates in candidate_groups:
        costs = np.array([[compute_cost(frame, scan) for scan in scans] for frame in candidates])
        scan_indices = dict(zip(*linear_sum_assignment(costs), strict=True))
        for candidate_index, frame in enumerate(candidates):
            if candidate_index in scan_indices:
                scans[scan_indices[candidate_index]].append(frame)
            else:
                scans.append([frame])
    return scans


def _split_by_repetition(frames: list[Frame]) -> Scans:
    """Split if instance numbers or positions repeat within one phase. A second phase may restart the numbering."""
    keys: list[Hashable]
    if _is_numbered(frames):
        keys = [(frame.phase, frame.instance_number) for frame in frames]
    else:
        keys = list(zip((frame.phase for frame in frames), get_offsets_mm(frames).round(1), strict=True))
    counts = Counter(keys).values()
    repeated_key_count = sum(count > 1 for count in counts)
    return _split_by_similarity(frames) if repeated_key_count > 1 and max(counts) <= _MAX_SCAN_COUNT else [frames]


def _split_by_sweep(frames: list[Frame]) -> Scans:
    """Split where the table direction reverses, for scans of one region with consecutive instance numbers."""
    offsets_mm = get_offsets_mm(frames)
    sweeps = [[0]]
    for index in range(1, len(frames)):
        step_mm = offsets_mm[index] - offsets_mm[index - 1]
        if len(sweeps[-1]) > 1 and step_mm * (offsets_mm[index - 1] - offsets_mm[index - 2]) <= 0:
            sweeps.append([])
        sweeps[-1].append(index)
    if len(sweeps) == 2 and len(sweeps[0]) > 3:
        reversal_index = sweeps[0][-1]
        if _is_closer_to_next(*frames[reversal_index - 1 : reversal_index + 2]):
            sweeps[1].insert(0, sweeps[0].pop())
    if is_regular_stack(frames):
        return [frames]
    return _accept_if_valid(frames, [[frames[index] for index in sweep] for sweep in sweeps])


def _is_closer_to_next(previous_frame: Frame, frame: Frame, next_frame: Frame) -> bool:
    """Return whether the image of `frame` is more similar to that of `next_frame` than to that of `previous_frame`."""
    thumbnail = _create_thumbnail(frame)
    previous_difference = np.abs(thumbnail - _create_thumbnail(previous_frame)).mean()
    return bool(np.abs(thumbnail - _create_thumbnail(next_frame)).mean() < previous_difference)


def _split_by_grid(frames: list[Frame]) -> Scans:
    """Split two interleaved scans with equal slice spacing."""
    steps_mm = _get_steps_mm(frames)
    if len(steps_mm) < 5 or is_regular_stack(frames) or steps_mm.min() <= POSITION_TOLERANCE_MM:
        return [frames]
    is_alternating = np.abs(np.diff(steps_mm)) > 0.2 * steps_mm.min()
    if is_alternating.sum() < 4:
        return [frames]
    offsets_mm = get_offsets_mm(frames)
    grid_indices = (offsets_mm - offsets_mm.min()) / np.median((steps_mm[1:] + steps_mm[:-1])[is_alternating])
    is_on_first_grid = np.abs(grid_indices - grid_indices.round()) < 0.04
    return _accept_if_valid(frames, _group_by_key(frames, is_on_first_grid.tolist()))


def split_scans(frames: list[Frame]) -> Scans:
    """Return the scans among `frames`, which must be sorted by instance number. Usually there is one."""
    splitters: list[Callable[[list[Frame]], Scans]] = [_split_by_directory]
    if frames[0].has_geometry:
        splitters += [
            _split_by_series_time,
            _split_by_field_of_view,
            _split_by_repetition,
            _split_by_sweep,
            _split_by_grid,
        ]
    scans = [frames]
    for splitter in splitters:
        scans = [group for scan in scans for group in (splitter(scan) if len(scan) > 3 else [scan])]
    return scans
