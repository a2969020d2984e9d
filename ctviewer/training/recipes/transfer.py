"""Transfer learning: a frozen backbone with a dense head or a classical classifier."""

from typing import TYPE_CHECKING

from ctviewer.inference.models.card import ModelCard
from ctviewer.training.recipes.recipe import CONSTANT_RATE_SETTINGS, Recipe
from ctviewer.training.training_config import TrainingConfig

if TYPE_CHECKING:
    from ctviewer.networks.classifier import Classifier
    from ctviewer.training.engine.loop import BagDataset
    from ctviewer.training.trainer import Trainer

TRANSFER_HEADS = ("dense", "logistic", "svm", "forest", "tree", "knn")


class TransferRecipe(Recipe):
    """With the head "compare", it fits every head and selects the best on the validation split."""

    title = "Transfer learning"
    summary = "A frozen ImageNet network with a dense head or a classical classifier."
    architecture = "pretrained"
    backbones = ("densenet201", "resnet50", "vgg16", "xception", "resnet18")
    heads = ("compare", *TRANSFER_HEADS)
    defaults = TrainingConfig(
        "transfer",
        image_size=224,
        epoch_count=40,
        batch_size=64,
        augmentation="none",
        backbones=("resnet50",),
        head="compare",
    )
    published_settings = CONSTANT_RATE_SETTINGS | {"epochs": 100, "backbones": ("densenet201",), "head": "dense"}

    def get_progress_weight(self, config: TrainingConfig) -> float:
        return 1.1

    def estimate_pass_count(self, config: TrainingConfig) -> float:
        return 0

    def train_network(
        self, trainer: Trainer, card: ModelCard, training_set: BagDataset, validation_set: BagDataset
    ) -> tuple[Classifier, ModelCard]:
        network = trainer.initialize_network(card)
        head_names = TRANSFER_HEADS if trainer.config.head == "compare" else (trainer.config.head,)
        return network, trainer.fit_best_head(card, network, head_names, training_set, validation_set, 1)
