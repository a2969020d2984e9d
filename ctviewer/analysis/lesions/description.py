"""A lesion as it is reported: its automatic measurements, combined with the reader's overrides."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import field

from ctviewer.analysis.lesions.measurements import MIN_MASS_DIAMETER_MM, Lesion, Limitation, list_warnings
from ctviewer.analysis.lesions.nodule_type import NoduleType
from ctviewer.imaging.body_parts import Lobe

CUBIC_MM = "mm\u00b3"
_UNTYPED_TITLE = "Lesion"
_Diameter = Annotated[float, msgspec.Meta(gt=0)]


class LesionProperties(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is stored of a lesion's automatic measurements, besides its axes, volume and mean density.

    The defaults are those of a lesion from before records format 7.
    """

    nodule_type: NoduleType | None = field(default=None, name="type")
    """None if no aerated lung adjoins it."""
    is_calcified: bool = field(default=False, name="calcified")
    solid_diameter_mm: float = field(default=0.0, name="solid_diameter_mm")
    plane: str = field(default="axial", name="plane")
    """The plane of its axes."""
    axial_axes_mm: tuple[float, float] | None = field(default=None, name="axial_axes_mm")
    """The long and the short axial axis, unless `plane` is axial."""
    slice_thickness_mm: float | None = field(default=None, name="slice_thickness_mm")
    limitations: tuple[Limitation, ...] = field(default=(), name="limitations")
    lobe: Lobe | None = field(default=None, name="lobe")
    is_near_fissure: bool = field(default=False, name="near_fissure")

    @classmethod
    def from_lesion(cls, lesion: Lesion) -> LesionProperties:
        """Return the properties of `lesion`."""
        values = lesion.measurements
        plane = values.calipers.plane
        return cls(
            nodule_type=values.nodule_type if values.touches_lung else None,
            is_calcified=values.is_calcified,
            solid_diameter_mm=values.solid_diameter_mm,
            plane=plane,
            axial_axes_mm=None if plane == "axial" else (values.axial_long_axis_mm, values.axial_short_axis_mm),
            slice_thickness_mm=values.slice_thickness_mm,
            limitations=values.limitations,
            lobe=lesion.lobe,
            is_near_fissure=lesion.is_near_fissure,
        )


class LesionOverrides(msgspec.Struct, frozen=True, omit_defaults=True):
    """The values that the reader has set. None keeps the automatic one."""

    nodule_type: Literal[NoduleType, "other"] | None = field(default=None, name="type")
    """With "other", the lesion is not a lung nodule."""
    is_calcified: bool | None = field(default=None, name="calcified")
    lobe: Lobe | None = field(default=None, name="lobe")
    long_axis_mm: _Diameter | None = field(default=None, name="long_axis_mm")
    short_axis_mm: _Diameter | None = field(default=None, name="short_axis_mm")
    solid_diameter_mm: _Diameter | None = field(default=None, name="solid_diameter_mm")

    def remove_sizes(self) -> LesionOverrides:
        """Return a copy without the diameters, which an edit of the mask outdates."""
        return LesionOverrides(self.nodule_type, self.is_calcified, self.lobe)


def format_volume(volume_mm3: float) -> str:
    """Return `volume_mm3` in cubic millimeters or, from 10 mL, in milliliters."""
    return f"{volume_mm3 / 1000:.1f} mL" if volume_mm3 >= 10_000 else f"{volume_mm3:,.0f} {CUBIC_MM}"


def _format_title(nodule_type: NoduleType | None, is_calcified: bool, is_mass: bool) -> str:
    if nodule_type is None:
        return _UNTYPED_TITLE
    adjective = "calcified" if is_calcified and nodule_type == "solid" else nodule_type
    return f"{adjective.capitalize()} {'mass' if is_mass else 'nodule'}"


AUTOMATIC_TITLES = frozenset(
    _format_title(nodule_type, is_calcified, is_mass)
    for nodule_type in (*get_args(NoduleType), None)
    for is_calcified in (False, True)
    for is_mass in (False, True)
)
"""Every title of a lesion that the reader has not named."""


