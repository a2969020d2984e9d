"""Color, overlay planes, shutters, malformed LUTs, lossy overshoot, screen captures and borders."""

import gzip
import io
import struct
import tarfile

import cv2
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from ctviewer import load
from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.measurements import format_measurement, measure_annotation
from ctviewer.analysis.reformat import PlanarReformat
from ctviewer.imaging.border_detection import find_content_box
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.inference.models.repository import find_model
from ctviewer.inference.pipeline import Pipeline

from factories import (
    create_constant_image,
    create_dataset,
    run_cli_json,
    save_series,
    write_ct_series,
    write_dicom,
    write_radiograph,
)

RAMP = np.tile(np.linspace(0, 4095, 64).astype(np.uint16), (48, 1))
TWELVE_BITS = {"BitsStored": 12, "HighBit": 11, "WindowCenter": 2048, "WindowWidth": 4096}
RGB_QUADRANTS = (
    np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (128, 128, 128)]], np.uint8).repeat(16, 0).repeat(16, 1)
)


def write_color_dicom(path, pixels, photometric="RGB", **attributes):
    defaults = {"Rows": len(pixels), "Columns": pixels.shape[1], "SamplesPerPixel": 3, "PlanarConfiguration": 0}
    return write_radiograph(
        path, pixels, PhotometricInterpretation=photometric, **defaults | {"Modality": "OT"} | attributes
    )


def create_encapsulated_attributes(syntax, stream):
    return {"syntax": syntax, "PixelData": encapsulate([bytes(stream)])}


def to_jfif(stream):
    """Return `stream` with its Adobe marker replaced by the JFIF marker that dcmcjpeg writes."""
    return (
        stream[:2] + bytes.fromhex("ffe0 0010 4a46494600 0101 00 0001 0001 0000") + stream[stream.index(b"\xff\xc3") :]
    )


YBR = convert_color_space(RGB_QUADRANTS, "RGB", "YBR_FULL")


@pytest.mark.parametrize(
    ("photometric", "attributes"),
    [
        ("RGB", {}),
        ("RGB", {"PlanarConfiguration": 1, "PixelData": RGB_QUADRANTS.transpose(2, 0, 1).tobytes()}),
        ("YBR_FULL", {"PixelData": YBR.tobytes()}),
        ("YBR_FULL_422", {"PixelData": YBR.reshape(-1, 6)[:, [0, 3, 1, 2]].tobytes()}),
        (
            "YBR_FULL_422",
            create_encapsulated_attributes(uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(RGB_QUADRANTS, 98)),
        ),
        (
            "YBR_FULL",
            create_encapsulated_attributes(
                uid.JPEGLosslessSV1,
                to_jfif(imagecodecs.jpeg8_encode(YBR, lossless=True)),
            ),
        ),
        (
            "RGB",
            create_encapsulated_attributes(uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(RGB_QUADRANTS, lossless=True)),
        ),
        (
            "YBR_RCT",
            create_encapsulated_attributes(
                uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(RGB_QUADRANTS, codecformat="j2k")
            ),
        ),
    ],
)
def test_color_is_preserved_in_every_encoding(tmp_path, photometric, attributes):
    (series,) = load(write_color_dicom(tmp_path / "a", RGB_QUADRANTS, photometric, **attributes))
    assert (
        np.abs(series.render_rgb(0, series.window)[8::16, 8::16] - RGB_QUADRANTS[8::16, 8::16].astype(int)).max() <= 3
    )
    assert series.pixels.shape == (1, 32, 32)
    assert series.header.has_color_overlay


@pytest.mark.parametrize("segmented", [False, True])
def test_palette_color_is_applied(tmp_path, segmented):
    dataset = pydicom.dcmread(
        path := write_radiograph(
            tmp_path / "a", (RAMP >> 4).astype(np.uint8), PhotometricInterpretation="PALETTE COLOR"
        )
    )
    prefix = "Segmented" if segmented else ""
    for name, max_value in (("Red", 65535), ("Green", 32768), ("Blue", 0)):
        table = (
            struct.pack("<6H", 0, 1, 0, 1, 255, max_value)
            if segmented
            else np.linspace(0, max_value, 256).astype("<u2").tobytes()
        )
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{prefix}{name}PaletteColorLookupTableData", "OW", table)
    dataset.save_as(path)
    (series,) = load(path)
    assert series.render_rgb(0, series.window)[0, [0, 32, 63]].ravel().tolist() == pytest.approx(
        [0, 0, 0, 130, 65, 0, 255, 128, 0], abs=1
    )


