"""The public CT datasets as one labeled directory, and their cross-validation folds."""

import csv
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from public_datasets import merge_datasets

from ctviewer.imaging.windows import LUNG_WINDOW
from ctviewer.storage import write_bytes, write_csv

DATASET_LABELS = {"ct-covid": None, "ct-outlined": None, "ct-lesions": None, "ct-lidc": None, "ct-cancer": "non-covid"}
NEGATIVE_PREFIXES = ("ct-lidc/", "ct-cancer/normal/")
"""Path prefixes of the slices without opacity. They have no masks, and receive empty ones."""
_SYNTHETIC_SLICE_COUNT = 48
_ALWAYS_TRAINED_ON = ("ct-lesions", "drawn")
"""The patients of ct-lesions are unknown, so none of its slices can be held out."""
_SCANS_BY_FOLD = ("c01 c07 r01 r07 0293", "c03 c06 r02 r08 0003", "c04 c08 c09 r06 r09 0028")
"""The scans of each fold: both annotated sources, and one scan without opacity."""


def _is_in_fold(fold_index: int, group: str) -> bool:
    if group.startswith(("ct-outlined", "ct-lidc")):
        return group.endswith(tuple(_SCANS_BY_FOLD[fold_index].split()))
    return not group.startswith(_ALWAYS_TRAINED_ON) and zlib.crc32(group.encode()) % len(_SCANS_BY_FOLD) == fold_index


FOLDS = {f"fold-{fold_index + 1}": partial(_is_in_fold, fold_index) for fold_index in range(len(_SCANS_BY_FOLD))}
HELD_OUT_PREDICATES: dict[str, Callable[[str], bool]] = {
    **FOLDS,
    "without-coronacases": lambda group: group.startswith(("ct-outlinedc", "ct-covid")),
    "without-radiopaedia": lambda group: group.startswith(("ct-outlinedr", "ct-lidc")),
    "all": lambda group: False,
}
"""For each run, a predicate that is True for the groups that it holds out."""


def _generate_synthetic_slice(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a slice of ellipses in HU, and its lung mask. These slices let the model segment a phantom."""
    y_mm, x_mm = (np.mgrid[:256, :256] - 127.5) * 1.5

    def create_ellipse(x: float, y: float, width: float, height: float) -> np.ndarray:
        return ((x_mm - x) / width) ** 2 + ((y_mm - y) / height) ** 2 < 1

    width = rng.uniform(145, 180)
    height = rng.uniform(100, 130)
    lung_scale = rng.uniform(0.02, 1) ** 0.4
    hu = np.where(create_ellipse(0, 0, width, height), rng.choice([-100, 40]), -1000.0)
    hu[create_ellipse(0, 0, 0.92 * width, 0.92 * height)] = 40
    lungs = np.zeros(hu.shape, bool)
    for x_sign in (-1, 1):
        semi_axes = np.array([0.35 * width, 0.68 * height]) * lung_scale * rng.uniform(0.7, 1.05, 2)
        lungs |= create_ellipse(x_sign * rng.uniform(0.42, 0.48) * width, rng.uniform(-8, 8), *semi_axes)
    lungs &= ~create_ellipse(20, -30, *np.array([55, 48]) * rng.choice([0.01, rng.uniform(0.5, 1)]))
    vessels = cv2.GaussianBlur((rng.random(hu.shape) < rng.choice([0, 0.006])) * 2500.0, (0, 0), 0.9)
    hu[lungs] = rng.uniform(-890, -780) + vessels[lungs]
    if rng.random() < 0.5:
        hu[create_ellipse(0, rng.uniform(-20, 0), 9, 9) & ~lungs] = -1000
    if rng.random() < 0.6:
        hu[create_ellipse(0, 0.6 * height, 18, 16)] = 500
    return hu + rng.normal(0, rng.uniform(0, 20), hu.shape), lungs


def prepare_ct_dataset(data_directory: Path, work_directory: Path) -> Path:
    """Return a directory in `work_directory` with all CT datasets and a table of labels and groups."""
    directory = merge_datasets(data_directory, work_directory / "all-ct", DATASET_LABELS)
    rows = list(csv.reader((directory / "labels.csv").read_text().splitlines()))

    def write_png(path: Path, image: np.ndarray) -> None:
        write_bytes(path.with_suffix(".png"), cv2.imencode(".png", image)[1].tobytes())

    mask_directory = work_directory / "masks" / directory.name
    empty_mask = np.zeros((8, 8), np.uint8)
    rng = np.random.default_rng(0)
    for row in (row for row in rows if row[0].startswith(NEGATIVE_PREFIXES)):
        source = directory / row[0]
        row[0] = f"clear/{row[0]}"
        write_bytes(directory / row[0], source.read_bytes())
        write_png(mask_directory / "lesions" / row[0], empty_mask)
    for index in range(_SYNTHETIC_SLICE_COUNT):
        rows.append([name := f"drawn/{index}.png", "non-covid", "drawn"])
        hu, lungs = _generate_synthetic_slice(rng)
        write_png(directory / name, LUNG_WINDOW.to_uint8(hu))
        write_png(mask_directory / "lungs" / name, lungs * np.uint8(255))
        write_png(mask_directory / "lesions" / name, empty_mask)
    write_csv(directory / "labels.csv", rows)
    return directory
