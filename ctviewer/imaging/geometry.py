"""The geometry of a stack of slices, derived from Image Position (Patient) (0020,0032) and the direction cosines."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctviewer.imaging.orientation import DirectionCosines

POSITION_TOLERANCE_MM = 0.02
"""Slices that are at most this far apart along the normal have the same position."""


@dataclass(frozen=True, eq=False)
class Geometry:
    """The orientation and positions of a series' slices in patient coordinates."""

    directions: DirectionCosines
    positions_mm: np.ndarray
    """(slices, 3): the center of each slice's first pixel, sorted along the normal."""

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit normal of the slices, pointing from the first to the last."""
        normal = self.directions.normal
        return -normal if normal @ (self.positions_mm[-1] - self.positions_mm[0]) < 0 else normal

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        """The distance of each slice from the first, along the normal."""
        return (self.positions_mm - self.positions_mm[0]) @ self.normal

    @cached_property
    def steps_mm(self) -> np.ndarray:
        """The distances between consecutive slices."""
        return np.diff(self.offsets_mm)

    @cached_property
    def step_mm(self) -> float | None:
        """The nominal slice spacing, or None for a single slice."""
        if not len(self.steps_mm):
            return None
        # Scanners round positions (0.62, 0.63, ...), so average all the steps within tolerance of the median.
        median_mm = _get_lower_median(self.steps_mm)
        return float(self.steps_mm[np.abs(self.steps_mm - median_mm) <= _get_step_tolerance_mm(median_mm)].mean())

    @cached_property
    def in_plane_offsets_mm(self) -> np.ndarray:
        """(slices, 2): the in-plane (y, x) offset of each slice from the first, as caused by gantry tilt."""
        row_direction, column_direction = self.directions
        return (self.positions_mm - self.positions_mm[0]) @ np.stack([column_direction, row_direction]).T

    @cached_property
    def gap_indices(self) -> np.ndarray:
        """The indices of slices followed by a gap: a step over 1.5 times the median of the five on either side."""
        steps_mm = self.steps_mm
        if len(steps_mm) < 2:
            return np.array([], int)
        gap_indices = []
        for index in np.flatnonzero(steps_mm > 1.5 * steps_mm.min()):
            neighborhoods = (steps_mm[max(index - 5, 0) : index], steps_mm[index + 1 : index + 6])
            local_step_mm = max(_get_lower_median(neighbors) for neighbors in neighborhoods if len(neighbors))
            if steps_mm[index] > 1.5 * local_step_mm:
                gap_indices.append(index)
        return np.array(gap_indices, int)

    def drop_slices(self, slice_indices: list[int]) -> Geometry:
        """Return a copy without the slices at `slice_indices`."""
        return Geometry(self.directions, np.delete(self.positions_mm, slice_indices, axis=0))

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Messages about missing slices, uneven spacing and gantry tilt."""
        if self.step_mm is None:
            return ()
        messages = []
        if len(self.gap_indices):
            gap_widths_mm = self.steps_mm[self.gap_indices]
            missing_count = sum(max(round(width_mm / self.step_mm) - 1, 1) for width_mm in gap_widths_mm.tolist())
            subject = f"{missing_count} slices are" if missing_count > 1 else "1 slice is"
            gap_text = "a gap of" if len(gap_widths_mm) == 1 else f"{len(gap_widths_mm)} gaps of up to"
            messages.append(f"{subject} missing: {gap_text} {gap_widths_mm.max():.3g} mm.")
        steps_mm = np.delete(self.steps_mm, self.gap_indices)
        if np.ptp(steps_mm) > _get_step_tolerance_mm(self.step_mm):
            messages.append(f"Uneven slice spacing: {steps_mm.min():.3g} to {steps_mm.max():.3g} mm.")
        tilt_degrees = math.degrees(math.atan2(math.hypot(*self.in_plane_offsets_mm[-1]), self.offsets_mm[-1]))
        if tilt_degrees > 0.5:
            messages.append(f"Gantry tilt of {tilt_degrees:.1f} degrees.")
        return tuple(messages)


def _get_lower_median(values: np.ndarray) -> float:
    return np.sort(values)[(len(values) - 1) // 2]


def _get_step_tolerance_mm(step_mm: float) -> float:
    """Return 5% of `step_mm`, and at least the error of positions rounded to 0.1 mm if `step_mm` exceeds 0.3."""
    return max(0.05 * step_mm, 0.11 if step_mm > 0.3 else 0.0)
