"""AFEX-Net and AFEX-Net* (Zahedi Nasab et al.)."""

from msgspec import structs

from ctviewer.training.recipes.recipe import CONSTANT_RATE_SETTINGS, Recipe
from ctviewer.training.training_config import TrainingConfig


class AfexNetRecipe(Recipe):
    """The network with adaptive activations and pooling."""

    title = "AFEX-Net"
    summary = "Adaptive activations and pooling, trained from scratch (Zahedi Nasab et al.)."
    architecture = "afexnet"
    defaults = TrainingConfig("afexnet", image_size=200, epoch_count=40, learning_rate=5e-4)
    published_settings = CONSTANT_RATE_SETTINGS | {"epochs": 100, "batch": 32, "learning_rate": 1e-6}
    forward_gmacs = 0.16
    is_traceable = False  # The gradient of its pooling cannot be exported to ONNX.


class AfexNetBaselineRecipe(AfexNetRecipe):
    """The paper's baseline, with ReLU and max pooling."""

    title = "AFEX-Net*"
    summary = "The same network with ReLU and max pooling."
    architecture = "afexnet-plain"
    defaults = structs.replace(AfexNetRecipe.defaults, recipe="afexnet-plain")
    forward_gmacs = 0.11
