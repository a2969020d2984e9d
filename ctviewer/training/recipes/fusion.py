"""Radiomics fusion (Attallah)."""

from dataclasses import replace
from itertools import product
from types import MappingProxyType
from typing import TYPE_CHECKING

from ctviewer.inference.models.card import ModelCard
from ctviewer.networks.registry import HEADS
from ctviewer.training.recipes.finetune import ATTALLAH_SETTINGS, RESNETS
from ctviewer.training.recipes.recipe import Recipe
from ctviewer.training.training_config import InputChannel, TrainingConfig

if TYPE_CHECKING:
    from ctviewer.networks.classifier import Classifier
    from ctviewer.training.engine.loop import BagDataset
    from ctviewer.training.trainer import Trainer


class FusionRecipe(Recipe):
    """Fine-tunes each ResNet on each texture transform, and then fits an SVM to their concatenated features."""

    title = "Radiomics fusion"
    summary = "ResNets fine-tuned on GLCM and DWT images, fused through the DCT, with an SVM (Attallah)."
    architecture = "fusion"
    backbones = RESNETS
    heads = tuple(head for head in HEADS if head.startswith("svm-"))
    defaults = TrainingConfig(
        "fusion",
        image_size=128,
        epoch_count=4,
        learning_rate=3e-4,
        augmentation="light",
        backbones=("resnet18",),
        head="svm-cubic",
    )
    published_settings = ATTALLAH_SETTINGS | {"backbones": RESNETS}
    gpu_overrides = MappingProxyType({"backbones": RESNETS, "size": 227, "epochs": 10})
    supports_multiple_backbones = True

    def get_input_channels(self, config: TrainingConfig) -> tuple[InputChannel, ...]:
        return "dwt", "glcm"

    def get_progress_weight(self, config: TrainingConfig) -> float:
        return 2 * len(config.backbones) * (1 + 0.5 / config.epoch_count)

    def train_network(
        self, trainer: Trainer, card: ModelCard, training_set: BagDataset, validation_set: BagDataset
    ) -> tuple[Classifier, ModelCard]:
        import torch

        from ctviewer.networks.pretrained import PretrainedClassifier

        config = trainer.config
        network = trainer.initialize_network(card)
        channels = self.get_input_channels(config)
        for branch_index, (channel, backbone_name) in enumerate(product(channels, config.backbones)):
            torch.manual_seed(config.seed)
            branch = PretrainedClassifier(training_set.class_count, backbone_name, channel)
            branch.backbone = network.get_submodule(f"branches.{branch_index}")  # type: ignore[assignment]
            inputs = training_set.inputs[:, channels.index(channel), None]
            schedule = config.schedule
            if channel == "glcm" and schedule.augmentation != "fusion-paper":
                schedule = replace(schedule, augmentation="none")  # A GLCM is not invariant to affine transforms.
            trainer.run_stage(
                f"Fine-tuning {backbone_name} on {channel.upper()} images",
                1,
                branch,
                replace(training_set, inputs=inputs),
                replace(validation_set, inputs=inputs),
                schedule,
            )
        progress_weight = len(config.backbones) / config.epoch_count
        card = trainer.fit_best_head(card, network, (config.head,), training_set, validation_set, progress_weight)
        return network, card
