"""The fastest recipe, for a first assessment of a dataset."""

from ctviewer.inference.models.card import ModelCard
from ctviewer.training.recipes.recipe import Recipe
from ctviewer.training.training_config import TrainingConfig


class QuickRecipe(Recipe):
    """Fine-tunes the last stage of a truncated ResNet-18."""

    title = "Quick"
    summary = "The last stage of a shortened ImageNet ResNet-18, fine-tuned. About two minutes for 2,000 images."
    architecture = "pretrained"
    backbones = ("resnet18-short",)
    defaults = TrainingConfig("quick", image_size=128, epoch_count=5, backbones=backbones, frozen_stage_count=2)
    crops_radiographs = True
    bfloat16 = True

    def can_start_from(self, card: ModelCard, config: TrainingConfig) -> bool:
        return card.network.backbones == config.backbones and card.network.architecture != "fusion"
