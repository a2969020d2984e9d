"""Selects the bundled model that supplies the initial weights of a run by default."""

from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.repository import get_default_model
from ctviewer.training.card_builder import infer_chest_image_type
from ctviewer.training.data.groups import Grouping
from ctviewer.training.data.split_planning import find_training_overlap
from ctviewer.training.data.validation import DatasetSummary
from ctviewer.training.recipes.registry import RECIPES
from ctviewer.training.training_config import TrainingConfig

_MAX_OVERLAP_FRACTION = 0.5


def can_warm_start_by_default(config: TrainingConfig, bundled_model: ModelBundle) -> bool:
    """Return whether the recipe of `config` can start from `bundled_model`, and is not a published method."""
    recipe = RECIPES[config.recipe]
    return not recipe.published_settings and recipe.can_start_from(bundled_model.card, config)


def select_bundled_initial_model(
    config: TrainingConfig, summary: DatasetSummary, grouping: Grouping
) -> ModelBundle | None:
    """Return the default model for `summary`, unless it is unsuitable or was trained on most of the cases."""
    if RECIPES[config.recipe].published_settings or not (image_type := infer_chest_image_type(summary)):
        return None
    model = get_default_model(image_type)
    if (
        can_warm_start_by_default(config, model)
        and find_training_overlap(model, summary, grouping).mean() <= _MAX_OVERLAP_FRACTION
    ):
        return model
    return None
