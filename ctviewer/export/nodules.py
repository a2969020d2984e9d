"""The detected nodules as plain values: JSON objects, table rows and a label map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.measurements import locate_plane
from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.series import Series
from ctviewer.inference.results.parts import Detection
from ctviewer.inference.results.series_result import SeriesResult

NODULE_COLOR = (240, 181, 77)
"""RGB. It differs from the green of the reader's annotations."""
NODULES_NOT_ASSESSED = "Nodules were not assessed: that needs a chest CT volume in HU, and the detector turned on."
TABLE_HEADINGS = ("Nodule", "Lobe", "Type", "Axes (mm)", "Mean (mm)", "Solid (mm)", "Volume (mm\u00b3)", "Probability")


@dataclass(frozen=True, eq=False)
class DetectedNodule:
    """A segmented detection, with its number in every export."""

    number: int
    detection: Detection
    lesion: Lesion

    @property
    def title(self) -> str:
        return f"Nodule {self.number}"

    @property
    def label(self) -> str:
        """Its short name, whose prefix distinguishes it from the number of a reader's finding."""
        return f"N{self.number}"

    @property
    def tracking_identifier(self) -> str:
        """Its name in DICOM objects."""
        return f"Model detection: {self.title}"

    @property
    def slice_index(self) -> int:
        """The slice on which it is widest."""
        return self.lesion.measurements.slice_index

    def format_location(self, series: Series) -> str:
        """Return its slice in `series`, such as "Slice 17/40, Im 24"."""
        return locate_plane(series, SLICE, self.slice_index).text


def list_detected_nodules(result: SeriesResult) -> list[DetectedNodule]:
    """Return the nodules of `result`, most probable first and numbered from 1."""
    numbered = enumerate(result.nodules or (), 1)
    return [DetectedNodule(number, detection, detection.lesion) for number, detection in numbered if detection.lesion]


def select_largest_nodules(nodules: Sequence[DetectedNodule], max_count: int) -> list[DetectedNodule]:
    """Return up to `max_count` of `nodules`, by descending long axis."""
    return sorted(nodules, key=lambda nodule: -nodule.lesion.measurements.long_axis_mm)[:max_count]


def list_key_slice_indices(nodules: Sequence[DetectedNodule], max_count: int) -> list[int]:
    """Return the distinct slices of the `max_count` largest of `nodules`."""
    return list(dict.fromkeys(nodule.slice_index for nodule in select_largest_nodules(nodules, max_count)))


def encode_nodule(nodule: DetectedNodule) -> dict[str, Any]:
    """Return `nodule` under the public keys of `predict --json`."""
    lesion = nodule.lesion
    measurements = lesion.measurements
    return {
        "at": nodule.detection.position_mm,
        "probability": nodule.detection.probability,
        "type": measurements.nodule_type,
        "calcified": measurements.is_calcified,
        "volume_ml": measurements.volume_ml,
        "long_axis_mm": measurements.long_axis_mm,
        "short_axis_mm": measurements.short_axis_mm,
        "mean_diameter_mm": measurements.mean_diameter_mm,
        "solid_diameter_mm": measurements.solid_diameter_mm,
        "lobe": lesion.lobe,
        "near_fissure": lesion.is_near_fissure,
        "slice": nodule.slice_index,
        "unsure": bool(lesion.warnings),
        "warnings": lesion.warnings,
    }


def format_nodule_row(nodule: DetectedNodule) -> tuple[str, ...]:
    """Return the cells of `nodule` under `TABLE_HEADINGS`."""
    lesion = nodule.lesion
    measurements = lesion.measurements
    is_part_solid = measurements.nodule_type == "part-solid"
    return (
        nodule.label,
        lesion.lobe or "",
        f"{measurements.nodule_type}, calcified" if measurements.is_calcified else measurements.nodule_type,
        f"{measurements.long_axis_mm:.1f} \u00d7 {measurements.short_axis_mm:.1f}",
        f"{measurements.mean_diameter_mm:.1f}",
        f"{measurements.solid_diameter_mm:.1f}" if is_part_solid else "",
        f"{measurements.volume_ml * 1000:,.0f}",
        nodule.detection.probability_text,
    )


def format_nodule_notes(nodule: DetectedNodule) -> str:
    """Return what limits the measurements and the lobe of `nodule`; empty if nothing does."""
    lesion = nodule.lesion
    sentences = list(lesion.warnings)
    if lesion.is_near_fissure:
        sentences.append("It is near a fissure, so the lobe is uncertain.")
    return " ".join(sentences)


def create_nodule_labels(nodules: Sequence[DetectedNodule], shape: tuple[int, ...]) -> np.ndarray:
    """Return a label map of `shape` with the number of each of `nodules`. In an overlap the smaller nodule wins."""
    labels = np.zeros(shape, np.min_scalar_type(max((nodule.number for nodule in nodules), default=0)))
    for nodule in sorted(nodules, key=lambda nodule: -nodule.lesion.measurements.volume_ml):
        region = nodule.lesion.region
        labels[region.box][region.mask] = nodule.number
    return labels