def test_rgb_radiograph_is_analyzed_unless_it_has_color_overlay(tmp_path):
    gray = create_phantom_radiograph()
    pipeline = Pipeline.from_model(find_model("xray"), "xray")
    tinted = (gray[..., None] * np.array([0.8, 0.9, 1])).astype(np.uint8)
    overlaid = cv2.circle(tinted.copy(), (120, 200), 50, (255, 40, 0), -1)
    results = []
    for name, raster in (("grey", np.dstack([gray] * 3)), ("tinted", tinted), ("overlaid", overlaid)):
        Image.fromarray(raster).save(tmp_path / f"{name}.png")
        (series,) = load(tmp_path / f"{name}.png")
        results.append((bool(series.overlays), bool(pipeline.analyze_series(series).probabilities)))
    assert results == [(False, True), (True, True), (True, False)]


def test_exported_key_images_load_in_color_after_ct_series(tmp_path, phantom, capsys):
    save_series(tmp_path / "scan", phantom, SeriesNumber=99999)
    run_cli_json(capsys, "export", tmp_path / "scan", "--what", "sc", "--out", tmp_path)
    ct_series, *captures = load(tmp_path)
    assert len(ct_series) == 40
    assert captures
    assert all(capture.overlays[0].colors is not None for capture in captures)


@pytest.mark.parametrize(
    ("attributes", "expected_values", "expected_warning"),
    [
        ({"PresentationLUTShape": "INVERSE"}, [255, 190, 125, 0], "inverted"),
        ({"VOILUTSequence": [create_dataset(LUTDescriptor=[4096, 0, 12])]}, [0, 65, 129, 255], "VOI LUT"),
        (
            {"VOILUTSequence": [create_dataset(LUTDescriptor=[4096, 0, 12], LUTData=bytes(8192))]},
            [0, 65, 129, 255],
            "VOI LUT",
        ),
        (
            {"ModalityLUTSequence": [create_dataset(LUTDescriptor=[4096, 0, 12], LUTData=bytes(range(20)))]},
            [0, 65, 129, 255],
            "Modality LUT",
        ),
        (
            {"ShutterShape": "RECTANGULAR", "ShutterLeftVerticalEdge": 17, "ShutterRightVerticalEdge": 33}
            | {"ShutterUpperHorizontalEdge": 1, "ShutterLowerHorizontalEdge": 48, "ShutterPresentationValue": 65535},
            [255, 65, 129, 255],
            "shutter",
        ),
        (
            {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [25, 30], "RadiusOfCircularShutter": 10},
            [0, 0, 129, 0],
            "shutter",
        ),
        (
            {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 1, 48, 1, 25, 25]},
            [0, 65, 0, 0],
            "shutter",
        ),
    ],
)
def test_presentation_attributes_apply_without_changing_fingerprint(
    tmp_path, attributes, expected_values, expected_warning
):
    (series,) = load(write_radiograph(tmp_path / "a", RAMP, **TWELVE_BITS | attributes))
    (reference,) = load(write_radiograph(tmp_path / "b", RAMP, **TWELVE_BITS))
    assert series.get_windowed_slice(0)[24, [0, 16, 32, 63]].tolist() == pytest.approx(expected_values, abs=1)
    assert expected_warning in series.warnings[0]
    assert series.fingerprint == reference.fingerprint


def test_overlay_plane_is_rendered_without_changing_pixels(tmp_path):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a", create_constant_image(-1000, (16, 16))))
    overlay_elements = {
        0x10: ("US", 2),
        0x11: ("US", 8),
        0x40: ("CS", "G"),
        0x50: ("SS", [3, 5]),
        0x100: ("US", 1),
        0x102: ("US", 0),
    }
    for element, entry in (overlay_elements | {0x3000: ("OW", b"\x03\x00")}).items():
        dataset.add_new((0x6002, element), *entry)
    dataset.save_as(path)
    (series,) = load(path)
    assert np.argwhere(series.render_rgb(0, series.window)[..., 0] == 255).tolist() == [[2, 4], [2, 5]]
    assert (series.pixels == -1000).all()


