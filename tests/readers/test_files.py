import os
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from unittest import mock

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom import uid

from ctviewer import InputError, load, temporary_files
from ctviewer.readers import limits
from ctviewer.readers.discovery import scan_paths

from factories import create_constant_image, write_ct_series, write_dicom

IMAGE = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def test_scan_identifies_files_on_disc_by_content(tmp_path):
    directory = write_ct_series(tmp_path / "D\u00e9j\u00e0 \u80f8" / "A" / "B", [0, 1, 2])
    dataset = pydicom.dcmread(directory / "0.dcm")
    del dataset.file_meta
    dataset.preamble = None
    (directory / "0.dcm").unlink()
    pydicom.dcmwrite(directory / "NOPREAMBLE", pydicom.Dataset(dataset), implicit_vr=True, little_endian=True)
    (tmp_path / "readme.txt").write_text("hello")
    (tmp_path / "DICOMDIR").touch()
    os.symlink(tmp_path, directory / "circle")
    scan_result = scan_paths([tmp_path / "DICOMDIR"])
    assert [len(series) for _, series in scan_result.read_all()] == [3]
    assert sorted(skipped_file.reason for skipped_file in scan_result.skipped) == [
        "it is empty",
        "it is not a DICOM image, a volume or a raster image",
    ]


@pytest.mark.parametrize("retained_fraction", [0, 0.1, 0.6, 0.97])
def test_truncated_file_error_is_single_sentence_with_file_name(tmp_path, retained_fraction):
    path = write_dicom(tmp_path / "cut.dcm", create_constant_image(1, (16, 16)))
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=r"^Cannot open .*cut\.dcm: [^.\n]+\.$"):
        load(path)


def test_damaged_slice_is_dropped_with_gap_warning(tmp_path):
    write_ct_series(tmp_path, range(0, 14, 2))
    write_dicom(
        tmp_path / "3.dcm",
        create_constant_image(6),
        6,
        syntax=uid.JPEGLSLossless,
        PixelData=pydicom.encaps.encapsulate([b"junk"]),
    )
    scan_result = scan_paths([tmp_path])
    ((_, series),) = scan_result.read_all()
    assert series.pixels[:, 0, 0].tolist() == [0, 2, 4, 8, 10, 12]
    assert series.warnings == ("1 damaged slice was left out.", "1 slice is missing: a gap of 4 mm.")
    assert series.header.get_original_index(3) == 4
    assert [skipped_file.path for skipped_file in scan_result.skipped] == [str(tmp_path / "3.dcm")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=6))
def test_corrupt_file_does_not_affect_valid_series(tmp_path, mutations):
    if not (tmp_path / "good").exists():
        write_ct_series(tmp_path / "good", [0, 1, 2], SeriesInstanceUID="1.77.77")
    content = bytearray(write_dicom(tmp_path / "bad", create_constant_image(1), SOPInstanceUID="1.2").read_bytes())
    for offset, byte in mutations:
        content[offset % len(content)] = byte
    (tmp_path / "bad").write_bytes(content)
    assert [0, 1, 2] in [series.pixels[:, 0, 0].tolist() for series in load(tmp_path)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"Rows": 60000, "Columns": 60000},
        {"NumberOfFrames": 10**9},
        {"Rows": 16000, "Columns": 16000, "NumberOfFrames": 900},
    ],
)
def test_oversized_dicom_header_is_rejected(tmp_path, attributes):
    with pytest.raises(InputError, match="over the limit"):
        load(write_dicom(tmp_path / "a", create_constant_image(0), **attributes))


