"""The Fleischner Society's 2017 guideline for incidental nodules (MacMahon et al., Radiology 2017;284:228-243).

Sizes are mean diameters, rounded to the millimeter.
"""

from collections.abc import Sequence

from ctviewer.reporting.guidelines.inputs import Risk
from ctviewer.reporting.guidelines.nodule import Assessment, Nodule, list_calcification_notes, round_half_up

MIN_AGE_YEARS = 35
NOT_APPLICABLE = "not applicable"
_NO_NODULE = "no indeterminate nodule"
_GROWING = "growing nodule"
_MASS = "mass"
_MIN_GROWTH_MM = 2
_NO_FOLLOW_UP = "No routine follow-up."
_WORKUP = "CT at 3 months, PET/CT or tissue sampling"
_MANAGEMENT = {
    NOT_APPLICABLE: "Manage according to the clinical context.",
    _NO_NODULE: _NO_FOLLOW_UP,
    "single non-solid, under 6 mm": _NO_FOLLOW_UP,
    "single part-solid, under 6 mm": _NO_FOLLOW_UP,
    "single solid, under 6 mm": "{small_solid}",
    "multiple solid, under 6 mm": "{small_solid}",
    "single non-solid, 6 mm or more": "CT at 6 to 12 months; if it persists, every 2 years until 5 years.",
    "single solid, 6 to 8 mm": "CT at 6 to 12 months, {second_ct}.",
    "multiple subsolid, under 6 mm": "CT at 3 to 6 months; if stable, consider CT at 2 and 4 years.",
    "multiple solid, 6 to 8 mm": "CT at 3 to 6 months, {second_ct}.",
    "single part-solid, 6 mm or more": (
        "CT at 3 to 6 months; if it persists and the solid part stays under 6 mm, yearly CT for 5 years."
    ),
    "multiple subsolid, 6 mm or more": "CT at 3 to 6 months; then the most suspicious nodule guides management.",
    "part-solid, solid part 6 to 8 mm": "CT at 3 to 6 months; if it persists, it is highly suspicious.",
    "single solid, over 8 mm": f"Consider {_WORKUP}.",
    "multiple solid, over 8 mm": (
        f"CT at 3 to 6 months, {{second_ct}}. The most suspicious nodule guides management: consider {_WORKUP} for it."
    ),
    "part-solid, solid part over 8 mm": "CT at 3 to 6 months to confirm persistence; PET/CT, biopsy or resection.",
    _GROWING: "The follow-up intervals do not apply. Consider PET/CT, tissue sampling or resection.",
    _MASS: "Outside the guideline. Diagnostic work-up: consider contrast-enhanced CT, PET/CT or tissue sampling.",
}
CATEGORIES = tuple(_MANAGEMENT)
"""In order of the intensity of their management."""
_TEXT_BY_RISK: dict[Risk | None, dict[str, str]] = {
    "low": {"small_solid": _NO_FOLLOW_UP, "second_ct": "then consider CT at 18 to 24 months"},
    "high": {"small_solid": "Optional CT at 12 months.", "second_ct": "then CT at 18 to 24 months"},
    None: {
        "small_solid": "No routine follow-up if low risk; optional CT at 12 months if high risk.",
        "second_ct": "then CT at 18 to 24 months (optional if low risk)",
    },
}


def get_management(category: str, risk: Risk | None) -> str:
    """Return the management of `category`. Unless `risk` is "low" or "high", it covers both."""
    return _MANAGEMENT[category].format_map(_TEXT_BY_RISK.get(risk, _TEXT_BY_RISK[None]))


def has_grown(nodule: Nodule) -> bool:
    """Return whether the nodule or its solid component is `_MIN_GROWTH_MM` larger than in an earlier study."""
    size = nodule.size
    increases_mm = (
        max(size.mean_diameter_mm - earlier.mean_diameter_mm, size.solid_component_mm - earlier.solid_component_mm)
        for earlier in nodule.earlier_sizes
    )
    return round_half_up(max(increases_mm, default=0), 1) >= _MIN_GROWTH_MM


