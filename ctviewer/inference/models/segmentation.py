"""The configurations of the segmentation tasks for CT and for radiographs."""

from typing import Any, ClassVar

from msgspec import Struct, field

from ctviewer.inference.models.findings import FindingConfig
from ctviewer.inference.models.metrics import SegmentationMetrics
from ctviewer.inference.models.task_config import TaskConfig, register_task_config

OPACITY = "opacity"
"""The finding of the CT segmentation task, and the predicted label for opacity that matches no class."""


@register_task_config
class CtSegmentationConfig(TaskConfig, tag="ct_segmentation", frozen=True, kw_only=True):
    """The network output "outlines" has the logits of lung and of opacity."""

    opacity: FindingConfig
    """Maps the segmented amount of opacity to a probability and a status."""
    test_metrics: tuple[SegmentationMetrics, ...] = field(default=(), name="outline_tests")


class QualityCheck(Struct, frozen=True):
    """A defect that makes a radiograph unsuitable for the classifiers."""

    name: str
    reason: str
    """The rejection reason that is shown to the user."""
    threshold_logit: float
    """Selected on validation radiographs. Marginally clipped lungs stay below it."""


@register_task_config
class RadiographSegmentationConfig(TaskConfig, tag="radiograph_segmentation", frozen=True, kw_only=True):
    """The network output "outlines" has a map for each segment, and "defects" a logit for each quality check."""

    segments: tuple[str, ...]
    quality_checks: tuple[QualityCheck, ...]
    test_metrics: dict[str, Any] = field(default_factory=dict, name="test")

    is_auxiliary: ClassVar[bool] = True

    def get_network_arguments(self) -> dict[str, Any]:
        return {"options": {"segment_count": len(self.segments), "quality_check_count": len(self.quality_checks)}}