def test_oversized_png_header_is_rejected(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 90000, 90000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    (skipped_file,) = scan_paths([tmp_path]).skipped
    assert "over the limit" in skipped_file.reason


def test_oversized_nrrd_header_is_rejected(tmp_path):
    (tmp_path / "b.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 9000 9000 9000\nencoding: raw\n\nxx")
    (skipped_file,) = scan_paths([tmp_path]).skipped
    assert "over the limit" in skipped_file.reason


def test_deflated_file_is_rejected_above_size_limit(tmp_path, monkeypatch):
    path = write_dicom(
        tmp_path / "a", create_constant_image(3, (1024, 1024)), syntax=uid.DeflatedExplicitVRLittleEndian
    )
    assert load(path)[0].pixels.min() == 3
    monkeypatch.setattr(limits, "MAX_DEFLATED_BYTES", 2**20)
    with pytest.raises(InputError, match="decompresses to more than"):
        load(path)


def test_zip_is_read_without_extraction(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    input_directory = write_ct_series(tmp_path / "in", [0, 1])
    sitk.WriteImage(sitk.GetImageFromArray(np.full((3, 4, 5), -900, np.int16)), input_directory / "v.nii.gz")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member_name in (
            ("0.dcm", "../../escaped"),
            ("1.dcm", "/absolute"),
            ("v.nii.gz", "../v.nii.gz"),
            ("0.dcm", "inner.zip"),
        ):
            archive.writestr(member_name, (input_directory / name).read_bytes())
    initial_paths = set(tmp_path.rglob("*"))
    scan_result = scan_paths([tmp_path / "a.zip"])
    assert [len(series) for _, series in scan_result.read_all()] == [3, 2]
    assert "nested archive" in scan_result.skipped[0].reason
    assert set(tmp_path.rglob("*")) == initial_paths


def test_oversized_zip_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", b"x")
        archive.filelist[0].file_size = 2**40
    with pytest.raises(InputError, match="declares an uncompressed size of 1,024 GiB"):
        load(tmp_path / "a.zip")


def test_orphan_cleanup_removes_only_directories_of_dead_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    function_name = temporary_files.create_temporary_directory.__name__
    crash_script = f"import os, {temporary_files.__name__} as module\nwith module.{function_name}(): os._exit(1)"
    subprocess.run([sys.executable, "-c", crash_script], env=os.environ | {"TMPDIR": str(tmp_path)})
    live_directory = tmp_path / f"ctviewer-scratch-{os.getpid()}-x"
    live_directory.mkdir()
    assert len(list(tmp_path.iterdir())) == 2
    temporary_files.remove_orphaned_files()
    assert list(tmp_path.iterdir()) == [live_directory]


def write_png_slices(directory, series):
    for file_number, slice_index in ((10, 22), (2, 20), (1, 18)):
        Image.fromarray(series.get_windowed_slice(slice_index)).save(directory / f"slice{file_number}.png")


def test_raster_slices_are_stacked_in_natural_order(tmp_path, phantom):
    write_png_slices(tmp_path, phantom)
    (series,) = load(tmp_path)
    assert series.modality == "CT"
    assert np.array_equal(series.pixels, [phantom.get_windowed_slice(index) for index in (18, 20, 22)])


def test_per_file_scan_does_not_stack_raster_slices(tmp_path, phantom):
    write_png_slices(tmp_path, phantom)
    assert len(scan_paths([tmp_path], per_file=True).sources) == 3


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("is_rgb", [False, True])
def test_raster_reader_preserves_16_bit_values(tmp_path, extension, is_rgb):
    pixels = IMAGE.astype(np.uint16) * 251
    imagecodecs.imwrite(tmp_path / f"a.{extension}", np.dstack([pixels] * 3) if is_rgb else pixels)
    assert np.array_equal(load(tmp_path)[0].pixels[0], pixels)


@pytest.mark.parametrize("extension", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_raster_reader_applies_exif_orientation_like_pillow(tmp_path, extension, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(IMAGE).save(path := tmp_path / f"a.{extension}", exif=exif)
    with path.open("rb") as file:
        assert np.array_equal(load(path)[0].pixels[0], ImageOps.exif_transpose(Image.open(file)))


def test_raster_reader_applies_palette(tmp_path):
    indexed = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    indexed.putpalette([250] * 3 + [10] * 3)
    indexed.save(tmp_path / "p.png")
    assert load(tmp_path / "p.png")[0].pixels.ravel().tolist() == [250, 10]


def test_raster_reader_composites_alpha_on_black(tmp_path):
    Image.fromarray(np.array([[[200, 255], [200, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert load(tmp_path / "a.png")[0].pixels.ravel().tolist() == [200, 0]


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
def test_volume_reader_preserves_values_and_geometry(tmp_path, phantom, extension):
    image = sitk.GetImageFromArray(phantom.pixels.astype(np.float32))
    image.SetSpacing((2, 1.5, 7.5))
    image.SetOrigin((5, 6, 7))
    sitk.WriteImage(image, path := tmp_path / f"scan{extension}")
    (series,) = load(path if extension == ".mhd" else path.rename(tmp_path / "\u80f8"))
    assert np.array_equal(series.pixels, phantom.pixels)
    assert (series.pixels.dtype, series.modality, series.spacing_mm) == (np.int16, "CT", (7.5, 1.5, 2))
    assert series.header.geometry.positions_mm[1].tolist() == [5, 6, 14.5]


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_truncated_volume_is_rejected(tmp_path, phantom, extension):
    sitk.WriteImage(sitk.GetImageFromArray(phantom.pixels), path := tmp_path / f"scan{extension}")
    path.write_bytes(path.read_bytes()[:-50000])
    with pytest.raises(InputError, match="truncated"):
        load(path)


def test_load_imports_neither_torch_nor_qt(tmp_path):
    script = f"import sys, ctviewer; ctviewer.load({str(write_ct_series(tmp_path, [0, 1]))!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pydicom" in modules
    assert not {"torch", "PySide6", "sklearn"} & set(modules)


def test_scan_rejects_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    with pytest.raises(InputError, match="contains more than 3 files"):
        load(write_ct_series(tmp_path, range(4)))


@pytest.mark.parametrize("name", ["frames.dcm", "pages.tif"])
def test_zipped_multi_slice_file_is_decompressed_once(tmp_path, phantom, name):
    expected = np.stack([phantom.get_windowed_slice(index) for index in range(40)])
    write_dicom(tmp_path / "frames.dcm", expected, NumberOfFrames=40)
    Image.fromarray(expected[0]).save(
        tmp_path / "pages.tif", append_images=list(map(Image.fromarray, expected[1:])), save_all=True
    )
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / name, name)
    (source,) = scan_paths([tmp_path / "a.zip"]).sources
    with mock.patch.object(zipfile.ZipFile, "open", autospec=True, side_effect=zipfile.ZipFile.open) as open_member:
        pixels = source.try_read_series([]).pixels
    assert np.array_equal(pixels, expected)
    assert open_member.call_count == 1
