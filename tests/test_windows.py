"""Windows-specific behavior. `dev.py wine test` runs the marked tests too."""

import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from ctviewer import load, storage
from ctviewer.inference.models.repository import get_unused_model_directory
from ctviewer.readers.discovery import scan_paths

from factories import create_constant_image, run_cli_expecting_error, run_cli_json, write_dicom, write_noise_series

requires_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.fixture
def lock_renames(monkeypatch):
    """Return a function that makes the next `failure_count` renames fail. The writer is allowed two retries."""
    original_replace = Path.replace
    remaining_failures = 0

    def replace_unless_locked(source_path, target_path):
        nonlocal remaining_failures
        if remaining_failures:
            remaining_failures -= 1
            raise PermissionError(13, "Access is denied", str(source_path))
        return original_replace(source_path, target_path)

    def set_failure_count(failure_count):
        nonlocal remaining_failures
        remaining_failures = failure_count

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(storage, "_RETRY_DELAYS_S", (0, 0))
    return set_failure_count


def test_atomic_write_retries_while_file_is_locked(tmp_path, lock_renames):
    lock_renames(2)
    storage.write_bytes(tmp_path / "a.csv", b"first")
    assert (tmp_path / "a.csv").read_bytes() == b"first"


def test_atomic_write_fails_without_data_loss_if_file_stays_locked(tmp_path, lock_renames):
    path = tmp_path / "a.csv"
    path.write_bytes(b"first")
    lock_renames(3)
    with pytest.raises(PermissionError) as error:
        storage.write_bytes(path, b"second")
    assert error.value.filename == str(path)
    assert path.read_bytes() == b"first"


def test_new_model_directory_avoids_reserved_device_name():
    assert get_unused_model_directory("con").name == "con-2"


def test_train_rejects_reserved_device_name(tmp_path, capsys):
    assert "Windows does not allow" in run_cli_expecting_error(capsys, "train", tmp_path, "--out", tmp_path / "NUL")


@pytest.mark.parametrize("name", ["a.mhd", "a.nrrd", "a.nii.gz"])
def test_volume_round_trips_in_non_ascii_directory(tmp_path, monkeypatch, capsys, name):
    pixels = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    (tmp_path / "ascii").mkdir()
    sitk.WriteImage(sitk.GetImageFromArray(pixels), tmp_path / "ascii" / name)
    directory = (tmp_path / "ascii").rename(tmp_path / "Zo\xeb \u0141\u0105cka")
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    (written,) = run_cli_json(capsys, "export", directory / name, "--what", "image", "--out", directory)["written"]
    assert np.array_equal(load(written["path"])[0].pixels, pixels)


@requires_windows
def test_cli_expands_glob_pattern(tmp_path, capsys):
    assert run_cli_json(capsys, "info", write_noise_series(tmp_path / "a[1]", 0) / "*.dcm")["series"][0]["shape"] == [
        6,
        8,
        8,
    ]


@requires_windows
def test_scan_groups_series_from_two_drives(tmp_path):
    second_path = Path(__file__).parents[1] / "build" / "second-drive.dcm"
    if second_path.drive == tmp_path.drive:
        pytest.skip("needs two drives")
    try:
        (source,) = scan_paths(
            [
                write_dicom(tmp_path / "0.dcm", create_constant_image(0)),
                write_dicom(second_path, create_constant_image(1), 1),
            ]
        ).sources
        assert len(source.read_series()) == 2
    finally:
        second_path.unlink()


@requires_windows
def test_site_config_directory_ignores_environment_variables(monkeypatch, tmp_path):
    monkeypatch.undo()
    expected = storage.get_site_config_directory()
    for name in ("WIN_PD_OVERRIDE_COMMON_APPDATA", "ProgramData", "ALLUSERSPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert storage.get_site_config_directory() == expected
    assert expected.parent.name == "ProgramData"
