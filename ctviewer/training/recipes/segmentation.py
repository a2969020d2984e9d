"""The recipe `outlines`, which segments the lungs and their opacities on CT, and classifies slices by the result."""

from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from ctviewer.errors import InputError
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.findings import FindingConfig
from ctviewer.inference.models.segmentation import OPACITY, CtSegmentationConfig
from ctviewer.inference.models.terminology import TERMINOLOGY
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import LabeledDataset
from ctviewer.training.data.masks import decode_mask, find_mask
from ctviewer.training.recipes.robust import RobustRecipe
from ctviewer.training.training_config import TrainingConfig

if TYPE_CHECKING:
    from ctviewer.networks.classifier import Classifier
    from ctviewer.training.engine.loop import BagDataset
    from ctviewer.training.trainer import Trainer

_SUPERVISED_EPOCH_FRACTION = 0.35
"""The fraction of the epochs that train only on annotated slices."""
_OPACITY_FINDING = FindingConfig(
    OPACITY, "Opacity", slope=3.0, intercept=2.02, present_threshold=0.5, absent_threshold=0.03
)
"""Present from 0.5% of the lungs, and absent below 0.15%. Both thresholds were selected on cross-validated scans."""


def _label_slices_by_mask(case: Case) -> list[Case]:
    """Return a case for each annotated slice of `case`, labeled normal if its mask is empty; or else `case` itself."""
    encoded_masks = {
        slice_index: png
        for (target, slice_index), png in case.masks.items()
        if target == "lesions" and case.slice_index in (None, slice_index)
    }
    if not encoded_masks:
        mask = find_mask(case.source.header.files[case.slice_index or 0], "lesions")
        return [case if mask is None or mask.any() else replace(case, label="normal")]
    return [
        replace(case, slice_index=slice_index, label=case.label if decode_mask(png).any() else "normal")
        for slice_index, png in sorted(encoded_masks.items())
    ]


class SegmentationRecipe(RobustRecipe):
    """Self-training: it trains on the annotated slices, pseudo-labels the others, and then trains on all."""

    title = "Outlines"
    summary = "Segments the lungs and their opacities on CT, and classifies a scan by them. It needs annotated slices."
    architecture = "outlines"
    defaults = TrainingConfig(
        "outlines",
        image_size=192,
        epoch_count=8,
        batch_size=16,
        learning_rate=1.5e-3,
        augmentation="outlines",
        backbones=RobustRecipe.backbones,
        level="image",
    )
    map_stride = 1

    def validate_config(self, config: TrainingConfig) -> None:
        super().validate_config(config)
        if config.image_size % 16:
            raise InputError(
                f"The recipe {self.name} needs a size that is a multiple of 16, not size={config.image_size}."
            )
        if config.level != "image":
            raise InputError(
                f"The recipe {self.name} trains on single slices, so it needs level=image, not level={config.level}."
            )

    def estimate_pass_count(self, config: TrainingConfig) -> float:
        return 1.6 * super().estimate_pass_count(config)

    def relabel_dataset(self, dataset: LabeledDataset) -> LabeledDataset:
        """If `dataset` has only one class, label the slices whose lesion mask is empty as normal."""
        if len(dataset.classes) != 1:
            return dataset
        return replace(dataset, cases=[item for case in dataset.cases for item in _label_slices_by_mask(case)])

    def customize_card(self, card: ModelCard) -> ModelCard:
        if card.image_type != "ct":
            raise InputError(f"The recipe {self.name} trains only on chest CT.")
        card = structs.replace(card, slice_preprocessing=structs.replace(card.preprocessing, crop="chest"))
        display_text = card.classification.display_text | {OPACITY: TERMINOLOGY.opacity_display_text}
        card = card.with_classification(display_text=display_text)
        return card.with_task(CtSegmentationConfig(opacity=_OPACITY_FINDING))

    def train_network(
        self, trainer: Trainer, card: ModelCard, training_set: BagDataset, validation_set: BagDataset
    ) -> tuple[Classifier, ModelCard]:
        from ctviewer.networks.segmentation_net import SegmentationNet
        from ctviewer.training.engine.segmentation_loss import (
            SegmentationLoss,
            add_pseudo_labels,
            oversample_annotated_slices,
        )

        network = trainer.initialize_network(card)
        assert isinstance(network, SegmentationNet)
        network.backbone.freeze_stages(0)
        loss_function = SegmentationLoss(training_set)
        annotated_set = oversample_annotated_slices(training_set)
        if len(annotated_set.bags) < 2:
            raise InputError(f"The recipe {self.name} needs slices whose lesions are annotated, and none was found.")

        schedule = trainer.config.schedule
        supervised_epoch_count = max(round(_SUPERVISED_EPOCH_FRACTION * schedule.epoch_count), 1)
        first_schedule = replace(schedule, epoch_count=supervised_epoch_count)
        trainer.run_stage(
            "Training on the annotated slices",
            0.2,
            network,
            annotated_set,
            validation_set,
            first_schedule,
            loss_function,
        )

        trainer.monitor.begin_stage("Segmenting the other slices")
        pseudo_labeled_set = add_pseudo_labels(network, training_set, trainer.monitor.report_progress)
        complete_set = oversample_annotated_slices(pseudo_labeled_set, include_unannotated=True)
        remaining_epoch_count = max(schedule.epoch_count - supervised_epoch_count, 1)
        second_schedule = replace(schedule, epoch_count=remaining_epoch_count, seed=schedule.seed + 1)
        trainer.run_stage("Training", 0.8, network, complete_set, validation_set, second_schedule, loss_function)
        return network, card