@dataclass(frozen=True)
class LesionDescription:
    """The reported values of a lesion. Each is the reader's where they have set one."""

    volume_mm3: float
    measured_axes_mm: tuple[float, float]
    """The automatic long and short axis."""
    mean_hu: float | None
    is_uncertain: bool
    properties: LesionProperties
    overrides: LesionOverrides

    @property
    def nodule_type(self) -> NoduleType | None:
        nodule_type = self.overrides.nodule_type or self.properties.nodule_type
        return None if nodule_type == "other" else nodule_type

    @property
    def is_calcified(self) -> bool:
        return self.properties.is_calcified if self.overrides.is_calcified is None else self.overrides.is_calcified

    @property
    def lobe(self) -> Lobe | None:
        return (self.overrides.lobe or self.properties.lobe) if self.nodule_type else None

    @property
    def is_near_fissure(self) -> bool:
        return self.nodule_type is not None and self.properties.is_near_fissure

    @property
    def slice_thickness_mm(self) -> float | None:
        return self.properties.slice_thickness_mm

    @property
    def long_axis_mm(self) -> float:
        return self.overrides.long_axis_mm or self.measured_axes_mm[0]

    @property
    def short_axis_mm(self) -> float:
        return min(self.overrides.short_axis_mm or self.measured_axes_mm[1], self.long_axis_mm)

    @property
    def mean_diameter_mm(self) -> float:
        return (self.long_axis_mm + self.short_axis_mm) / 2

    @property
    def axial_long_axis_mm(self) -> float:
        axes_mm = self.properties.axial_axes_mm
        return min(axes_mm[0], self.long_axis_mm) if axes_mm else self.long_axis_mm

    @property
    def axial_short_axis_mm(self) -> float:
        axes_mm = self.properties.axial_axes_mm
        return min(axes_mm[1], self.long_axis_mm) if axes_mm else self.short_axis_mm

    @property
    def solid_diameter_mm(self) -> float | None:
        """The mean diameter of the solid part; None without a `nodule_type`."""
        if self.nodule_type == "part-solid":
            return min(self.overrides.solid_diameter_mm or self.properties.solid_diameter_mm, self.mean_diameter_mm)
        return {"solid": self.mean_diameter_mm, "non-solid": 0.0, None: None}[self.nodule_type]

    @property
    def warnings(self) -> tuple[str, ...]:
        return list_warnings(self.properties.limitations, self.is_uncertain)

    @property
    def is_mass(self) -> bool:
        return self.long_axis_mm > MIN_MASS_DIAMETER_MM

    @property
    def title(self) -> str:
        """Such as "Solid nodule", "Part-solid mass" or, without a `nodule_type`, "Lesion"."""
        return _format_title(self.nodule_type, self.is_calcified, self.is_mass)

    @property
    def axes_text(self) -> str:
        """Such as "8.0 \u00d7 6.4 mm", followed by the plane unless it is axial."""
        text = f"{self.long_axis_mm:.1f} \u00d7 {self.short_axis_mm:.1f} mm"
        return text if self.properties.plane == "axial" else f"{text} {self.properties.plane}"

    @property
    def volume_text(self) -> str:
        return format_volume(self.volume_mm3)

    @property
    def summary(self) -> str:
        """Such as "Solid nodule, RUL, 7.2 mm". The size is a nodule's mean diameter, and otherwise the long axis."""
        size_mm = self.mean_diameter_mm if self.nodule_type and not self.is_mass else self.long_axis_mm
        return ", ".join(filter(None, (self.title, self.lobe, f"{size_mm:.1f} mm")))

    def list_values(self, includes_mean: bool = True) -> list[str]:
        """Return the sizes and the density as phrases of a report, with a nodule's mean diameter if `includes_mean`."""
        phrases = [self.axes_text]
        if self.nodule_type and includes_mean:
            phrases.append(f"mean {self.mean_diameter_mm:.1f} mm")
        if self.nodule_type == "part-solid" and self.solid_diameter_mm:
            phrases.append(f"solid part {self.solid_diameter_mm:.1f} mm")
        phrases.append(self.volume_text)
        if self.mean_hu is not None:
            phrases.append(f"{self.mean_hu:z.0f} HU")
        if self.is_calcified and self.nodule_type != "solid":
            phrases.append("calcified")
        return [*phrases, "near a fissure"] if self.is_near_fissure else phrases


def describe_lesion(lesion: Lesion, overrides: LesionOverrides | None = None) -> LesionDescription:
    """Return the reported values of `lesion`, with the reader's `overrides`."""
    values = lesion.measurements
    return LesionDescription(
        values.volume_ml * 1000,
        (values.long_axis_mm, values.short_axis_mm),
        values.mean_hu,
        lesion.is_uncertain,
        LesionProperties.from_lesion(lesion),
        overrides or LesionOverrides(),
    )
