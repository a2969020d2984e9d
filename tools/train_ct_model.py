"""Train the default CT model and its test runs: `python tools/train_ct_model.py DATA WORK [RUN ...] [--bundle]`.

Completed runs in WORK are reused. The bundled model is trained on every patient, so its metrics come from the other
runs, each of which holds out some patients or entire sources.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from ct_datasets import DATASET_LABELS, HELD_OUT_PREDICATES, prepare_ct_dataset
from evaluate_ct_model import evaluate_runs
from msgspec import structs
from public_datasets import add_attribution

from ctviewer.inference.backends.weights import save_model
from ctviewer.inference.models.bundle import open_model, write_card
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY
from ctviewer.training.card_builder import create_initial_card
from ctviewer.training.data.dataset import build_dataset
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.validation import DatasetSummary, validate_dataset
from ctviewer.training.engine.backbones import fetch_weights
from ctviewer.training.engine.checkpoints import CheckpointStore
from ctviewer.training.engine.progress import ProgressMonitor
from ctviewer.training.recipes.registry import SEGMENTATION_RECIPE
from ctviewer.training.run import create_bag_dataset
from ctviewer.training.trainer import Trainer

SPLIT_DESCRIPTION = "By patient, cross-validated in 3 folds"
EPOCHS_BY_RUN = {"all": 20}
NOTES = (
    "It was trained on every patient, so the metrics are those of shorter runs that held out patients or sources.",
    "The lungs and opacities of slices that came without masks were model-labelled.",
)


def train_runs(dataset_summary: DatasetSummary, work_directory: Path, run_names: list[str]) -> None:
    """Train each run in `run_names` on `dataset_summary`, and save it in `work_directory`."""
    cases = dataset_summary.cases
    card = create_initial_card(SEGMENTATION_RECIPE.defaults, dataset_summary, SPLIT_DESCRIPTION, None)
    dataset = build_dataset(cases, card, SEGMENTATION_RECIPE.map_stride)
    weight_paths = {name: fetch_weights(name, download=True) for name in SEGMENTATION_RECIPE.backbones}
    for run in run_names:
        settings = structs.replace(
            SEGMENTATION_RECIPE.defaults, epoch_count=EPOCHS_BY_RUN.get(run, SEGMENTATION_RECIPE.defaults.epoch_count)
        )
        training_mask = np.array([not HELD_OUT_PREDICATES[run](case.group) for case in cases])
        # The validation split selects nothing here, so every 60th training slice serves as one.
        splits = (
            create_bag_dataset(dataset, cases, card, mask, settings)
            for mask in (training_mask, training_mask & (training_mask.cumsum() % 60 == 0))
        )
        checkpoints = CheckpointStore(work_directory / f"checkpoints-{run}", run)
        trainer = Trainer(settings, ProgressMonitor(), checkpoints, weight_paths, bfloat16=SEGMENTATION_RECIPE.bfloat16)
        run_card = structs.replace(
            card, training=create_initial_card(settings, dataset_summary, SPLIT_DESCRIPTION, None).training
        )
        save_model(work_directory / run, run_card, SEGMENTATION_RECIPE.train_network(trainer, run_card, *splits)[0])
        checkpoints.delete_all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help=f"of {', '.join(HELD_OUT_PREDICATES)}; by default all of them"
    )
    parser.add_argument("--bundle", action="store_true", help="evaluate the runs, and copy the model to models/")
    arguments = parser.parse_args()
    work_directory = arguments.work
    dataset_summary = validate_dataset(
        DatasetConfig((str(prepare_ct_dataset(arguments.data, work_directory)),)).load_dataset()
    )
    if run_names := [run for run in arguments.runs or HELD_OUT_PREDICATES if not (work_directory / run).exists()]:
        train_runs(dataset_summary, work_directory, run_names)
    if arguments.bundle:
        card = evaluate_runs(
            open_model(work_directory / "all").card, dataset_summary.cases, arguments.data, work_directory
        )
        card = add_attribution(card, list(DATASET_LABELS), "python tools/train_ct_model.py DATA WORK --bundle", *NOTES)
        shutil.copytree(work_directory / "all", BUNDLED_MODELS_DIRECTORY / "ct-covid", dirs_exist_ok=True)
        write_card(BUNDLED_MODELS_DIRECTORY / "ct-covid", card)


if __name__ == "__main__":
    main()
