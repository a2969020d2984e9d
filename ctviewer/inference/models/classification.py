"""The configuration of the classification task: exactly one of several classes for each image or series."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, field, structs

from ctviewer.inference.models.metrics import ClassificationMetrics, NegativePredictionCount
from ctviewer.inference.models.task_config import TaskConfig, register_task_config

MAX_CLASSES = 200
Probability = Annotated[float, Meta(ge=0, le=1)]


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def format_generic_display_text(label: str) -> str:
    """Return the display text of a `label` that the terminology does not know."""
    return f"Pattern like \u201c{label}\u201d"


class Calibration(Struct, frozen=True):
    """A recalibration of probabilities p: softmax(slope * log(p) + intercepts)."""

    slope: float = field(default=1.0, name="gain")
    intercepts: tuple[float, ...] = field(default=(), name="offsets")

    def calibrate_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the recalibrated `probabilities`, whose last axis is the class."""
        return _compute_softmax(self.slope * np.log(probabilities.clip(1e-12)) + (self.intercepts or 0))

    def compose_with(self, inner: Calibration) -> Calibration:
        """Return the calibration that equals `inner` followed by this one."""
        intercepts = self.slope * np.array(inner.intercepts or 0) + self.intercepts
        return Calibration(self.slope * inner.slope, tuple(intercepts.tolist()))


@register_task_config
class ClassificationConfig(TaskConfig, tag="classification", frozen=True, kw_only=True):
    """The first `len(classes)` values of the network output "logits" belong to this task.

    A label is what the task predicts: a class, or a key of `class_groups`.
    """

    classes: Annotated[tuple[str, ...], Meta(min_length=2, max_length=MAX_CLASSES)]
    negative_class: str | None = field(name="negative")
    """The class that means "nothing detected", if there is one."""
    display_text: dict[str, str] = field(name="wording")
    """The text for each label. It names a pattern, never a diagnosis or the absence of disease."""
    class_groups: dict[str, tuple[str, ...]] = field(default_factory=dict, name="merged")
    """Labels that stand for several classes, which the model does not distinguish reliably."""
    subject: str = ""
    """What classes such as "yes" and "no" refer to."""
    temperature: Annotated[float, Meta(gt=0)] = 1.0
    bias: float = 0.0
    """Added to the logit of `negative_class`, before all logits are divided by `temperature`."""
    top_k_fraction: Annotated[float, Meta(gt=0, le=1)] = field(default=0.25, name="top_share")
    """The fraction of the lung, most abnormal first, over which a series' probabilities are averaged."""
    confidence_threshold: Probability = field(default=0.75, name="sure_from")
    """The minimum probability of a predicted label."""
    negative_threshold: Probability = field(default=0.0, name="clear_from")
    """An additional minimum for `negative_class`, selected for its false-negative rate."""
    operating_threshold: Probability = field(default=0.0, name="abnormal_from")
    """Unless 0, it replaces both thresholds: every case gets a label, which is abnormal from this probability."""
    stack_calibration: Calibration = Calibration()
    """Applied to a stack of slices. An abnormal scan has normal slices, but seldom a normal stack."""
    site_calibration: Calibration = field(default=Calibration(), name="calibration")
    """Fitted to a site's cases, and applied last."""
    test_metrics: ClassificationMetrics | None = field(default=None, name="test")
    group_test_metrics: ClassificationMetrics | None = field(default=None, name="test_by_group")
    external_test_metrics: ClassificationMetrics | None = field(default=None, name="elsewhere")
    negative_prediction_counts: tuple[NegativePredictionCount, ...] = field(default=(), name="cleared")

    def __post_init__(self) -> None:
        if self.negative_class not in (None, *self.classes):
            raise ValueError(f"the negative class {self.negative_class!r} is not in the classes {self.classes}")
        for calibration in (self.stack_calibration, self.site_calibration):
            if len(calibration.intercepts) not in (0, len(self.classes)):
                raise ValueError(
                    f"a calibration has {len(calibration.intercepts)} offsets for {len(self.classes)} classes"
                )
        if missing_labels := [label for label in self.class_labels if label not in self.display_text]:
            raise ValueError(f"there is no wording for the classes {missing_labels}")

    @classmethod
    def from_classes(
        cls,
        classes: tuple[str, ...],
        negative_class: str | None,
        class_groups: Mapping[str, tuple[str, ...]],
        **fields: Any,
    ) -> ClassificationConfig:
        """Return a configuration with generic display text, which `apply_default_text` refines."""
        display_text = {label: format_generic_display_text(label) for label in (*classes, *class_groups)}
        return cls(
            classes=classes,
            negative_class=negative_class,
            class_groups=dict(class_groups),
            display_text=display_text,
            **fields,
        )

    def with_classes(self, classes: tuple[str, ...], class_groups: dict[str, tuple[str, ...]]) -> ClassificationConfig:
        """Return a copy for scoring against other `classes`. The calibrations, which are per class, are reset."""
        display_text = {label: format_generic_display_text(label) for label in (*classes, *class_groups)}
        return structs.replace(
            self,
            classes=classes,
            class_groups=class_groups,
            display_text=display_text | self.display_text,
            stack_calibration=Calibration(),
            site_calibration=Calibration(),
        )

    @property
    def negative_index(self) -> int | None:
        return self.classes.index(self.negative_class) if self.negative_class else None

    @property
    def class_labels(self) -> list[str]:
        """The label of each class."""
        return [self.get_label(class_name) for class_name in self.classes]

    @property
    def probabilities_only_reason(self) -> str | None:
        """Why the model predicts no label, if so: the AUC interval of one of its tests includes 0.5."""
        external_metrics = self.external_test_metrics
        if external_metrics and external_metrics.intervals.get("abnormal_auc", (1, 1))[0] <= 0.5:
            return "At other hospitals this model did no better than chance, so it gives probabilities only."
        auc_name = "abnormal_auc" if self.negative_class else "auc"
        if self.test_metrics and self.test_metrics.intervals.get(auc_name, (0, 0))[0] <= 0.5:
            return "Its test did not show that this model beats chance, so it gives probabilities only."
        return None

    def get_label(self, class_name: str) -> str:
        """Return the group that contains `class_name`, or `class_name` itself."""
        return next((label for label, members in self.class_groups.items() if class_name in members), class_name)

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated class probabilities for one image's `logits`."""
        biases = self.bias * np.equal(self.classes, self.negative_class or "")
        return _compute_softmax((logits[: len(self.classes)] + biases) / self.temperature).astype(np.float32)

    def get_network_arguments(self) -> dict[str, Any]:
        return {"class_count": len(self.classes), "negative_index": self.negative_index}
