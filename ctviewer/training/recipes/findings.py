"""The multi-label recipe, for several findings in each image."""

from typing import TYPE_CHECKING

from ctviewer.inference.models.card import ModelCard
from ctviewer.training.recipes.robust import RobustRecipe
from ctviewer.training.training_config import TrainingConfig

if TYPE_CHECKING:
    from ctviewer.networks.classifier import Classifier
    from ctviewer.training.engine.loop import BagDataset
    from ctviewer.training.trainer import Trainer


class FindingsRecipe(RobustRecipe):
    """Trains the evidence map of `RobustRecipe`, and an additional map for each finding."""

    title = "Findings"
    summary = "Several findings for each radiograph, each with its own probability, status and heat map."
    architecture = "findings"
    defaults = TrainingConfig(
        "findings", image_size=192, epoch_count=8, batch_size=24, augmentation="films", backbones=RobustRecipe.backbones
    )
    is_multilabel = True
    map_stride = 4

    def train_network(
        self, trainer: Trainer, card: ModelCard, training_set: BagDataset, validation_set: BagDataset
    ) -> tuple[Classifier, ModelCard]:
        from ctviewer.training.engine.findings_loss import FindingsLoss

        loss_function = FindingsLoss(training_set, card.image_type, [finding.name for finding in card.findings])
        return trainer.train_end_to_end(card, training_set, validation_set, loss_function), card
