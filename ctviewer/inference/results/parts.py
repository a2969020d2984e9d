"""The parts of a result that tasks produce, apart from segmentations."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from ctviewer.analysis.lesions.measurements import MIN_MASS_DIAMETER_MM, Lesion
from ctviewer.imaging.body_parts import format_lung_location
from ctviewer.inference.models.findings import DISPLAYED_SCORE_SCALE, FindingStatus


@dataclass(frozen=True)
class Classification:
    """One model's classification of a series."""

    model_name: str
    probabilities: dict[str, float]
    """By class."""
    label_probabilities: dict[str, float]
    """By label, which is a class or a group of classes."""
    predicted_label: str | None = None
    display_text: str | None = None
    is_abnormal: bool = False
    """True if there is a `predicted_label` and it is not the negative class."""
    abstention_reason: str | None = None
    """Why `predicted_label` is None."""
    key_slice_indices: tuple[int, ...] = ()
    """The local maxima of the abnormality score, highest first."""


class FindingPrediction(msgspec.Struct, frozen=True):
    """A model's prediction for one finding. Worklist rows store it."""

    title: str = msgspec.field(name="title")
    probability: float = msgspec.field(name="probability")
    status: FindingStatus = msgspec.field(name="call")
    laterality: str | None = msgspec.field(name="side", default=None)
    """The patient's "right" or "left", or "both". None if the finding is absent or is not localized."""
    zone: str | None = msgspec.field(name="zone", default=None)
    """The "upper", "middle" or "lower" third of the lungs that has the strongest evidence."""
    score: float | None = msgspec.field(name="score", default=None)
    """See `FindingConfig.compute_score`. None if `status` does not follow from two thresholds, and in old rows."""

    @property
    def is_borderline(self) -> bool:
        """False for a finding that is unsure for another reason, such as partial coverage."""
        return self.status == "unsure" and self.score is not None

    @property
    def status_text(self) -> str:
        """`status` as it is displayed."""
        if self.status == "unsure":
            return "borderline" if self.is_borderline else "unsure"
        return "detected" if self.status == "present" else "not detected"

    @property
    def score_text(self) -> str:
        """`score` from 0 to 100, rounded down so that it does not cross a threshold; empty if there is none."""
        return "" if self.score is None else str(int(self.score * DISPLAYED_SCORE_SCALE))

    @property
    def location(self) -> str:
        """For example "right lower zone"; empty without a `laterality`."""
        return format_lung_location(self.laterality, self.zone) if self.laterality else ""

    @property
    def description(self) -> str:
        """For example "Effusion (right lower zone)"."""
        return f"{self.title} ({self.location})" if self.location else self.title

    def is_there(self, decision: str | None) -> bool:
        """Return whether `decision`, "accepted" or "rejected", asserts that the finding is present."""
        return decision == ("rejected" if self.status == "absent" else "accepted")


@dataclass(frozen=True)
class Quantity:
    """One measured value."""

    key: str
    """The JSON key and CSV column, including the unit: for example "long_axis_mm"."""
    title: str
    value: float
    unit: str = ""
    """A UCUM code, such as "mm", "mL" or "%"."""

    @property
    def value_text(self) -> str:
        number = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f"{number}%" if self.unit == "%" else f"{number} {self.unit}".strip()


@dataclass(frozen=True)
class MeasurementGroup:
    """The measurements of one structure."""

    title: str
    measurements: tuple[Quantity, ...]
    note: str = ""


@dataclass(frozen=True, eq=False)
class SaliencyVolume:
    """A detector's Grad-CAM++ around one detection, on the voxel grid of its series."""

    origin: tuple[int, int, int]
    """The (slice, row, column) in the series of the first voxel of `values`."""
    values: np.ndarray
    """uint8, in which 255 is the maximum."""


@dataclass(frozen=True)
class Detection:
    """One detected object."""

    position_mm: tuple[float, float, float]
    """Patient coordinates (LPS)."""
    probability: float
    measurements: tuple[Quantity, ...] = ()
    attributes: dict[str, str | bool] = field(default_factory=dict)
    """Categorical properties, by JSON key."""
    lesion: Lesion | None = None
    """Its segmentation and measurements, if the detector segments."""
    saliency: SaliencyVolume | None = None

    @property
    def probability_text(self) -> str:
        return ">99%" if self.probability > 0.99 else f"{self.probability:.0%}"

    @property
    def is_mass(self) -> bool:
        return self.lesion is not None and self.lesion.measurements.long_axis_mm > MIN_MASS_DIAMETER_MM

    @property
    def description(self) -> str:
        """The measurements and attributes, for example "long axis 8.2 mm, solid"."""
        values = [f"{quantity.title.lower()} {quantity.value_text}" for quantity in self.measurements]
        values += [key if value is True else value for key, value in self.attributes.items() if value]
        return ", ".join(values)


@dataclass(frozen=True)
class DetectionSet:
    """The output of one detector. Empty `detections` mean that it ran and detected nothing."""

    title: str
    """In the singular, for example "Nodule"."""
    plural_title: str
    urgency: int
    detections: tuple[Detection, ...] = ()
    """Most probable first."""
    warnings: tuple[str, ...] = ()
    """What lowers the detector's sensitivity on this series."""

    @property
    def summary(self) -> str:
        return self.format_counts(len(self.detections), sum(detection.is_mass for detection in self.detections))

    def format_counts(self, count: int, mass_count: int) -> str:
        """Return the headline for `count` detections, of which `mass_count` are masses."""
        if mass_count:
            text = "Mass" if mass_count == 1 else f"{mass_count} masses"
            if other_count := count - mass_count:
                text += f" and {other_count} {(self.title if other_count == 1 else self.plural_title).lower()}"
            return f"{text} detected"
        if count == 1:
            return f"{self.title} detected"
        return f"{count or 'No'} {self.plural_title.lower()} detected"
