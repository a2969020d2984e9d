import shutil

import cv2
import numpy as np
import pytest

from ctviewer.training.data.cases import find_sources, label_sources
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.shortcut_detection import find_shortcuts
from ctviewer.training.data.validation import validate_dataset

from factories import create_synthetic_image, write_dicom, write_synthetic_dataset


@pytest.fixture
def summary(tmp_path):
    """Eight valid images, a duplicate of one, a copy of another under the wrong label, and a truncated file."""
    write_synthetic_dataset(tmp_path, 2, 2)
    first_path, second_path = sorted(tmp_path.glob("spot/*0/*"))
    shutil.copy(first_path, tmp_path / "spot" / "duplicate.png")
    shutil.copy(second_path, tmp_path / "normal" / "mislabeled.png")
    (tmp_path / "normal" / "truncated.png").write_bytes(first_path.read_bytes()[:200])
    return validate_dataset(DatasetConfig((str(tmp_path),)).load_dataset())


@pytest.fixture(scope="module")
def shortcut_names(tmp_path_factory):
    """The shortcuts in a dataset whose labels correlate with the image border and the manufacturer only."""
    directory = tmp_path_factory.mktemp("shortcuts")
    rng = np.random.default_rng(0)
    for index in range(60):
        label = index % 2
        pixels = cv2.copyMakeBorder(
            create_synthetic_image(rng, False), 4, 4, 4, 4, cv2.BORDER_CONSTANT, value=200 * label
        )
        write_dicom(
            directory / "ab"[label] / str(index),
            pixels,
            Modality="DX",
            PatientID=str(index),
            StudyInstanceUID=f"1.{index}",
            Manufacturer="AB"[label],
            ConvolutionKernel=str(index // 2 % 3),
            StudyDate=f"2020010{1 + index // 2 % 7}",
        )
    summary = validate_dataset(label_sources(find_sources([directory]), [directory], None))
    return {shortcut.name for shortcut in find_shortcuts(summary, find_groups(summary).group_ids)}


def test_validation_retains_only_valid_cases(summary):
    assert len(summary.cases) == 7


def test_validation_detects_duplicate(summary):
    assert len(summary.duplicates) == 1


def test_validation_detects_conflicting_labels(summary):
    assert len(summary.conflicts) == 1


def test_validation_skips_unreadable_file(summary):
    assert len(summary.dataset.skipped) == 1


def test_split_directories_are_not_classes(tmp_path):
    for directory_name in ("Train", "test"):
        write_synthetic_dataset(tmp_path / directory_name, 1, 1)
    assert DatasetConfig((str(tmp_path),)).load_dataset().classes == ("normal", "spot")


def test_find_shortcuts_reports_correlated_features(shortcut_names):
    assert {"image border", "scanner"} <= shortcut_names


def test_find_shortcuts_omits_uncorrelated_features(shortcut_names):
    assert not shortcut_names & {"reconstruction kernel", "study date", "image size"}
