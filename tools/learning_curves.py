"""Measure the gain from a warm start, and compare the order of Review next with a random order.

Usage: python tools/learning_curves.py DATA WORK

Both use only the patients of `xray-nih` outside the training split in DATA/sources, so the result is fair only if
`xray` was trained by `train_xray_model.py`. The task is effusion against no finding. Two fifths of those patients are
the test set of every run.
"""

import argparse
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from anatomy_datasets import read_csv_rows
from public_datasets import run_cli_json

from ctviewer.storage import write_csv

SEED_COUNT = 2
"""For the runs with 50 radiographs. Larger runs take too long to repeat."""
REVIEW_SEED_COUNT = 3
LABEL_NOISE_FRACTION = 0.1


@dataclass(frozen=True)
class Radiograph:
    path: Path
    patient: str
    label: str


def load_held_out_radiographs(data_directory: Path) -> list[Radiograph]:
    """Return the "normal" and "effusion" radiographs of the NIH patients outside the training split."""
    rows = read_csv_rows(data_directory / "sources" / "radiographs.csv.gz")
    training_patients = {row["group"] for row in rows if row["split"] == "train"}
    return [
        Radiograph(data_directory / "xray-nih" / row["Image Index"], row["Patient ID"], label)
        for row in read_csv_rows(data_directory / "xray-nih" / "labels.csv")
        for nih_label, label in (("No Finding", "normal"), ("Effusion", "effusion"))
        if nih_label in row["Finding Labels"] and row["Patient ID"] not in training_patients
    ]


def create_dataset_directory(
    work_directory: Path, name: str, radiographs: list[Radiograph], labels: list[str] | None = None
) -> Path:
    """Return the directory `name` in `work_directory`, with symlinks to `radiographs` and a table of `labels`."""
    (directory := work_directory / name).mkdir(parents=True, exist_ok=True)
    for radiograph in radiographs:
        if not (link := directory / radiograph.path.name).exists():
            link.symlink_to(radiograph.path.resolve())
    rows = zip(radiographs, labels or [radiograph.label for radiograph in radiographs], strict=True)
    write_csv(
        directory / "labels.csv",
        [
            ("file", "label", "group"),
            *((radiograph.path.name, label, radiograph.patient) for radiograph, label in rows),
        ],
    )
    return directory


def train_and_evaluate(
    work_directory: Path, name: str, radiographs: list[Radiograph], initial_model: str
) -> tuple[float, float]:
    """Train `robust` on `radiographs` from `initial_model`; return the test AUC and the duration in seconds."""
    start_time = time.perf_counter()
    data_directory = create_dataset_directory(work_directory, f"cases-{name}", radiographs)
    options = ("--recipe", "robust", "--start", initial_model, "--download", "--test-folder", work_directory / "test")
    output = run_cli_json("train", data_directory, *options, "--out", work_directory / f"{name}-{initial_model}")
    return output["test"]["auc"], time.perf_counter() - start_time


def sample_balanced(pool: list[Radiograph], count: int, seed: int) -> list[Radiograph]:
    """Return `count` radiographs from `pool`, of which up to half are effusions."""
    order = [pool[index] for index in np.random.default_rng(seed).permutation(len(pool))]
    positives = [radiograph for radiograph in order if radiograph.label != "normal"][: count // 2]
    return positives + [radiograph for radiograph in order if radiograph.label == "normal"][: count - len(positives)]


def compare_initial_models(work_directory: Path, pool: list[Radiograph]) -> None:
    for count in (50, 200, 500):
        for initial_model in ("xray", "none"):
            runs = [
                train_and_evaluate(work_directory, f"{count}-{seed}", sample_balanced(pool, count, seed), initial_model)
                for seed in range(SEED_COUNT if count == 50 else 1)
            ]
            print(
                f"{len(sample_balanced(pool, count, 0))} radiographs, start {initial_model}: "
                f"AUC and seconds {np.round(runs, 3).tolist()}",
                flush=True,
            )


def evaluate_label_noise_detection(work_directory: Path, pool: list[Radiograph]) -> None:
    flipped = np.random.default_rng(0).random(len(pool)) < LABEL_NOISE_FRACTION
    labels = [
        {"normal": "effusion", "effusion": "normal"}[radiograph.label] if is_flipped else radiograph.label
        for radiograph, is_flipped in zip(pool, flipped, strict=True)
    ]
    flipped_names = {radiograph.path.name for radiograph, is_flipped in zip(pool, flipped, strict=True) if is_flipped}
    order = [
        case["source"]
        for case in run_cli_json(
            "review", work_directory / "50-0-xray", create_dataset_directory(work_directory, "flipped", pool, labels)
        )["cases"]
    ]
    detected_count = len(flipped_names & set(order[: len(order) // 5]))
    print(
        f"The first fifth of {len(order)} labelled radiographs contains "
        f"{detected_count} of the {len(flipped_names & set(order))} flipped labels."
    )


def evaluate_uncertainty_sampling(work_directory: Path, pool: list[Radiograph]) -> None:
    """Compare adding the 50 most uncertain radiographs to an initial 50 with adding 50 random ones."""
    for seed in range(REVIEW_SEED_COUNT):
        initial_sample = sample_balanced(pool, 50, seed)
        if seed >= SEED_COUNT:
            train_and_evaluate(work_directory, f"50-{seed}", initial_sample, "xray")
        remaining_by_name = {
            radiograph.path.name: radiograph for radiograph in pool if radiograph not in initial_sample
        }
        directory = create_dataset_directory(work_directory, f"rest-{seed}", list(remaining_by_name.values()))
        (directory / "labels.csv").unlink()
        order = [
            remaining_by_name[case["source"].rpartition("/")[2]]
            for case in run_cli_json("review", work_directory / f"50-{seed}-xray", directory)["cases"]
        ]
        random_order = [order[index] for index in np.random.default_rng(seed).permutation(len(order))]
        aucs = [
            train_and_evaluate(work_directory, f"{name}-{seed}", initial_sample + subset[:50], "xray")[0]
            for name, subset in (("unsure", order), ("random", random_order))
        ]
        print(f"Seed {seed}: AUC {aucs[0]:.3f} in the order of Review next, and {aucs[1]:.3f} at random.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    radiographs = load_held_out_radiographs(arguments.data)
    test = [radiograph for radiograph in radiographs if zlib.crc32(radiograph.patient.encode()) % 5 < 2]
    pool = [radiograph for radiograph in radiographs if radiograph not in test]
    create_dataset_directory(arguments.work, "test", test)
    print(
        {
            name: (len(subset), sum(radiograph.label != "normal" for radiograph in subset))
            for name, subset in (("test", test), ("pool", pool))
        },
        flush=True,
    )
    for experiment in (compare_initial_models, evaluate_label_noise_detection, evaluate_uncertainty_sampling):
        experiment(arguments.work, pool)


if __name__ == "__main__":
    main()
