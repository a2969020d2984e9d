"""Lung-RADS v2022, for screening CT (Christensen et al., Chest 2024;165:738-753).

Sizes are mean diameters, rounded to one decimal. Categories 0 and 4X, airway nodules and atypical cysts depend on
features that are not measured, so they are never proposed.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ctviewer.reporting.guidelines.nodule import Assessment, Nodule, NoduleSize, list_calcification_notes, round_half_up

CATEGORIES = ("0", "1", "2", "3", "4A", "4B", "4X")
"""From "1" on, in order of suspicion."""

_ANNUAL_SCREENING = "Screening low-dose CT in 12 months."
_DIAGNOSTIC_WORKUP = "Diagnostic chest CT, tissue sampling or referral for clinical evaluation."
_MANAGEMENT = {
    "0": "Comparison with the prior CT or additional imaging; low-dose CT in 1 to 3 months if infection is suspected.",
    "1": _ANNUAL_SCREENING,
    "2": _ANNUAL_SCREENING,
    "3": "Low-dose CT in 6 months.",
    "4A": "Low-dose CT in 3 months.",
    "4B": _DIAGNOSTIC_WORKUP,
    "4X": _DIAGNOSTIC_WORKUP,
}
_MIN_PET_SOLID_MM = 8
_GROWTH_THRESHOLD_MM = 1.5
_GROWTH_INTERVAL_DAYS = 366
_THREE_MONTHS_DAYS = 77
_SIX_MONTHS_DAYS = 168
"""A follow-up CT that is up to two weeks early counts for its interval."""


class _Rating(NamedTuple):
    category: str
    criterion: str

    @property
    def rank(self) -> int:
        return CATEGORIES.index(self.category)


class _SizeScale(NamedTuple):
    """`categories[i]` applies from `thresholds_mm[i - 1]` to under `thresholds_mm[i]`."""

    subject: str
    thresholds_mm: tuple[int, ...]
    categories: tuple[str, ...]

    def rate_size(self, size_mm: float) -> _Rating:
        index = bisect_right(self.thresholds_mm, round_half_up(size_mm, 1))
        if index == 0:
            size_range = f"under {self.thresholds_mm[0]} mm"
        elif index == len(self.thresholds_mm):
            size_range = f"{self.thresholds_mm[-1]} mm or more"
        else:
            size_range = f"{self.thresholds_mm[index - 1]} to under {self.thresholds_mm[index]} mm"
        return _Rating(self.categories[index], self.subject.format(size_range))


_SOLID = _SizeScale("solid, {}", (6, 8, 15), ("2", "3", "4A", "4B"))
_NEW_SOLID = _SizeScale("new, solid, {}", (4, 6, 8), ("2", "3", "4A", "4B"))
_GROWING_SOLID = _SizeScale("growing, solid, {}", (8,), ("4A", "4B"))
_SOLID_PART = _SizeScale("part-solid, solid part {}", (6, 8), ("3", "4A", "4B"))
_NEW_SOLID_PART = _SizeScale("part-solid, new or growing solid part {}", (4,), ("4A", "4B"))
_NON_SOLID = _SizeScale("non-solid, {}", (30,), ("2", "3"))
_SMALL_PART_SOLID_MM = 6


def _rate_by_size(size: NoduleSize, is_juxtapleural: bool, is_new: bool = False) -> _Rating:
    """Return the rating of a nodule without an earlier measurement."""
    if is_juxtapleural and size.meets_juxtapleural_criteria:
        return _Rating("2", "juxtapleural, solid, smooth, under 10 mm")
    if size.nodule_type == "solid":
        return (_NEW_SOLID if is_new else _SOLID).rate_size(size.mean_diameter_mm)
    if size.nodule_type == "non-solid":
        return _NON_SOLID.rate_size(size.mean_diameter_mm)
    if round_half_up(size.mean_diameter_mm, 1) < _SMALL_PART_SOLID_MM:
        return _Rating("3", "new, part-solid, under 6 mm") if is_new else _Rating("2", "part-solid, under 6 mm")
    return (_NEW_SOLID_PART if is_new else _SOLID_PART).rate_size(size.solid_diameter_mm)


def _count_interval_days(earlier: NoduleSize, later: NoduleSize) -> int | None:
    if earlier.days_before is None or later.days_before is None:
        return None
    return earlier.days_before - later.days_before


def _exceeds_sizes(references: Sequence[NoduleSize], size: NoduleSize, get_mm: Callable[[NoduleSize], float]) -> bool:
    """Return whether `get_mm(size)` exceeds that of one of `references` by more than `_GROWTH_THRESHOLD_MM`."""
    smallest_mm = min(round_half_up(get_mm(reference), 1) for reference in references)
    return round_half_up(round_half_up(get_mm(size), 1) - smallest_mm, 1) > _GROWTH_THRESHOLD_MM


def has_grown(nodule: Nodule) -> bool:
    """Return whether `nodule` has grown, by this guideline's definition, since one of its earlier measurements."""
    return bool(nodule.earlier_sizes and _rate_growth(nodule.earlier_sizes, nodule.size))


