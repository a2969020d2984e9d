"""Converts the marks of formats 2 to 5 to the JSON of format 6's annotations.

A mark held no measurement, and the pixels are not at hand. Lengths, areas, angles and volumes follow from its patient
coordinates; the remaining values and the slice number are parsed from its stored report line, where there is one.
"""

import base64
import re
import zlib
from typing import Any

import numpy as np

from ctviewer.analysis.measurements import compute_angle

_RENAMED_KEYS = {"outline": "mask", "removed": "removed_mask", "target": "correction_target", "unsure": "is_uncertain"}
_UNCHANGED_KEYS = ("id", "tool", "axis", "points_mm", "slice_hash", "points", "name", "window")
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_QUANTITY_PATTERNS = {
    "ruler": {"Length": rf"^{_NUMBER} (mm|px)"},
    "angle": {"Angle": rf"^{_NUMBER}(\u00b0)"},
    "ratio": {"Cardiothoracic ratio": rf"^CTR {_NUMBER}()"},
    "ellipse": {"Area": rf"^{_NUMBER} (mm\u00b2|px\u00b2)"}
    | {name: rf"{name} {_NUMBER} ?(HU|)" for name in ("Mean", "SD", "Min", "Max")},
    "lesion": {"Mean": rf", {_NUMBER} (HU)"},
}
_SLICE_PATTERN = r"\(slice (\d+)/(\d+)(?:, Im (-?\d+))?\)"

Quantities = dict[str, tuple[float, str]]
"""Value and unit, by name."""


def get_quantity(annotation: dict[str, Any], name: str) -> float | None:
    """Return the value of the quantity `name` in a converted `annotation`, if it has one."""
    quantities = annotation["measurement"]["quantities"]
    return next((quantity["value"] for quantity in quantities if quantity["name"] == name), None)


def _solve_pixel_steps(mark: dict[str, Any]) -> np.ndarray:
    """Return the (2, 3) pixel steps in millimeters that map a lesion's `points` to its `points_mm`."""
    points = np.array(mark["points"])
    return np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), np.array(mark["points_mm"]))[0][:2]


def _measure_lesion(mark: dict[str, Any], steps_mm: np.ndarray) -> Quantities:
    mask = mark["outline"]
    bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(mask["bits"])), np.uint8))
    volume_mm3 = int(bits.sum()) * mask["thickness_mm"] * np.linalg.norm(np.cross(*steps_mm))
    points_mm = np.array(mark["points_mm"])
    axes_mm = points_mm[1::2] - points_mm[::2]
    lengths_mm = np.linalg.norm(axes_mm, axis=1)
    long_axis_mm, short_axis_mm = lengths_mm
    return {"Long axis": (long_axis_mm, "mm"), "Short axis": (short_axis_mm, "mm"), "Volume": (volume_mm3, "mm\u00b3")}


def _measure_drawing(tool: str, points_mm: np.ndarray) -> Quantities:
    if tool == "ruler" and len(points_mm) == 2:
        return {"Length": (float(np.linalg.norm(points_mm[1] - points_mm[0])), "mm")}
    if tool == "angle" and len(points_mm) == 3:
        return {"Angle": (compute_angle(points_mm), "\u00b0")}
    return {}


def _parse_quantities(tool: str, values_text: str) -> Quantities:
    matches = {name: re.search(pattern, values_text) for name, pattern in _QUANTITY_PATTERNS.get(tool, {}).items()}
    return {name: (float(match[1]), match[2]) for name, match in matches.items() if match}


def _parse_location(text: str) -> dict[str, Any]:
    if match := re.match(_SLICE_PATTERN, text):
        numbers = (group and int(group) for group in match.groups())
        return dict(zip(("slice_number", "slice_count", "instance_number"), numbers, strict=True))
    match = re.match(r"\((?:(\w+) )?reformat\)", text)  # Format 4 did not name the plane.
    return {"reformat_plane": match[1] or "multiplanar"} if match else {}


def convert_mark(mark: dict[str, Any], report_line: str, is_calibrated: bool) -> dict[str, Any]:
    """Return the annotation for the JSON of `mark`. `report_line` is the sentence stored for it, or empty."""
    annotation = {key: mark[key] for key in _UNCHANGED_KEYS if key in mark}
    annotation |= {new_key: mark[old_key] for old_key, new_key in _RENAMED_KEYS.items() if mark.get(old_key)}
    for key in annotation.keys() & {"mask", "removed_mask"}:
        annotation[key]["steps_mm"] = []

    tool = mark["tool"]
    title = mark.get("name") or ("Cardiothoracic ratio" if tool == "ratio" else tool.capitalize())
    line_without_title = report_line.removeprefix(title).lstrip()
    values_text = line_without_title.partition(": ")[2]
    quantities = _parse_quantities(tool, values_text) | _measure_drawing(tool, np.array(mark["points_mm"]))
    if tool == "lesion" and mark["points_mm"]:
        steps_mm = _solve_pixel_steps(mark)
        annotation["mask"]["steps_mm"] = steps_mm.tolist()
        quantities = _measure_lesion(mark, steps_mm) | quantities

    scale_source = "calibration" if is_calibrated else "detector" if "at detector" in values_text else "file"
    annotation["measurement"] = {
        "quantities": [
            {"name": name, "value": float(value), "unit": unit} for name, (value, unit) in quantities.items()
        ],
        "scale_source": scale_source,
    }
    return annotation | {"location": _parse_location(line_without_title), "is_provisional": True}