def test_pixel_aspect_ratio_scales_lengths(tmp_path):
    (tall,) = load(write_radiograph(tmp_path / "a", RAMP, PixelAspectRatio=[2, 1]))
    ruler = Annotation("ruler", 0, 0, ((0, 0), (3, 2)))
    assert tall.spacing_mm is None
    assert format_measurement(measure_annotation(ruler, PlanarReformat(RAMP, None, None), tall)) == ["5.0 px"]


def test_scanned_pixel_spacing_is_at_detector(tmp_path):
    (scanned,) = load(write_radiograph(tmp_path / "b", RAMP, NominalScannedPixelSpacing=[0.2, 0.1]))
    assert (scanned.spacing_mm, scanned.header.at_detector) == ((None, 0.2, 0.1), True)


@pytest.mark.parametrize("signed", [False, True])
def test_lossy_overshoot_is_clipped_and_flagged(tmp_path, capsys, signed):
    low, high = (-2048, 2047) if signed else (0, 4095)
    pixels = np.full((48, 64), low, np.int16 if signed else np.uint16)
    pixels[16:32, 20:44] = high
    stream = imagecodecs.jpeg2k_encode(pixels, 45, codecformat="j2k", reversible=False)
    assert imagecodecs.jpeg2k_decode(stream).max() > high
    (series,) = load(
        path := write_radiograph(
            tmp_path / "a", pixels, **TWELVE_BITS | create_encapsulated_attributes(uid.JPEG2000, stream)
        )
    )
    assert np.array_equal(series.pixels[0], imagecodecs.jpeg2k_decode(stream).clip(low, high))
    assert series.warnings == ("Lossy compression.",)
    (export,) = run_cli_json(capsys, "export", path, "--what", "sc", "--out", tmp_path)["written"]
    assert pydicom.dcmread(export["path"]).LossyImageCompression == "01"


