"""COV2Net (Moujahid et al.)."""

from ctviewer.training.recipes.recipe import CONSTANT_RATE_SETTINGS, Recipe
from ctviewer.training.training_config import TrainingConfig


class Cov2NetRecipe(Recipe):
    """A compact network for radiographs."""

    title = "COV2Net"
    summary = "A compact network trained from scratch (Moujahid et al.)."
    architecture = "cov2net"
    defaults = TrainingConfig("cov2net", image_size=224, epoch_count=25)
    published_settings = CONSTANT_RATE_SETTINGS | {
        "epochs": 50,
        "batch": 16,
        "optimiser": "rmsprop",
        "learning_rate": 1e-6,
    }
    forward_gmacs = 0.11
    is_traceable = False  # WebGPU does not support the indices output of its max pooling.
