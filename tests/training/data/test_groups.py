from dataclasses import replace

import numpy as np
import pytest

from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.groups import find_groups
from ctviewer.training.data.splits import TEST, TRAIN, create_splits
from ctviewer.training.data.validation import validate_dataset

from factories import create_synthetic_image, run_cli_json, write_dicom, write_noise_image


def test_find_groups_merges_dicom_patient_in_several_classes(tmp_path):
    rng = np.random.default_rng(0)
    for index, (label, patient_id) in enumerate([("a", "X"), ("b", "X"), ("b", "Y")]):
        pixels = create_synthetic_image(rng, False)
        write_dicom(tmp_path / label / str(index), pixels, PatientID=patient_id, StudyInstanceUID=f"1.{index}")
    assert find_groups(validate_dataset(DatasetConfig((str(tmp_path),)).load_dataset())).group_ids.tolist() == [0, 0, 1]


def test_find_groups_uses_patient_prefix_of_file_names(tmp_path, capsys):
    for patient_index in range(8):
        for image_index, label in enumerate(("normal", "spot", "normal")):
            write_noise_image(
                tmp_path / label / f"{patient_index:08}_{image_index:03}.png", 3 * patient_index + image_index
            )
    output = run_cli_json(capsys, "train", tmp_path, "--check")
    assert len({(case["source"][-16:-8], case["group"]) for case in output["cases"]}) == 8
    assert len({case["group"] for case in output["cases"]}) == 8
    assert not output["groups_estimated"]


@pytest.mark.parametrize("dataset_name", ["ct-covid", "ct-cancer"])
def test_estimated_groups_limit_leakage_between_splits(real_data_directory, dataset_name):
    summary = validate_dataset(DatasetConfig((str(real_data_directory / dataset_name),)).load_dataset())
    true_groups = np.array([case.group for case in summary.cases])
    summary.dataset.cases = [replace(case, group="") for case in summary.cases]
    grouping = find_groups(summary)
    (split_indices,) = create_splits(summary.labels, grouping.group_ids, summary.dataset.classes, 1, 0)
    assert grouping.origin.startswith("estimated")
    assert np.isin(true_groups[split_indices == TEST], true_groups[split_indices == TRAIN]).mean() <= 0.1