def test_dose_screen_is_treated_as_screen_capture(tmp_path, capsys):
    screen = {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"], "BurnedInAnnotation": "NO"}
    (series,) = load(path := write_dicom(tmp_path / "a", create_constant_image(-1024, (32, 32)), **screen))
    (export,) = run_cli_json(capsys, "export", path, "--what", "sc", "--out", tmp_path)["written"]
    assert not series.header.hounsfield
    assert pydicom.dcmread(export["path"]).BurnedInAnnotation == "YES"


def test_unspecified_unit_is_hu_for_chest_values(tmp_path, phantom):
    (chest,) = load(save_series(tmp_path / "a", phantom, RescaleType="US"))
    assert chest.header.hounsfield
    assert "taken as HU" in chest.warnings[0]


def test_unspecified_unit_is_not_hu_without_air(tmp_path):
    (series,) = load(write_ct_series(tmp_path, [5, 6], RescaleType="US"))
    assert not series.header.hounsfield


def write_nifti(path, voxels, sform, qform=None, pixdim=None):
    image = nibabel.Nifti1Image(voxels.T, None)
    image.header.set_sform(sform, 2)
    if qform is not None:
        image.header.set_qform(qform, 1)
    image.header.set_zooms(pixdim or np.linalg.norm((sform if qform is None else qform)[:3, :3], axis=0))
    image.to_filename(path)
    return path


SFORM = np.diag([-2, -2, 7.5, 1])
TILTED_SFORM = SFORM + np.outer([0, 2, 0, 0], [0, 0, 1, 0])


@pytest.mark.parametrize(
    ("header_arguments", "shift", "expected_warning"),
    [
        ((SFORM,), 1024, "1024"),
        ((TILTED_SFORM,), 0, "tilt"),
        ((SFORM, None, (1, 1, 1)), 0, "sform"),
        ((SFORM, np.eye(4)), 0, "sform"),
        ((np.diag([-1, -1, 1, 1]), SFORM), 0, "pixdim"),
    ],
)
def test_inconsistent_nifti_loads_with_correct_values_and_spacing(
    tmp_path, phantom, header_arguments, shift, expected_warning
):
    (series,) = load(write_nifti(tmp_path / "a.nii.gz", phantom.pixels + np.int16(shift), *header_arguments))
    assert np.array_equal(series.pixels, phantom.pixels)
    assert series.header.hounsfield
    assert series.spacing_mm == pytest.approx((7.5, 2, 2))
    assert expected_warning in series.warnings[0]


def test_tar_archive_with_parent_paths_loads(tmp_path):
    with tarfile.open(tmp_path / "scan.tar.gz", "w:gz") as archive:
        for path in sorted(write_ct_series(tmp_path / "in", [0, 1, 2]).iterdir()):
            archive.add(path, f"../{path.name}")
    assert load(tmp_path / "scan.tar.gz")[0].pixels[:, 0, 0].tolist() == [0, 1, 2]


def test_gzipped_dicom_files_load(tmp_path):
    for path in list(write_ct_series(tmp_path, [0, 1, 2]).iterdir()):
        path.with_suffix(".dcm.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert load(tmp_path)[0].pixels[:, 0, 0].tolist() == [0, 1, 2]


def replace_transfer_syntax(path, old_value, new_value):
    """Overwrite the length and value of Transfer Syntax UID in the file at `path`."""

    def encode_value(value):
        padded_value = value.encode() + bytes(len(value) % 2)
        return struct.pack("<H", len(padded_value)) + padded_value

    content = path.read_bytes()
    assert encode_value(old_value) in content
    path.write_bytes(content.replace(encode_value(old_value), encode_value(new_value)))


def test_repeated_transfer_syntax_uid_is_accepted(tmp_path):
    path = write_dicom(tmp_path / "a", RAMP)
    replace_transfer_syntax(path, uid.ExplicitVRLittleEndian, "\\".join([uid.ExplicitVRLittleEndian] * 2))
    assert np.array_equal(load(path)[0].pixels[0], RAMP)


def test_compressed_data_declared_as_native_is_decoded(tmp_path):
    path = write_dicom(
        tmp_path / "a", RAMP, **create_encapsulated_attributes(uid.JPEGLSLossless, imagecodecs.jpegls_encode(RAMP))
    )
    replace_transfer_syntax(path, uid.JPEGLSLossless, uid.ExplicitVRLittleEndian)
    assert np.array_equal(load(path)[0].pixels[0], RAMP)


def simulate_photograph(raster, rng):
    margins = rng.integers(len(raster) // 12, len(raster) // 2, (2, 2))
    padded = np.pad(raster, margins, constant_values=rng.integers(235, 256))
    rotated = Image.fromarray(padded).rotate(
        rng.uniform(-4, 4), Image.Resampling.BICUBIC, fillcolor=int(rng.choice([50, 250]))
    )
    rotated.save(content := io.BytesIO(), "JPEG", quality=88)
    return content.getvalue()


def test_white_border_does_not_change_radiograph_prediction(real_data_directory, tmp_path):
    rng = np.random.default_rng(0)
    differences = []
    pipeline = Pipeline.from_model(find_model("xray"))
    for path in sorted(real_data_directory.glob("xray-other/*/*.jpg"))[::6]:
        (reference,) = load(path)
        (tmp_path / "photo.jpg").write_bytes(simulate_photograph(reference.get_windowed_slice(0), rng))
        (photo,) = load(tmp_path / "photo.jpg")
        assert photo.header.image_type == "xray"
        first, second = (pipeline.analyze_series(series).probabilities for series in (reference, photo))
        differences.append(abs(first["normal"] - second["normal"]) if first and second else float(bool(first)))
    assert np.median(differences) < 0.05
    assert np.mean(np.less(differences, 0.3)) > 0.9


def test_border_detection_has_few_false_positives(real_data_directory):
    rasters = [
        cv2.imread(str(path), 0)
        for name in ("ct-covid", "ct-cancer", "xray")
        for path in sorted(real_data_directory.glob(f"{name}/*/*"))[::12]
    ]
    assert (
        np.mean([find_content_box(raster).crop_image(raster).size > 0.75 * raster.size for raster in rasters]) > 0.995
    )
