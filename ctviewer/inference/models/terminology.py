"""`models/catalogue.json`: the default models, and the terms for well-known classes and findings."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from ctviewer.imaging.cropped_mask import Color
from ctviewer.imaging.series import ImageType
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY


class ClassGroupTerm(Struct, frozen=True):
    """A label for classes that no model distinguishes reliably at another hospital."""

    classes: tuple[str, ...]
    implied_by: tuple[str, ...]
    """A model with one of these classes detects this label's pattern."""
    negative_text: str = field(name="absent")
    """The display text of such a model's negative class."""


class MarkStyle(Struct, frozen=True):
    """How a finding is marked on a radiograph."""

    shape: Literal["outline", "circle"]
    color: Color
    export_name: str = field(name="export")
    """The value of `export --what` that writes the marks."""


class FindingTerm(Struct, frozen=True):
    """The properties of a finding that do not depend on the model."""

    title: str
    synonyms: tuple[str, ...] = field(default=(), name="also")
    """Other names for it in label tables."""
    is_localized: bool = field(default=True, name="located")
    """Whether it has a laterality and a zone."""
    uses_cardiothoracic_ratio: bool = field(default=False, name="follows_ratio")
    is_never_excluded: bool = field(default=False, name="never_excluded")
    """It can be too small for a network's resolution, so every result states that it is not excluded."""
    is_critical: bool = field(default=False, name="critical")
    """It heads a result, with its laterality, even if it is only borderline."""
    mark_style: MarkStyle | None = field(default=None, name="mark")
    snomed: str = ""


class Terminology(Struct, frozen=True):
    """The content of the file."""

    default_model_names: dict[ImageType, str] = field(name="defaults")
    patterns: dict[str, str]
    """The display text of each well-known label."""
    opacity_display_text: str = field(name="opacity_verdict")
    """The display text for a CT with opacity that matches no class."""
    class_groups: dict[ImageType, dict[str, ClassGroupTerm]] = field(name="shared_verdicts")
    findings: dict[str, FindingTerm]
    urgency: dict[str, int]
    """A positive number for each label and finding. The highest one that is detected heads a result."""
    default_urgency: int
    not_assessed: tuple[str, ...]
    """Findings that a reader may wrongly assume a model has assessed."""

    def get_urgency(self, name: str) -> int:
        """Return the urgency of the label, finding or detection `name`, or of its canonical name."""
        return self.urgency.get(name.casefold()) or self.urgency.get(
            self.get_canonical_name(name), self.default_urgency
        )

    def get_canonical_name(self, name: str) -> str:
        """Return the key in `findings` of which `name` is a synonym, or else `name` in lower case."""
        normalized_name = name.casefold().replace("_", " ")
        return next((key for key, term in self.findings.items() if normalized_name in term.synonyms), normalized_name)

    def get_finding_term(self, name: str) -> FindingTerm:
        """Return the term for the finding `name` or its synonym, or a default term."""
        return self.findings.get(self.get_canonical_name(name)) or FindingTerm(name.replace("_", " ").capitalize())

    def get_class_groups(self, image_type: ImageType | None) -> dict[str, ClassGroupTerm]:
        """Return the class groups for `image_type`."""
        return self.class_groups.get(image_type, {}) if image_type else {}


TERMINOLOGY = msgspec.json.decode((BUNDLED_MODELS_DIRECTORY / "catalogue.json").read_bytes(), type=Terminology)
