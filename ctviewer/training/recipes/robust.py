"""The recipe whose models generalize best to other sites."""

from typing import TYPE_CHECKING, Any

from ctviewer.inference.models.card import ModelCard
from ctviewer.training.recipes.recipe import Recipe
from ctviewer.training.training_config import TrainingConfig

if TYPE_CHECKING:
    from ctviewer.networks.classifier import Classifier
    from ctviewer.training.engine.loop import BagDataset
    from ctviewer.training.trainer import Trainer


class RobustRecipe(Recipe):
    """Trains one evidence map, supervised by lesion masks and simulated lesions."""

    title = "Robust"
    summary = "Scores an image by one evidence map over its lungs, which generalises best to other hospitals."
    architecture = "evidence"
    backbones = ("resnet18-short",)
    defaults = TrainingConfig(
        "robust",
        image_size=176,
        epoch_count=12,
        batch_size=24,
        learning_rate=6e-4,
        augmentation="robust",
        backbones=backbones,
        frozen_stage_count=1,
    )
    requires_negative_class = True
    crops_radiographs = True
    bfloat16 = True
    map_stride = 2

    def can_start_from(self, card: ModelCard, config: TrainingConfig) -> bool:
        return "evidence" in card.saliency_methods and card.network.backbones == config.backbones

    def get_warm_start_overrides(self, card: ModelCard) -> dict[str, Any]:
        # The radiograph model's evidence map transfers, so a short run suffices. The CT model's is in its decoder.
        return {} if card.ct_segmentation else {"epochs": 4, "learning_rate": 4e-4}

    def train_network(
        self, trainer: Trainer, card: ModelCard, training_set: BagDataset, validation_set: BagDataset
    ) -> tuple[Classifier, ModelCard]:
        from ctviewer.training.engine.evidence_loss import EvidenceLoss

        loss_function = EvidenceLoss(training_set, card.image_type)
        return trainer.train_end_to_end(card, training_set, validation_set, loss_function), card
