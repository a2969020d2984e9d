"""Store in the bundled nodule detector the signatures of the CT volumes that trained or calibrated it.

Usage: python tools/store_detector_signatures.py DATA DATASETS

Run it after bundling the detector. A block is a crop, so its signatures do not match the whole scan of its patient.
All scans of the set `effusion` are included, although only four trained the mass detector.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lidc_datasets import list_lidc_cases

from ctviewer.inference.models.repository import get_default_detector
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import find_sources
from ctviewer.training.data.leakage import add_training_signatures
from ctviewer.training.data.validation import compute_case_statistics


def store_signatures(model_directory: Path, paths: Sequence[Path]) -> None:
    """Add the signatures of each volume under `paths` to the model in `model_directory`."""
    sources = [source for path in paths for source in find_sources([path]).unlabeled_sources]
    add_training_signatures(model_directory, [compute_case_statistics(Case(item, "")).signatures for item in sources])
    print(f"Stored the signatures of {len(sources):,} volumes from {len(paths):,} paths.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("datasets", type=Path)
    arguments = parser.parse_args()
    paths = [
        case.path
        for set_name in ("lidc-scans", "lidc-blocks")
        for case in list_lidc_cases(arguments.data, arguments.datasets, set_name, "train", "validation")
    ]
    store_signatures(get_default_detector().directory, [*paths, arguments.datasets / "effusion"])


if __name__ == "__main__":
    main()
