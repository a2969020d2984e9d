"""Store in each bundled model the signatures of the public images used to train or calibrate it.

Usage: python tools/store_training_signatures.py DATA DATASETS WORK

Run it after bundling `xray` or `ct-covid`, whose scripts do not use `ctviewer train`.
"""

import argparse
from pathlib import Path

import numpy as np
from ct_datasets import prepare_ct_dataset
from radiograph_datasets import create_cases, load_radiographs

from ctviewer.errors import InputError
from ctviewer.inference.models.repository import list_models
from ctviewer.readers.files import SkippedFile
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY
from ctviewer.training.data.case import Case
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.leakage import add_training_signatures
from ctviewer.training.data.splits import TEST, create_splits
from ctviewer.training.data.validation import compute_case_statistics, map_cases, validate_dataset


def compute_signatures(cases: list[Case]) -> list[np.ndarray]:
    """Return the signatures of each of `cases`. Raises InputError if one is unreadable."""
    signatures = []
    for statistics in map_cases(cases, compute_case_statistics, None):
        if isinstance(statistics, SkippedFile):
            raise InputError(f"Cannot read {statistics.path}: {statistics.reason}")
        signatures.append(statistics.signatures)
    return signatures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    data_directory = arguments.data
    add_training_signatures(
        BUNDLED_MODELS_DIRECTORY / "xray",
        compute_signatures(
            create_cases(
                [
                    radiograph
                    for radiograph in load_radiographs(data_directory, arguments.datasets)
                    if radiograph.split_index != TEST
                ]
            )
        ),
    )
    # The slices of ct-covid-other are crops of scans in ct-outlined, which their signatures would not match.
    slices = (
        DatasetConfig((str(directory),)).load_dataset().cases
        for directory in (prepare_ct_dataset(data_directory, arguments.work), data_directory / "ct-covid-other")
    )
    add_training_signatures(
        BUNDLED_MODELS_DIRECTORY / "ct-covid", compute_signatures([case for cases in slices for case in cases])
    )
    for model in list_models()[0]:
        if model.directory.parent == BUNDLED_MODELS_DIRECTORY and model.name not in ("xray", "ct-covid", "nodules"):
            dataset_summary = validate_dataset(
                DatasetConfig((str(data_directory / model.name.partition("-")[2]),)).load_dataset()
            )
            (split_indices,) = create_splits(
                dataset_summary.labels, find_groups(dataset_summary).group_ids, dataset_summary.dataset.classes, 1, 0
            )
            assert (
                (split_indices == TEST).sum()
                >= model.card.classification.test_metrics.case_count
                >= 0.9 * (split_indices == TEST).sum()
            )
            add_training_signatures(
                model.directory,
                [dataset_summary.case_statistics[index].signatures for index in np.flatnonzero(split_indices != TEST)],
            )


if __name__ == "__main__":
    main()
