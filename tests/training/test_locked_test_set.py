import shutil

import cv2
import numpy as np
import pytest

from ctviewer.records.store import RecordStore

from factories import (
    create_synthetic_image,
    run_cli_expecting_error,
    run_cli_json,
    write_radiograph,
    write_synthetic_dataset,
)


@pytest.fixture(scope="module")
def hospital_dataset(tmp_path_factory):
    """60 DICOM radiographs of 30 patients, from three years and two sites."""
    directory = tmp_path_factory.mktemp("hospital")
    rng = np.random.default_rng(1)
    lines = ["Acc #,Spot"]
    for index in range(60):
        patient_index = index // 2
        has_spot = patient_index % 2 == 1
        write_radiograph(
            directory / f"{index}.dcm",
            create_synthetic_image(rng, has_spot),
            PatientID=f"secret{patient_index}",
            AccessionNumber=f"A{index}",
            StudyInstanceUID=f"1.{index}",
            SeriesInstanceUID=f"2.{index}",
            StudyDate=f"{2020 + (index + 1) // 21}0101",
            InstitutionName="Secret North" if patient_index % 6 < 2 else "Secret South",
            PatientSex="MF"[patient_index // 2 % 2],
            PatientAge=f"{30 + 2 * patient_index:03}Y",
        )
        lines.append(f"A{index},{'y' if has_spot else 'n'}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def date_run(run_shared_command, hospital_dataset, small_model_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("by-date")
    options = ("--test-from=2022-01-01", "--sensitivity=95%", "--results", directory / "results")
    return run_shared_command("train", hospital_dataset, *small_model_options, *options, "--out", directory / "model")


@pytest.fixture
def results_directory(date_run):
    return date_run.model_directory.parent / "results"


@pytest.fixture
def case_rows(results_directory, read_csv_rows):
    return read_csv_rows(results_directory / "cases.csv")


@pytest.fixture
def stored_date_run(date_run, user_data_directory):
    """Copy the records of `date_run`, in which it is run 1, to this test's user data directory."""
    shutil.copytree(date_run.user_data_directory, user_data_directory, dirs_exist_ok=True)


@pytest.fixture
def deleted_patient(stored_date_run, user_data_directory):
    """Delete the records of the patient of the last two test cases."""
    with RecordStore(user_data_directory) as records:
        records.delete_patients([("secret29", "test one", "")])


@pytest.fixture(scope="module")
def site_runs(run_shared_command, hospital_dataset, small_model_options, tmp_path_factory):
    """Two runs of one user, with different seeds and the same test site."""
    directory = tmp_path_factory.mktemp("by-site")
    arguments = ("train", hospital_dataset, *small_model_options, "--test-site", "secret north")
    records_directory = tmp_path_factory.mktemp("user-data")
    return [
        run_shared_command(
            *arguments, "--seed", seed, "--out", directory / str(seed), user_data_directory=records_directory
        )
        for seed in (1, 2)
    ]


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("comparison") / "results"


@pytest.fixture(scope="module")
def comparison_run(run_shared_command, site_runs, hospital_dataset, comparison_directory):
    model_directories = [run.model_directory for run in site_runs]
    return run_shared_command("compare", *model_directories, hospital_dataset, "--results", comparison_directory)


@pytest.fixture(scope="module")
def external_dataset(tmp_path_factory):
    directory = write_synthetic_dataset(tmp_path_factory.mktemp("external"), 3, seed=2)
    for path in list(directory.glob("*/*")):
        path.rename(path.with_name(f"new-{path.name}"))
    return directory


@pytest.fixture(scope="module")
def external_test_run(run_shared_command, baseline_dataset, external_dataset, small_model_options, tmp_path_factory):
    options = ("--epochs=1", "--test-folder", external_dataset, "--out", tmp_path_factory.mktemp("run") / "model")
    return run_shared_command("train", baseline_dataset, *small_model_options, *options)


def test_date_lock_tests_all_later_studies(date_run, case_rows):
    assert {row["part"] for row in case_rows if row["date"] == "20220101"} == {"test"}
    assert date_run.output["test"]["cases"] == 19


def test_date_lock_excludes_prior_study_of_test_patient(case_rows):
    assert len(case_rows) == 59


def test_sensitivity_option_gives_full_coverage(date_run):
    assert date_run.output["test"]["answered"] == 1


def test_sensitivity_option_reports_operating_point(date_run):
    assert date_run.output["test"]["operating_points"]["Spot"]["ppv"][0] > 0.8


def test_results_include_training_predictions(case_rows):
    training_rows = [row for row in case_rows if row["part"] == "train"]
    assert {(float(row["probability_y"]) > 0.5) == (row["truth"] == "y") for row in training_rows} == {True}


def test_results_include_subgroups(results_directory, read_csv_rows):
    subgroups = {row["Subgroup"] for row in read_csv_rows(results_directory / "subgroups.csv")}
    assert subgroups >= {"Sex: female", "Age: 65 and over"}


def test_results_include_cohort(results_directory, read_csv_rows):
    assert read_csv_rows(results_directory / "cohort.csv")[0]["Test"] == "19"


def test_results_describe_locked_test_set(results_directory):
    assert "the studies from 2022-01-01 on" in (results_directory / "methods.txt").read_text("utf-8")


def test_results_include_roc_curve(results_directory):
    assert cv2.imread(str(results_directory / "roc.png")).std() > 5
    assert (results_directory / "roc.svg").exists()


@pytest.mark.usefixtures("stored_date_run")
def test_results_are_rejected_inside_model_directory(date_run, capsys):
    assert "model's folder" in run_cli_expecting_error(
        capsys, "runs", 1, "--results", date_run.model_directory / "results"
    )


@pytest.mark.usefixtures("deleted_patient")
def test_stored_run_retains_metrics_after_patient_deletion(date_run, capsys):
    assert run_cli_json(capsys, "runs", 1)["intervals"] == date_run.output["test"]["intervals"]


@pytest.mark.usefixtures("deleted_patient")
def test_stored_run_omits_files_of_deleted_patient(case_rows, read_csv_rows, tmp_path, capsys):
    run_cli_json(capsys, "runs", 1, "--results", tmp_path / "results")
    rows = read_csv_rows(tmp_path / "results" / "cases.csv")
    assert [row["file"] for row in rows[-2:]] == ["(deleted)", "(deleted)"]
    assert rows[:-2] == case_rows[:-2]


def test_site_lock_tests_all_cases_of_site(site_runs):
    assert [run.output["test"]["cases"] for run in site_runs] == [20, 20]


def test_site_lock_counts_uses_of_test_set(site_runs):
    assert [run.output["test"]["test_uses"] for run in site_runs] == [1, 2]


def test_site_lock_stores_no_site_name_in_model(site_runs):
    assert not any(b"secret" in path.read_bytes().lower() for path in site_runs[1].model_directory.iterdir())


def test_compare_interval_contains_auc_difference(comparison_run):
    (pair,) = comparison_run.output["pairs"]
    assert pair["interval"][0] <= pair["aucs"][1] - pair["aucs"][0] + 1e-3
    assert pair["difference"] <= pair["interval"][1]


@pytest.mark.usefixtures("comparison_run")
def test_compare_uses_only_shared_test_cases(comparison_directory, read_csv_rows):
    assert read_csv_rows(comparison_directory / "comparison.csv")[0]["Positive"] == "10 of 20"


def test_external_directory_is_test_set(external_test_run):
    assert external_test_run.output["test"]["cases"] == 18


def test_external_directory_is_not_trained_on(external_test_run, external_dataset, capsys):
    assert (
        run_cli_json(capsys, "evaluate", external_test_run.model_directory, external_dataset)["seen_in_training"] == 0
    )
