"""The radiographs on which the anatomy U-Net is trained and evaluated, with one fixed split.

The split is by patient, and depends only on the files. `xray-other` is never used for training.
"""

import csv
import gzip
import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.masks import read_boxes
from ctviewer.training.data.splits import TEST, TRAIN, VALIDATION, create_splits
from ctviewer.training.data.validation import validate_dataset

_DUPLICATE_CORRELATION = 0.985
"""The correlation of two thumbnails above which they count as duplicates."""


@dataclass(frozen=True)
class Radiograph:
    path: Path
    source: str
    patient: str
    split_index: int
    is_normal: bool = False
    heart_box: BoundingBox | None = None
    """A radiologist's box around an enlarged heart."""

    def read_image(self) -> np.ndarray:
        return cv2.imread(str(self.path), cv2.IMREAD_GRAYSCALE)


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(csv.DictReader(file, skipinitialspace=True))


def assign_split(patient: str, validation_fraction: float, test_fraction: float) -> int:
    variate = int.from_bytes(hashlib.sha256(patient.encode()).digest()[:4], "big") / 2**32
    return TEST if variate < test_fraction else VALIDATION if variate < test_fraction + validation_fraction else TRAIN


def _load_covid_radiographs(data_directory: Path) -> list[Radiograph]:
    """Return the dataset `xray`, split as by `ctviewer train`."""
    summary = validate_dataset(DatasetConfig((str(data_directory / "xray"),)).load_dataset())
    groups = find_groups(summary).group_ids
    split_indices = create_splits(summary.labels, groups, summary.dataset.classes, 1, 0)[0]
    return [
        Radiograph(Path(case.source.header.files[0]), "xray", f"xray {group}", int(split_index), case.label == "normal")
        for case, group, split_index in zip(summary.cases, groups, split_indices, strict=True)
    ]


def _load_nih_radiographs(data_directory: Path) -> list[Radiograph]:
    boxes_by_file = read_boxes(data_directory / "masks" / "xray-nih-boxes.csv")
    radiographs = []
    for row in read_csv_rows(data_directory / "xray-nih" / "labels.csv"):
        path = data_directory / "xray-nih" / row["Image Index"]
        patient = f"nih {row['Patient ID']}"
        is_normal = row["Finding Labels"] == "No Finding"
        heart_box = next((box for name, box in boxes_by_file[path.name] if name.casefold() == "cardiomegaly"), None)
        split_index = assign_split(patient, 0.13, 0.15)
        radiographs.append(Radiograph(path, "xray-nih", patient, split_index, is_normal, heart_box))
    return radiographs


def _compute_thumbnails(radiographs: list[Radiograph]) -> np.ndarray:
    """Return a high-pass filtered thumbnail of each radiograph as a unit vector; low frequencies are alike in all."""
    thumbnails = [
        cv2.resize(radiograph.read_image(), (48, 48), interpolation=cv2.INTER_AREA).astype(np.float32)
        for radiograph in radiographs
    ]
    high_pass = np.array([(image - cv2.GaussianBlur(image, (0, 0), 4)).ravel() for image in thumbnails])
    return high_pass / np.linalg.norm(high_pass, axis=1, keepdims=True)


def _resolve_duplicates(nih: list[Radiograph], covid_dataset: list[Radiograph]) -> list[Radiograph]:
    """Return `nih` with each patient who has a duplicate in `covid_dataset` moved to the duplicate's split.

    A patient with duplicates in several splits is excluded.
    """
    correlations = _compute_thumbnails(nih) @ _compute_thumbnails(covid_dataset).T
    splits_by_patient = defaultdict(set)
    for index, duplicate_index in zip(*np.nonzero(correlations > _DUPLICATE_CORRELATION), strict=True):
        splits_by_patient[nih[index].patient].add(covid_dataset[duplicate_index].split_index)
    return [
        replace(radiograph, split_index=min(splits_by_patient[radiograph.patient], default=radiograph.split_index))
        for radiograph in nih
        if len(splits_by_patient[radiograph.patient]) < 2
    ]


def load_heart_radiographs(data_directory: Path) -> list[Radiograph]:
    """Return the dataset `xray-heart`, which has heart masks and reference ratios."""
    return [
        Radiograph(path, "xray-heart", f"heart {path.name}", assign_split(f"heart {path.name}", 0.1, 0.25))
        for path in sorted((data_directory / "xray-heart").glob("*.jpg"))
    ]


def load_radiographs(data_directory: Path) -> list[Radiograph]:
    """Return every frontal radiograph in `data_directory`. `xray-other` is half validation and half test."""
    radiographs = _load_covid_radiographs(data_directory)
    radiographs += _resolve_duplicates(_load_nih_radiographs(data_directory), radiographs)
    for name in read_boxes(data_directory / "masks" / "xray-tb-boxes.csv"):
        path = data_directory / "xray-tb" / name
        radiographs.append(Radiograph(path, "xray-tb", name, assign_split(name, 0.15, 0.15)))
    for row in read_csv_rows(data_directory / "xray-other" / "labels.csv"):
        path = data_directory / "xray-other" / row["file"]
        patient = f"other {row['group']}"
        split_index = assign_split(patient, 0.5, 0.5)
        radiographs.append(Radiograph(path, "xray-other", patient, split_index, row["label"] == "normal"))
    return radiographs + load_heart_radiographs(data_directory)