def _rate_growth(references: Sequence[NoduleSize], size: NoduleSize) -> _Rating | None:
    """Return the rating of `size` if it has grown from `references`, which are oldest first, and otherwise None.

    The previous study is compared whatever its date, because one interval does not show when the growth occurred.
    """
    recent = [
        reference
        for reference in references
        if reference is references[-1] or (_count_interval_days(reference, size) or 0) <= _GROWTH_INTERVAL_DAYS
    ]
    get_mean_mm = attrgetter("mean_diameter_mm")
    get_solid_mm = attrgetter("solid_component_mm")
    if size.nodule_type != "non-solid":
        if references[-1].nodule_type == "non-solid" or _exceeds_sizes(recent, size, get_solid_mm):
            scale = _GROWING_SOLID if size.nodule_type == "solid" else _NEW_SOLID_PART
            return scale.rate_size(size.solid_component_mm)
        if _exceeds_sizes(references, size, get_solid_mm):
            return _Rating("4B", f"{size.nodule_type}, slowly growing over several studies")
    if _exceeds_sizes(recent, size, get_mean_mm):
        rating = _rate_by_size(size, is_juxtapleural=False)
        return _Rating(rating.category, f"growing, {rating.criterion}")
    if size.nodule_type == "part-solid" and _exceeds_sizes(references, size, get_mean_mm):
        return _Rating("4B", "part-solid, slowly growing over several studies")
    return None


def _step_down(category: str, stable_days: int | None) -> _Rating:
    """Return the rating of a nodule that has not grown in the `stable_days` since it was assigned `category`."""
    if category == "4B":
        return _Rating("4B", "category 4B without growth, which stays 4B until it is proven benign")
    if category == "2":
        return _Rating("2", "category 2 without growth")
    if stable_days is None:
        return _Rating(category, f"category {category} without growth over an unknown interval")
    if category == "3":
        if stable_days >= _SIX_MONTHS_DAYS:
            return _Rating("2", "category 3 without growth at 6 months")
        return _Rating("3", "category 3 without growth for under 6 months")
    if stable_days >= _THREE_MONTHS_DAYS + _SIX_MONTHS_DAYS:
        return _Rating("2", "category 4A without growth at 3 months and 6 further months")
    if stable_days >= _THREE_MONTHS_DAYS:
        return _Rating("3", "category 4A without growth at 3 months")
    return _Rating("4A", "category 4A without growth for under 3 months")


def _rate_nodule(nodule: Nodule) -> _Rating:
    """Replay the studies of `nodule` in order, because a stable nodule's category follows from its previous one."""
    if nodule.is_benign:
        return _Rating("1", "benign calcification or fat")
    is_juxtapleural = nodule.morphology == "juxtapleural"
    first_size, *later_sizes = (*nodule.earlier_sizes, nodule.size)
    rating = _rate_by_size(first_size, is_juxtapleural, nodule.is_new)
    if not (later_sizes or nodule.is_new):
        return _Rating(rating.category, f"{rating.criterion} at baseline")
    assigned_category = rating.category
    assigned_size = first_size
    references = [first_size]  # The measurements since the most recent growth.
    for size in later_sizes:
        previous_rating = rating
        size_rating = _rate_by_size(size, is_juxtapleural)
        growth_rating = _rate_growth(references, size)
        if growth_rating:
            rating = growth_rating
            references = []
        elif size_rating.rank > max(_rate_by_size(reference, is_juxtapleural).rank for reference in references):
            rating = _Rating(size_rating.category, f"has crossed a size threshold: {size_rating.criterion}")
        else:
            rating = _step_down(assigned_category, _count_interval_days(assigned_size, size))
            references.append(size)
            continue
        if rating.rank < previous_rating.rank:
            rating = _Rating(previous_rating.category, f"category {previous_rating.category}, and enlarging")
        assigned_category = rating.category
        assigned_size = size
        references.append(size)
    return rating


def get_management(category: str, nodules: Sequence[Nodule]) -> str:
    """Return the management of `category`. PET/CT depends on the solid component of `nodules`."""
    solid_mm = max((nodule.size.solid_component_mm for nodule in nodules if not nodule.is_benign), default=0)
    if category.startswith("4") and round_half_up(solid_mm, 1) >= _MIN_PET_SOLID_MM:
        return f"{_MANAGEMENT[category]} PET/CT may be considered."
    return _MANAGEMENT[category]


def _format_size(size: NoduleSize) -> str:
    text = f"mean diameter {round_half_up(size.mean_diameter_mm, 1):.1f} mm"
    if size.nodule_type == "part-solid":
        return f"{text}, solid part {round_half_up(size.solid_diameter_mm, 1):.1f} mm"
    return text


def assess_lung_rads(nodules: Sequence[Nodule]) -> Assessment:
    """Return the category of the most suspicious of `nodules`."""
    if not nodules:
        return Assessment("1", _MANAGEMENT["1"], "No lung nodule.")
    rated_nodules = [(_rate_nodule(nodule), nodule) for nodule in nodules]
    rating, dominant = max(rated_nodules, key=lambda pair: (pair[0].rank, pair[1].size.solid_component_mm))
    notes = list_calcification_notes(nodules)
    is_first_measurement = not dominant.earlier_sizes
    may_be_lymph_node = not dominant.morphology and dominant.size.meets_juxtapleural_criteria
    if is_first_measurement and may_be_lymph_node and rating.rank > CATEGORIES.index("2"):
        notes.append(f"{dominant.title} is category 2 if it is juxtapleural, smooth and oval, lentiform or triangular.")
    rule = f"{dominant.title} ({_format_size(dominant.size)}): {rating.criterion}."
    return Assessment(rating.category, get_management(rating.category, [dominant]), rule, tuple(notes), dominant)
