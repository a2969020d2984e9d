"""The configuration of a training run. Each recipe has its defaults."""

from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from ctviewer.analysis.texture_options import GlcmLevelCount, Wavelet
from ctviewer.training.engine.schedule import Schedule

AugmentationName = Literal["none", "light", "strong", "robust", "films", "outlines", "idconvnet-paper", "fusion-paper"]
AUGMENTATION_NAMES = get_args(AugmentationName)
InputChannel = Literal["image", "glcm", "dwt"]
_Fraction = Annotated[float, Meta(ge=0, le=1)]


class TrainingConfig(Struct, frozen=True):
    """The settings of `--set` and of the wizard. Their encoded names are public, and are stored in cards and jobs."""

    recipe: str = field(name="recipe")
    image_size: Annotated[int, Meta(ge=64, le=512)] = field(name="size")
    epoch_count: Annotated[int, Meta(ge=1, le=10_000)] = field(name="epochs")
    batch_size: Annotated[int, Meta(ge=2, le=1024)] = field(default=32, name="batch")
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = field(default=1e-3, name="learning_rate")
    optimizer: Literal["adam", "rmsprop", "sgd"] = field(default="adam", name="optimiser")
    augmentation: AugmentationName = field(default="strong", name="augmentation")
    use_cosine_decay: bool = field(default=True, name="decay")
    early_stopping_patience: Annotated[int, Meta(ge=0)] = field(default=0, name="patience")
    grid_search: bool = field(default=False, name="grid_search")
    backbones: tuple[str, ...] = field(default=(), name="backbones")
    frozen_stage_count: Annotated[int, Meta(ge=0, le=2)] = field(default=0, name="frozen_stages")
    preprocessing: Literal["levelled", "plain"] = field(default="levelled", name="preprocessing")
    """With "plain", an image is only resized, as in most of the papers. That preserves cues to its source."""
    input_channel: InputChannel = field(default="image", name="picture")
    glcm_levels: GlcmLevelCount = field(default=8, name="glcm_levels")
    wavelet: Wavelet = field(default="haar", name="wavelet")
    head: str = field(default="linear", name="head")
    """For the recipe `transfer`, "compare" fits every head and selects the best on the validation split."""
    level: Literal["auto", "image", "study"] = field(default="auto", name="level")
    negative_class: str = field(default="", name="negative")
    """The negative class, or "none". If it is empty, the class is inferred from the class names."""
    top_k_fraction: _Fraction = field(default=0, name="top_share")
    """0 selects 0.1 for study-level labels, and 0.25 otherwise."""
    split_by: Literal["group", "image"] = field(default="group", name="split")
    holdout_fraction: Annotated[float, Meta(ge=0.05, le=0.3)] = field(default=0.15, name="held_out")
    """The fraction of the cases in the validation split, and also that in the test split."""
    test_from: str = field(default="", name="test_from")
    """A date as YYYY-MM-DD. The studies from that date on are the test split."""
    test_site: str = field(default="", name="test_site")
    """The site whose cases are the test split."""
    sensitivity: _Fraction = field(default=0, name="sensitivity")
    """Unless it is 0, every case gets a label, by the threshold with this sensitivity on the validation split."""
    fold_count: Annotated[int, Meta(ge=1, le=20)] = field(default=1, name="folds")
    seed: Annotated[int, Meta(ge=0, le=2**31)] = field(default=0, name="seed")

    @property
    def schedule(self) -> Schedule:
        return Schedule(
            epoch_count=self.epoch_count,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            optimizer=self.optimizer,
            augmentation=self.augmentation,
            use_cosine_decay=self.use_cosine_decay,
            early_stopping_patience=self.early_stopping_patience,
            seed=self.seed,
        )

    @property
    def is_study_level(self) -> bool:
        """Whether a directory of raster CT slices is one case."""
        return self.level == "study"

    def to_dict(self) -> dict[str, Any]:
        """Return the value of each setting by its public name."""
        return msgspec.to_builtins(self)
