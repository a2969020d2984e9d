"""The complete specification of a training run. The wizard stores it, to resume after a crash."""

from pathlib import Path

from msgspec import Struct, field

from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.training_config import TrainingConfig


class TrainingJob(Struct, frozen=True):
    """The dataset, the training configuration and the output directory of a run."""

    dataset_config: DatasetConfig = field(name="data")
    training_config: TrainingConfig = field(name="settings")
    output_directory: str = field(name="out")
    initial_model_directory: str | None = field(default=None, name="start")
    """The directory of the model that supplies the initial weights."""
    allow_download: bool = field(default=False, name="download")
    """Whether missing backbone weights may be downloaded."""
    backbone_directory: str | None = field(default=None, name="backbone_folder")
    split_csv_path: str | None = field(default=None, name="split_csv")
    compute_embeddings: bool = field(default=False, name="embeddings")
    use_bundled_model: bool = field(default=False, name="bundled_start")
    """Whether to start from the bundled model if it is suitable, with the recipe's warm-start settings."""
    explicit_setting_names: tuple[str, ...] = field(default=(), name="given")
    """The names of the settings that the user specified, which the warm-start settings do not override."""

    @property
    def checkpoint_directory(self) -> Path:
        output_directory = Path(self.output_directory).absolute()
        return output_directory.with_name(f".{output_directory.name}.unfinished")
