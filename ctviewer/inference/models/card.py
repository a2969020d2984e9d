"""The model card: everything about a model except its weights."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field, structs

from ctviewer.analysis.texture_options import Wavelet
from ctviewer.errors import InputError
from ctviewer.imaging.series import ImageType
from ctviewer.inference.models.classification import ClassificationConfig
from ctviewer.inference.models.findings import DISPLAYED_SCORE_SCALE, FindingConfig, FindingsConfig
from ctviewer.inference.models.segmentation import OPACITY, CtSegmentationConfig
from ctviewer.inference.models.task_config import TaskConfig, get_task_config_type
from ctviewer.networks.registry import NetworkConfig, NetworkSpec

CARD_FORMAT = 5
SALIENCY_METHODS = {"gradcam++": "Grad-CAM++", "gradcam": "Grad-CAM", "evidence": "Evidence map"}
"""The title of each network output that is a heatmap."""


class PreprocessingConfig(Struct, frozen=True):
    """How a slice becomes the input of a 2-D network."""

    crop: Literal["lungs", "chest", "film-lungs", "none"]
    """With "lungs", a CT slice's background is removed and it is cropped to the aerated lung. "chest" adds a margin for
    consolidated lung, and accepts the apical and basal slices. "film-lungs" crops a radiograph to its lung mask."""
    image_size: Annotated[int, Meta(ge=32, le=1024)] = field(name="size")
    input_channels: tuple[Literal["image", "glcm", "dwt"], ...] = field(default=("image",), name="pictures")
    glcm_levels: Annotated[int, Meta(ge=2, le=16)] = 8
    wavelet: Wavelet = "haar"
    normalization_region: Literal["crop", "whole", "stored"] = field(default="crop", name="greys_from")
    """The region whose percentiles set a radiograph's intensity range. With "crop", normal lungs can look opaque.
    With "stored", intensities are not normalized, as in the papers."""


class TrainingMetadata(Struct, frozen=True):
    """How a model was trained. It never contains a name, an ID or a path of the training data."""

    recipe: str
    settings: dict[str, Any]
    split: str
    counts: dict[str, int]
    date: str
    data: str = "Local data"
    license: str = field(default="", name="licence")
    command: str = ""
    notes: tuple[str, ...] = ()


class ModelCard(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of `card.json`. Construction raises ValueError if the tasks are inconsistent."""

    format: int = CARD_FORMAT
    title: str
    image_type: ImageType | None = field(name="kind")
    """None accepts any image."""
    network: NetworkSpec
    slice_preprocessing: PreprocessingConfig | None = field(default=None, name="preprocessing")
    """None if the network's input is not a single slice."""
    saliency_methods: tuple[str, ...] = ()
    """The network's outputs that are in `SALIENCY_METHODS`. `save_model` sets it."""
    weights_checksum: str | None = None
    """See `compute_weights_checksum`. `save_model` sets it."""
    training: TrainingMetadata
    not_assessed: tuple[str, ...] = ()
    untested_populations: str = field(default="other hospitals' images", name="untested")
    """Completes "Not tested on ..."."""
    tasks: tuple[TaskConfig, ...]

    def __post_init__(self) -> None:
        if not self.tasks:
            raise ValueError("a card needs at least one task")
        if len(set(map(type, self.tasks))) < len(self.tasks):
            raise ValueError("a card cannot have two tasks of one type")
        if unknown_methods := set(self.saliency_methods) - SALIENCY_METHODS.keys():
            raise ValueError(f"unknown saliency methods {sorted(unknown_methods)}")
        classification = self.find_task(ClassificationConfig)
        if classification and not self.slice_preprocessing:
            raise ValueError("a classification task needs preprocessing")
        if classification and self.ct_segmentation and OPACITY not in classification.display_text:
            raise ValueError(f"there is no wording for the label {OPACITY!r} of the CT segmentation task")

    def find_task[Config: TaskConfig](self, config_type: type[Config]) -> Config | None:
        """Return the task configuration of type `config_type`, or None."""
        for task in self.tasks:
            if isinstance(task, config_type):
                return task
        return None

    def get_task[Config: TaskConfig](self, config_type: type[Config]) -> Config:
        """Return the task configuration of type `config_type`. Raises InputError if there is none."""
        task = self.find_task(config_type)
        if task is None:
            raise InputError(f"The model \u201c{self.title}\u201d has no {config_type.__struct_config__.tag} task.")
        return task

    def with_task(self, config: TaskConfig) -> ModelCard:
        """Return a copy in which `config` replaces the task of the same type, or is appended."""
        tasks_by_type = {type(task): task for task in (*self.tasks, config)}
        return structs.replace(self, tasks=tuple(tasks_by_type.values()))

    def with_classification(self, **changes: Any) -> ModelCard:
        """Return a copy with `changes` applied to the classification task."""
        return self.with_task(structs.replace(self.classification, **changes))

    def with_findings(self, findings: tuple[FindingConfig, ...]) -> ModelCard:
        """Return a copy whose multi-label task has `findings`. With no findings, return this card."""
        return self.with_task(FindingsConfig(findings=findings)) if findings else self

    def with_training(self, **changes: Any) -> ModelCard:
        """Return a copy with `changes` applied to the training metadata."""
        return structs.replace(self, training=structs.replace(self.training, **changes))

    @property
    def classification(self) -> ClassificationConfig:
        """Raises InputError if the model is not a classifier."""
        return self.get_task(ClassificationConfig)

    @property
    def ct_segmentation(self) -> CtSegmentationConfig | None:
        return self.find_task(CtSegmentationConfig)

    @property
    def findings(self) -> tuple[FindingConfig, ...]:
        task = self.find_task(FindingsConfig)
        return task.findings if task else ()

    @property
    def reported_findings(self) -> tuple[FindingConfig, ...]:
        return tuple(finding for finding in self.findings if finding.is_reported)

    @property
    def preprocessing(self) -> PreprocessingConfig:
        """Raises InputError if the network's input is not a single slice."""
        if self.slice_preprocessing is None:
            raise InputError(f"The model \u201c{self.title}\u201d does not take single slices.")
        return self.slice_preprocessing

    @property
    def is_selectable(self) -> bool:
        return not all(task.is_auxiliary for task in self.tasks)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes of the classification task, if there is one."""
        classification = self.find_task(ClassificationConfig)
        return classification.classes if classification else ()

    @property
    def logit_names(self) -> tuple[str, ...]:
        """The classes and findings, in the order of the network output "logits" and of each saliency output."""
        return (*self.class_names, *(finding.name for finding in self.findings))

    @property
    def network_config(self) -> NetworkConfig:
        arguments: dict[str, Any] = {}
        if preprocessing := self.slice_preprocessing:
            arguments = {"image_size": preprocessing.image_size, "input_channels": preprocessing.input_channels}
        options: dict[str, Any] = {}
        for task in self.tasks:
            arguments |= task.get_network_arguments()
            options |= arguments.pop("options", {})
        return NetworkConfig(self.network, options=options, **arguments)

    def get_heatmap_title(self, name: str) -> str:
        """Return the title of the heatmap of the class or finding `name`."""
        titles = {finding.name: finding.title for finding in self.findings}
        return titles.get(name) or self.classification.display_text[self.classification.get_label(name)]

    def get_heatmap_maximum(self, name: str, method: str) -> int:
        """Return the number at the top of the color bar. The Grad-CAM of a finding `name` is scaled to its score."""
        is_score = method != "evidence" and any(finding.name == name for finding in self.findings)
        return DISPLAYED_SCORE_SCALE if is_score else 1

    def encode_json(self) -> bytes:
        """Return the content of `card.json`."""
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _TaskTag(Struct):
    task: str


class _CardWithConvertedTasks(ModelCard, frozen=True, kw_only=True):
    """msgspec converts only to closed unions, so `convert_card` converts each task by its tag."""

    tasks: tuple[Any, ...]


def convert_card(document: dict[str, Any]) -> ModelCard:
    """Return the card for a decoded `document` in the current format. Raises msgspec.ValidationError."""
    task_documents = document.get("tasks", [])
    tags = msgspec.convert(task_documents, list[_TaskTag])
    tasks = [
        msgspec.convert(task_document, get_task_config_type(tag.task))
        for tag, task_document in zip(tags, task_documents, strict=True)
    ]
    return ModelCard(**structs.asdict(msgspec.convert(document | {"tasks": tasks}, _CardWithConvertedTasks)))
