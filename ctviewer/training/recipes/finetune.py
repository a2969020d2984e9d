"""Fine-tuning all layers of an ImageNet network, as in the first stage of Attallah's method."""

from ctviewer.training.recipes.recipe import CONSTANT_RATE_SETTINGS, Recipe
from ctviewer.training.training_config import TrainingConfig

RESNETS = ("resnet18", "resnet50", "resnet101")
ATTALLAH_SETTINGS = CONSTANT_RATE_SETTINGS | {
    "size": 227,
    "epochs": 20,
    "batch": 10,
    "optimiser": "sgd",
    "learning_rate": 1e-3,
    "augmentation": "fusion-paper",
}


class FineTuneRecipe(Recipe):
    """One backbone, on the image or on one of its texture transforms."""

    title = "Fine-tuning"
    summary = "An ImageNet network fine-tuned on the image, or on its GLCM or DWT."
    architecture = "pretrained"
    backbones = (*RESNETS, "vgg16", "mobilenet")
    defaults = TrainingConfig("finetune", image_size=160, epoch_count=6, learning_rate=3e-4, backbones=("resnet18",))
    published_settings = ATTALLAH_SETTINGS
    input_channel_choices = ("image", "glcm", "dwt")