def _is_lymph_node(nodule: Nodule) -> bool:
    return nodule.morphology == "juxtapleural" and nodule.size.meets_juxtapleural_criteria and not has_grown(nodule)


def _categorize_nodule(nodule: Nodule, nodules: Sequence[Nodule]) -> str:
    """Return the category of `nodule`. Solid and subsolid `nodules` are counted separately, as the table has them."""
    if nodule.is_mass:
        return _MASS
    if has_grown(nodule):
        return _GROWING
    size = nodule.size
    diameter_mm = round_half_up(size.mean_diameter_mm, 0)
    is_solid = size.nodule_type == "solid"
    is_single = sum((other.size.nodule_type == "solid") == is_solid for other in nodules) == 1
    group = f"single {size.nodule_type}" if is_single else f"multiple {'solid' if is_solid else 'subsolid'}"
    if diameter_mm < 6:
        return f"{group}, under 6 mm"
    solid_mm = round_half_up(size.solid_component_mm, 0)
    if solid_mm < 6:
        return f"{group}, 6 mm or more"
    solid_range = "6 to 8 mm" if solid_mm <= 8 else "over 8 mm"
    return f"{group}, {solid_range}" if is_solid else f"part-solid, solid part {solid_range}"


def _format_rule(nodule: Nodule, category: str) -> str:
    size = nodule.size
    if category == _MASS:
        return f"{nodule.title} (long axis {nodule.long_axis_mm:.1f} mm): a mass, over 30 mm."
    text = f"mean diameter {round_half_up(size.mean_diameter_mm, 0):.0f} mm"
    if size.nodule_type == "part-solid":
        text += f", solid part {round_half_up(size.solid_diameter_mm, 0):.0f} mm"
    criterion = f"grown by {_MIN_GROWTH_MM} mm or more" if category == _GROWING else category
    return f"{nodule.title} ({text}): {criterion}."


def _list_notes(dominant: Nodule, category: str, is_under_35: bool | None, risk: Risk | None) -> list[str]:
    notes = []
    if is_under_35 is None:
        notes.append(f"An age of {MIN_AGE_YEARS} or over is assumed.")
    if risk is None:
        notes.append("No known cancer or immunosuppression is assumed.")
    if dominant.earlier_sizes and category != _GROWING:
        notes.append(f"The intervals count from the first study that shows {dominant.title}.")
    return notes


def assess_fleischner(nodules: Sequence[Nodule], is_under_35: bool | None, risk: Risk | None) -> Assessment:
    """Return the most intensive follow-up that one of `nodules` requires. None is an unknown input."""
    notes = list_calcification_notes(nodules)
    indeterminate = [nodule for nodule in nodules if not (nodule.is_benign or _is_lymph_node(nodule))]
    category, dominant = max(
        ((_categorize_nodule(nodule, indeterminate), nodule) for nodule in indeterminate),
        key=lambda pair: (CATEGORIES.index(pair[0]), pair[1].size.mean_diameter_mm),
        default=(_NO_NODULE, None),
    )
    if category != _MASS and (is_under_35 or risk == "excluded"):
        patients = f"under {MIN_AGE_YEARS}" if is_under_35 else "with known cancer or immunosuppression"
        return Assessment(NOT_APPLICABLE, _MANAGEMENT[NOT_APPLICABLE], f"The guideline excludes patients {patients}.")
    if dominant is None:
        rule = "Only benign nodules or intrapulmonary lymph nodes." if nodules else "No lung nodule."
        return Assessment(category, _NO_FOLLOW_UP, rule, tuple(notes))
    if category != _MASS:
        notes += _list_notes(dominant, category, is_under_35, risk)
    rule = _format_rule(dominant, category)
    return Assessment(category, get_management(category, risk), rule, tuple(notes), dominant)
