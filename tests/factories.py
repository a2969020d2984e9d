"""Factories for test input files, and runners for the command line."""

import json

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ctviewer.cli.main import main
from ctviewer.imaging.series import Series

AXIAL_ORIENTATION = (1, 0, 0, 0, 1, 0)


def write_dicom(path, pixels, z=0.0, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """Write a CT instance at position `z` to `path`. `attributes` override the defaults, and None omits one."""
    pixels = np.asarray(pixels)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    bits = pixels.itemsize * 8
    defaults = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "Modality": "CT",
        "PatientID": "P1",
        "PatientName": "Test^One",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImagePositionPatient": [0, 0, z],
        "ImageOrientationPatient": list(AXIAL_ORIENTATION),
        "PixelSpacing": [1, 1],
        "Rows": pixels.shape[-2],
        "Columns": pixels.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        "PixelData": pixels.tobytes(),
    }
    for keyword, value in (defaults | attributes).items():
        if value is not None:
            setattr(dataset, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_radiograph(path, pixels, **attributes):
    """Write a DX instance without geometry or rescale attributes to `path`."""
    omitted = dict.fromkeys(("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept"))
    return write_dicom(path, pixels, **(omitted | {"Modality": "DX", "RescaleSlope": None} | attributes))


def create_constant_image(value, shape=(4, 6)):
    return np.full(shape, value, np.int16)


def write_ct_series(directory, z_positions, **attributes):
    """Write a constant slice at each of `z_positions`, with the rounded position as its value."""
    for index, z in enumerate(z_positions):
        write_dicom(
            directory / f"{index}.dcm",
            create_constant_image(round(z)),
            z,
            **({"InstanceNumber": index + 1} | attributes),
        )
    return directory


def write_noise_series(directory, seed, count=6, **attributes):
    """Write `count` random 8 x 8 slices that differ only by `seed`. They are labeled HEAD, so no model accepts them."""
    pixels = np.random.default_rng(seed).integers(-1000, 1000, (count, 8, 8), np.int16)
    for index, slice_pixels in enumerate(pixels):
        slice_attributes = {"InstanceNumber": index + 1, "SOPInstanceUID": f"1.5.{index}", "BodyPartExamined": "HEAD"}
        write_dicom(directory / f"{index}.dcm", slice_pixels, 2.0 * index, **(slice_attributes | attributes))
    return directory


def write_noise_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), create_synthetic_image(np.random.default_rng(seed), True))
    return path


def crop_series(series, min_z_mm, max_z_mm):
    """Return the slices of `series` with z from `min_z_mm` to `max_z_mm`."""
    z_positions = series.header.geometry.positions_mm[:, 2]
    retained_mask = (z_positions >= min_z_mm) & (z_positions <= max_z_mm)
    return Series(series.header.drop_slices(np.flatnonzero(~retained_mask).tolist()), series.pixels[retained_mask])


def save_series(directory, series, **attributes):
    for index, position in enumerate(series.header.geometry.positions_mm.round(4)):
        slice_attributes = {
            "ImagePositionPatient": position.tolist(),
            "PixelSpacing": np.round(series.header.pixel_mm, 6).tolist(),
        }
        write_dicom(
            directory / f"{index}.dcm",
            series.pixels[index],
            InstanceNumber=index + 1,
            **(slice_attributes | attributes),
        )
    return directory


def create_dataset(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def create_synthetic_image(rng, has_spot):
    """Return 64 x 64 smoothed noise, with a bright disk at the upper left if `has_spot`."""
    image = cv2.GaussianBlur(rng.normal(110, 40, (64, 64)), (0, 0), 1.2)
    if has_spot:
        cv2.circle(image, rng.integers(12, 22, 2).tolist(), 7, 255, -1)
    return image.clip(0, 255).astype(np.uint8)


def write_synthetic_dataset(directory, patient_count=10, images_per_patient=3, seed=0):
    """Write PNG images of the classes "normal" and "spot", with one subdirectory per patient."""
    rng = np.random.default_rng(seed)
    for label in ("normal", "spot"):
        for patient in range(patient_count):
            patient_directory = directory / label / f"secret-{label}-{patient}"
            patient_directory.mkdir(parents=True)
            for index in range(images_per_patient):
                cv2.imwrite(str(patient_directory / f"{index}.png"), create_synthetic_image(rng, label == "spot"))
    return directory


def run_cli_json(capsys, *arguments):
    """Run the CLI with `arguments` and --json, assert exit status 0, and return the parsed output."""
    exit_status = main([*map(str, arguments), "--json"])
    output = capsys.readouterr()
    assert exit_status == 0, output.err
    return json.loads(output.out)


def run_cli_expecting_error(capsys, *arguments):
    """Run the CLI with `arguments`, assert exit status 1, and return the last line of stderr."""
    exit_status = main(list(map(str, arguments)))
    assert exit_status == 1, f"Expected exit status 1 for {arguments}, got {exit_status}."
    return capsys.readouterr().err.splitlines()[-1]
