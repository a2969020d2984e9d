"""Run the five published methods on the public datasets, print their metrics, and bundle the models.

Usage: python tools/evaluate_published_methods.py DATA WORK [--only RUN ...] [--bundle]

A run split by image follows its paper as closely as two cores allow. A run split by group uses the recipe's defaults,
and is then tested on other hospitals' images. Completed runs in WORK are reused, so the script is resumable.
"""

import argparse
import csv
import shutil
from dataclasses import dataclass
from pathlib import Path

from public_datasets import finalize_card, merge_datasets, run_cli_json

from ctviewer.inference.models.bundle import open_model
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY, write_csv

DERIVED_DATASETS = {
    "ct-three": {"ct-covid/covid/": None, "ct-cancer/malignant/": "cancer", "ct-cancer/normal/": None},
    "xray-two": {"xray/covid/": None, "xray/normal/": None},
    "xray-children": {"xray/covid/": None, "xray-other/normal/kermany": None, "xray-other/pneumonia/kermany": None},
}
"""For each derived dataset: the path prefixes of its files, and their new label (None retains the label)."""
EXTERNAL_DATASETS = {"ct-covid": {"ct-covid-other/": None, "ct-cancer/": "non-covid"}, "xray": {"xray-other/": None}}
NO_PREPROCESSING = "--set preprocessing=plain"
HOLD_OUT_TENTH = "--set held_out=0.1"
LIGHT_AUGMENTATION = "--set augmentation=light"
LONG_TRAINING = f"{LIGHT_AUGMENTATION} --set patience=0 --epochs 30"
PAPER_AUGMENTATION = "--set augmentation=idconvnet-paper"
SECOND_SPLIT = "--seed 1 --set patience=0 --epochs 30"
"""A different split from the one whose errors motivated these runs."""


@dataclass(frozen=True)
class Method:
    """A recipe and a dataset, the options of its image-split run, and whether it has a group-split run."""

    name: str
    recipe: str
    dataset_name: str
    image_split_options: str | None
    has_group_split: bool = False
    is_bundled: bool = False


METHODS = (
    Method("afexnet-ct-three", "afexnet", "ct-three", f"{HOLD_OUT_TENTH} {LONG_TRAINING}"),
    Method("afexnet-ct-covid", "afexnet", "ct-covid", LIGHT_AUGMENTATION, True, True),
    Method("afexnet-ct-cancer", "afexnet", "ct-cancer", None, True, True),
    Method("cov2net-xray", "cov2net", "xray", f"{NO_PREPROCESSING} {LONG_TRAINING}", True, True),
    Method("cov2net-children", "cov2net", "xray-children", f"{NO_PREPROCESSING} {LONG_TRAINING} --set held_out=0.2"),
    Method(
        "mobilenet",
        "finetune",
        "xray",
        f"{NO_PREPROCESSING} {LIGHT_AUGMENTATION} --set backbones=mobilenet --set size=128 --epochs 3",
    ),
    Method(
        "idconvnet-ct-covid",
        "idconvnet",
        "ct-covid",
        f"{NO_PREPROCESSING} {HOLD_OUT_TENTH} {PAPER_AUGMENTATION} {SECOND_SPLIT}",
        True,
        True,
    ),
    Method("idconvnet-ct-light", "idconvnet", "ct-covid", f"{NO_PREPROCESSING} {HOLD_OUT_TENTH} {LONG_TRAINING}"),
    Method(
        "idconvnet-ct-unchanged",
        "idconvnet",
        "ct-covid",
        f"{NO_PREPROCESSING} {HOLD_OUT_TENTH} --set augmentation=none {SECOND_SPLIT}",
    ),
    Method("idconvnet-xray-two", "idconvnet", "xray-two", f"{NO_PREPROCESSING} {HOLD_OUT_TENTH} {LONG_TRAINING}"),
    Method("idconvnet-xray", "idconvnet", "xray", None, True, True),
    Method("densenet201", "transfer", "ct-covid", f"{NO_PREPROCESSING} --paper"),
    Method("vgg16", "transfer", "ct-covid", f"{NO_PREPROCESSING} --paper --set backbones=vgg16 --set size=128"),
    Method("resnet50", "transfer", "ct-covid", "", True),
    Method("fusion", "fusion", "ct-covid", "", True),
)


def create_subset(data_directory: Path, directory: Path, labels_by_prefix: dict[str, str | None]) -> Path:
    """Return the labeled `directory`, restricted to the files with a path prefix in `labels_by_prefix`."""
    table = (
        merge_datasets(
            data_directory, directory, dict.fromkeys(prefix.partition("/")[0] for prefix in labels_by_prefix)
        )
        / "labels.csv"
    )
    heading, *rows = csv.reader(table.read_text().splitlines())
    selected_rows = [
        (file, labels_by_prefix[prefix] or label, group)
        for file, label, group in rows
        for prefix in labels_by_prefix
        if file.startswith(prefix)
    ]
    write_csv(table, [heading, *selected_rows])
    return directory


def run_method(method: Method, split: str, data_directory: Path, work_directory: Path) -> None:
    """Train `method` with `split` unless that run exists, and test a group-split run on external data."""
    directory = work_directory / f"{method.name}-{split}"
    name = method.dataset_name
    options = f"--recipe {method.recipe}"
    if split == "image":
        options += f" --split image {method.image_split_options}"
    if not directory.exists():
        dataset_directory = (
            data_directory / name
            if (data_directory / name).exists()
            else create_subset(data_directory, work_directory / "sets" / name, DERIVED_DATASETS[name])
        )
        run_cli_json("train", dataset_directory, *options.split(), "--download", "--out", directory)
    if split == "group" and not open_model(directory).card.training.command:
        external_directory = (
            create_subset(data_directory, work_directory / "elsewhere" / name, EXTERNAL_DATASETS[name])
            if name in EXTERNAL_DATASETS
            else None
        )
        finalize_card(
            directory, [name], f"ctviewer train DATA/{name} {options} --out {method.name}", external_directory
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", metavar="RUN", help="such as afexnet-ct-covid-group")
    parser.add_argument("--bundle", action="store_true", help="copy the group-split models into models/")
    arguments = parser.parse_args()
    runs = {f"{method.name}-image": (method, "image") for method in METHODS if method.image_split_options is not None}
    runs |= {f"{method.name}-group": (method, "group") for method in METHODS if method.has_group_split}
    for name in runs if arguments.only is None else arguments.only:
        run_method(*runs[name], arguments.data, arguments.work)
    print("| Method | Data | By image | By group | Its AUC | Other hospitals | Its AUC |\n" + "|---" * 7 + "|")
    for method in METHODS:
        run_directories = [arguments.work / f"{method.name}-{split}" for split in ("image", "group")]
        image_config, group_config = (
            open_model(directory).card.classification if directory.exists() else None for directory in run_directories
        )
        cells = [f"{image_config.test_metrics.accuracy:.1%}" if image_config else ""]
        for metrics, name in (
            (group_config.test_metrics if group_config else None, "accuracy"),
            (group_config.external_test_metrics if group_config else None, "balanced_accuracy"),
        ):
            cells += [metrics.format_metric(name), f"{metrics.auc:.2f}"] if metrics else ["", ""]
        print(f"| {method.name} | `{method.dataset_name}` | {' | '.join(cells)} |")
        if arguments.bundle and method.is_bundled and group_config:
            shutil.copytree(run_directories[1], BUNDLED_MODELS_DIRECTORY / method.name, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
