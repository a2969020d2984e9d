"""Grouping of frames into stacks, each sorted along its normal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ctviewer.imaging.geometry import POSITION_TOLERANCE_MM
from ctviewer.imaging.series import RADIOGRAPH_MODALITIES
from ctviewer.readers.dicom.frames import Frame
from ctviewer.readers.dicom.series_splitting import get_offsets_mm, is_regular_stack, split_scans

_CROSS_SECTIONAL_MODALITIES = frozenset({"CT", "MR", "PT", "NM"})
_REGROUPED_MESSAGE = "The slices were grouped by their patient, position and directory."
_MAX_SEARCH_COUNT = 16
"""The number of existing groups or stacks that are tested for a match, which keeps grouping linear."""


@dataclass
class Stack:
    """The frames of one series."""

    frames: list[Frame]
    has_positions: bool
    """Every frame has a distinct position, and `frames` is sorted by it."""
    warnings: list[str] = field(default_factory=list)
    scan_index: int = 0
    """Distinguishes scans whose attributes are all equal."""


def group_frames(frames: Iterable[Frame], per_file: bool = False) -> list[Stack]:
    """Group `frames` into stacks. If `per_file` is True, no stack contains frames of two files."""
    frames = list(frames)
    # An anonymizer that generates new UIDs for each file leaves values that occur in only one frame.
    series_counts = Counter(frame.series_key for frame in frames)
    reference_counts = Counter(frame.invariants.frame_of_reference for frame in frames)
    groups: dict[tuple[tuple, bool, bool], list[Frame]] = defaultdict(list)
    for frame in frames:
        file = frame.pixel_data.file
        is_projection = _is_projection(frame)
        has_unique_uids = (
            frame.has_geometry and not (is_projection or per_file) and series_counts[frame.series_key] == 1
        )
        instance_key = frame.instance_uid if is_projection else None
        reference_uid = frame.invariants.frame_of_reference
        group_key = (
            (frame.series_key[0], file.directory) if has_unique_uids else frame.series_key,
            frame.name_and_birth_date,
            reference_uid if reference_counts[reference_uid] > 1 else "",
            frame.invariants.attribute_values,
            _get_format_key(frame),
            file.path if per_file else instance_key,
        )
        groups[group_key, has_unique_uids, is_projection].append(frame)

    stacks = []
    for (_, has_unique_uids, is_projection), group in groups.items():
        for parallel_frames in _group_by_orientation(group):
            unique_frames = _drop_duplicates(parallel_frames)
            if is_projection:
                new_stacks = list(_iter_projection_stacks(unique_frames))
            else:
                new_stacks = list(_iter_scan_stacks(unique_frames, has_unique_uids))
            if duplicate_count := len(parallel_frames) - len(unique_frames):
                subject = f"{duplicate_count} duplicate images were" if duplicate_count > 1 else "1 duplicate image was"
                new_stacks[0].warnings.append(f"{subject} left out.")
            stacks += new_stacks
    if not per_file:
        _add_uid_warnings(stacks)
    return stacks


def _is_projection(frame: Frame) -> bool:
    """Return whether `frame` is a localizer, a radiograph or another image that is not a slice of a volume."""
    is_slice = frame.modality in _CROSS_SECTIONAL_MODALITIES or frame.has_geometry
    return frame.is_localizer or frame.modality in RADIOGRAPH_MODALITIES or not is_slice


def _get_format_key(frame: Frame) -> tuple:
    """Return the properties of `frame` that must be equal throughout a stack."""
    pixel_format = frame.pixel_data.pixel_format
    return (
        pixel_format.rows,
        pixel_format.columns,
        pixel_format.samples_per_pixel,
        tuple(round(spacing_mm, 3) for spacing_mm in frame.pixel_mm),
        frame.has_geometry,
        frame.modality_transform.is_hounsfield,
        frame.is_screen_capture,
    )


def _add_uid_warnings(stacks: list[Stack]) -> None:
    """Add a warning to each of `stacks` whose frames were not grouped by their UIDs alone."""
    multi_frame_stacks = [stack for stack in stacks if len(stack.frames) > 1]
    scans_by_uids: dict[tuple, set[tuple]] = defaultdict(set)
    for stack in multi_frame_stacks:
        frame = stack.frames[0]
        invariants = frame.invariants
        scans_by_uids[frame.series_key[1:]].add(
            (
                frame.series_key,
                frame.name_and_birth_date,
                invariants.attribute_values,
                invariants.frame_of_reference,
                stack.scan_index,
            )
        )
    for stack in multi_frame_stacks:
        first_frame, second_frame = stack.frames[:2]
        if first_frame.series_key != second_frame.series_key:
            stack.warnings.append(f"Each file has its own UIDs. {_REGROUPED_MESSAGE}")
        elif first_frame.series_key[2] == first_frame.pixel_data.file.directory:
            stack.warnings.append(f"The files have no series UID. {_REGROUPED_MESSAGE}")
        elif len(scans_by_uids[first_frame.series_key[1:]]) > 1:
            stack.warnings.append(f"Another scan has the same UIDs. {_REGROUPED_MESSAGE}")


def _group_by_orientation(frames: list[Frame]) -> list[list[Frame]]:
    groups: dict[tuple[float, ...], list[Frame]] = {}
    for frame in frames:
        key = frame.orientation if frame.has_geometry else ()
        if key not in groups:
            # Direction cosines differ in their last digits from slice to slice.
            recent_keys = list(groups)[-_MAX_SEARCH_COUNT:]
            key = next((recent_key for recent_key in recent_keys if np.allclose(recent_key, key, atol=2e-3)), key)
        groups.setdefault(key, []).append(frame)
    return list(groups.values())


def _drop_duplicates(frames: list[Frame]) -> list[Frame]:
    """Return `frames` without duplicates, comparing pixel data because anonymizers both reuse and regenerate UIDs.

    Only frames with equal instance numbers and equal positions (or UIDs) are decoded.
    """
    candidate_groups: dict[tuple, list[Frame]] = defaultdict(list)
    for frame in frames:
        location_key = (frame.position_mm, frame.phase) if frame.has_geometry else frame.instance_uid
        candidate_groups[location_key, frame.instance_number].append(frame)
    unique_frames: list[Frame] = []
    for group in candidate_groups.values():
        unique_frames += (
            group if len(group) == 1 else {_hash_pixels(frame): frame for frame in reversed(group)}.values()
        )
    return unique_frames


def _hash_pixels(frame: Frame) -> int:
    try:
        return hash(frame.decode_slice().values.tobytes())
    except Exception:
        return id(frame)  # The error is reported when the series is read.


def _iter_projection_stacks(frames: list[Frame]) -> Iterator[Stack]:
    """Yield one stack for each file of `frames`."""
    for _, group in groupby(frames, lambda frame: frame.pixel_data):
        file_frames = list(group)
        yield Stack(file_frames, has_positions=len(file_frames) == 1 and file_frames[0].has_geometry)


def _iter_scan_stacks(frames: list[Frame], has_unique_uids: bool) -> Iterator[Stack]:
    """Yield the stacks of each scan in `frames`. With `has_unique_uids`, an irregular stack becomes single slices."""
    frames = sorted(frames, key=lambda frame: (frame.instance_number is None, frame.instance_number))
    for scan_index, scan_frames in enumerate(split_scans(frames)):
        for stack in _iter_sorted_stacks(scan_frames):
            stack.scan_index = scan_index
            if has_unique_uids and not is_regular_stack(stack.frames):
                yield from (Stack([frame], has_positions=True) for frame in stack.frames)
            else:
                yield stack


def _iter_sorted_stacks(frames: list[Frame]) -> Iterator[Stack]:
    is_multi_frame = len(frames) > 1 and frames[0].pixel_data.frame_count > 1
    if not frames[0].has_geometry or (is_multi_frame and len({frame.position_mm for frame in frames}) == 1):
        message = "The files give no slice positions: the order is by image number, and may be wrong."
        yield Stack(frames, has_positions=False, warnings=[message] if len(frames) > 1 else [])
        return
    partitions = split_positions(get_offsets_mm(frames), [frame.phase for frame in frames])
    for partition_number, frame_indices in enumerate(partitions, 1):
        stack = Stack([frames[index] for index in frame_indices], has_positions=True)
        if len(partitions) > 1:
            stack.warnings.append(
                f"Positions repeat in this series: this is part {partition_number} of {len(partitions)}."
            )
        yield stack


def split_positions(offsets_mm: np.ndarray, phases: list[tuple[float, ...]]) -> list[list[int]]:
    """Partition the frame indices into stacks with strictly increasing `offsets_mm`, largest stack first.

    `offsets_mm` and `phases` are in instance number order.
    """
    order = np.argsort(offsets_mm, kind="stable")
    steps_mm = np.diff(offsets_mm[order])
    position_ranks = np.empty(len(order), int)
    position_ranks[order] = np.concatenate([[0], np.cumsum(steps_mm > POSITION_TOLERANCE_MM)])
    has_distinct_positions = position_ranks.max() == len(order) - 1
    if has_distinct_positions and not _has_interleaved_phases(steps_mm, [phases[index] for index in order]):
        return [order.tolist()]

    indices_by_phase: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for index in sorted(range(len(order)), key=phases.__getitem__):
        indices_by_phase[phases[index]].append(index)
    stacks: list[dict[int, int]] = []
    for phase_indices in indices_by_phase.values():
        for sweep in _split_sweeps(phase_indices, position_ranks):
            _add_sweep(stacks, {int(position_ranks[index]): index for index in sweep})
    return [[stack[rank] for rank in sorted(stack)] for stack in sorted(stacks, key=len, reverse=True)]


def _has_interleaved_phases(steps_mm: np.ndarray, phases: list[tuple[float, ...]]) -> bool:
    """Return whether two of `phases` alternate at positions whose `steps_mm` are not uniform."""
    triples = zip(phases, phases[1:], phases[2:], strict=False)
    alternation_count = sum(first == third != second for first, second, third in triples)
    return alternation_count > 3 and bool(np.ptp(steps_mm) > 0.1 * np.median(steps_mm))


def _split_sweeps(indices: list[int], position_ranks: np.ndarray) -> list[list[int]]:
    """Split the frame `indices` of one phase into sweeps, in each of which no position repeats."""
    if len(set(position_ranks[indices])) == len(indices):
        return [indices]
    ranks = position_ranks[indices]
    rank_steps = np.diff(ranks)
    directions = np.sign(rank_steps)
    if len(directions) > 2 and (directions != 0).mean() > 0.6 and (directions[1:] != directions[:-1]).mean() < 0.3:
        # The sweeps are consecutive: a new one starts where the table stops or reverses.
        sweeps = [[indices[0]]]
        sweep_direction = 0
        for index, direction in zip(indices[1:], directions, strict=True):
            if direction == 0 or direction == -sweep_direction:
                sweeps.append([index])
                sweep_direction = 0
            else:
                sweeps[-1].append(index)
                sweep_direction = direction
        return sweeps
    # The sweeps are interleaved: the nth frame at each position belongs to the nth sweep.
    occurrence_counts: Counter[int] = Counter()
    sweeps_by_occurrence: dict[int, list[int]] = defaultdict(list)
    for index in indices:
        sweeps_by_occurrence[occurrence_counts[position_ranks[index]]].append(index)
        occurrence_counts[position_ranks[index]] += 1
    return list(sweeps_by_occurrence.values())


def _add_sweep(stacks: list[dict[int, int]], sweep: dict[int, int]) -> None:
    """Merge `sweep` into the first of `stacks` that it extends, or append it. Both map position rank to frame index.

    Sweeps of one scan may have an end position in common. The duplicate frame then forms a separate stack.
    """
    sweep_start, sweep_end = min(sweep), max(sweep)
    for stack in stacks[:_MAX_SEARCH_COUNT]:
        stack_start, stack_end = min(stack), max(stack)
        is_adjoining = len(sweep) > 2 and len(stack) > 2 and (sweep_start == stack_end or sweep_end == stack_start)
        if sweep_start > stack_end or sweep_end < stack_start or is_adjoining:
            duplicates = {rank: sweep.pop(rank) for rank in sweep.keys() & stack.keys()}
            stack.update(sweep)
            if duplicates:
                stacks.append(duplicates)
            return
    stacks.append(sweep)
