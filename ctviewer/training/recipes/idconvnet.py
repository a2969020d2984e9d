"""IDConv-Net (Islam et al.)."""

from ctviewer.training.recipes.recipe import CONSTANT_RATE_SETTINGS, Recipe
from ctviewer.training.training_config import TrainingConfig


class IdConvNetRecipe(Recipe):
    """Five convolutions, with early stopping."""

    title = "IDConv-Net"
    summary = "Five convolutions trained from scratch, with early stopping and an optional grid search (Islam et al.)."
    architecture = "idconvnet"
    defaults = TrainingConfig("idconvnet", image_size=128, epoch_count=30, early_stopping_patience=12)
    published_settings = CONSTANT_RATE_SETTINGS | {
        "epochs": 50,
        "patience": 8,
        "grid_search": True,
        "augmentation": "idconvnet-paper",
    }
    supports_grid_search = True
    forward_gmacs = 0.09
