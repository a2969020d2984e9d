import os
import shutil

import cv2
import numpy as np
import pytest
import SimpleITK as sitk

from ctviewer import load
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.files import FilesChangedError
from ctviewer.readers.identity import identify_series

from factories import write_dicom, write_noise_series


def write_zip(directory, seed):
    """Write a ZIP whose members each exceed the read buffer, so that stale content cannot be served from it."""
    content_directory = directory.with_name("content")
    for index, pixels in enumerate(np.random.default_rng(seed).integers(-1000, 1000, (4, 384, 384), np.int16)):
        write_dicom(content_directory / f"{index}.dcm", pixels, index, PatientName=f"N{seed}")
    shutil.copyfile(shutil.make_archive(content_directory, "zip", content_directory), directory / "disc.zip")


def create_common_prefix_volume(seed):
    """Return a volume whose file has the same first 16 KiB for every `seed`."""
    pixels = np.zeros((2, 300, 300), np.uint8)
    pixels[:, 150] = 1 + seed
    return pixels


WRITERS = {
    "dicom": lambda directory, seed: write_noise_series(directory, seed, PatientName=f"N{seed}"),
    "anonymized": write_noise_series,
    "zip": write_zip,
    "bitmap": lambda directory, seed: cv2.imwrite(str(directory / "a.bmp"), create_common_prefix_volume(seed)[0]),
    "volume": lambda directory, seed: sitk.WriteImage(
        sitk.GetImageFromArray(create_common_prefix_volume(seed)), directory / "a.nii"
    ),
}


def create_identified_source(directory, file_format):
    """Write a series in `file_format`, and return its reader and the series, whose identity has been recorded."""
    directory.mkdir()
    WRITERS[file_format](directory, 1)
    (source,) = scan_paths([directory]).sources
    series = source.read_series()
    identify_series(source, series)
    return source, series


@pytest.mark.parametrize("file_format", WRITERS)
def test_read_succeeds_if_only_modification_time_changed(tmp_path, file_format):
    source, series = create_identified_source(tmp_path / "disc", file_format)
    for path in (tmp_path / "disc").iterdir():
        os.utime(path)
    assert np.array_equal(source.read_series().pixels, series.pixels)


@pytest.mark.parametrize("file_format", WRITERS)
def test_read_raises_if_content_was_replaced(tmp_path, file_format):
    directory = tmp_path / "disc"
    source, _ = create_identified_source(directory, file_format)
    modification_times = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    WRITERS[file_format](directory, 2)
    for path, time_ns in modification_times.items():
        os.utime(path, ns=(time_ns, time_ns))
    with pytest.raises(FilesChangedError):
        source.read_series()
    with pytest.raises(FilesChangedError):
        source.read_preview()


def test_load_separates_slices_with_different_patient_names(tmp_path):
    write_noise_series(tmp_path / "a", 1, 3, PatientName="One")
    write_noise_series(tmp_path / "b", 2, 6, PatientName="Two")
    for index in range(3):
        (tmp_path / "b" / f"{index}.dcm").unlink()
    slice_counts = sorted((series.header.metadata.patient_name, len(series)) for series in load(tmp_path))
    assert slice_counts == [("One", 3), ("Two", 3)]
