"""The synthetic inputs from which earlier releases wrote tests/fixtures.

The fixtures contain hashes of these pixels and outputs for these weights, so the values must never change. This module
therefore imports nothing from ctviewer, and generates pixels with integer arithmetic only.
"""

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

UID_ROOT = "1.2.826.0.1.3680043.8.498"
CT_SIZE_PX = 96
CT_PIXEL_MM = 2
CT_LENGTH_MM = 48
NODULE_CENTER_MM = (56, 90, 24)
CT_PATIENT = {"PatientID": "FIX1", "PatientName": "Fixture^Chest", "PatientBirthDate": "19600102"}
RADIOGRAPH_PATIENT = {"PatientID": "FIX2", "PatientName": "Fixture^Radiograph", "PatientBirthDate": "19700304"}


def create_noise(shape, seed):
    """Return integers in [0, 32), from a multiplicative hash of `seed` and each element's index."""
    values = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed * 1_000_003 % 2**32)
    for _ in range(2):
        values = (values ^ (values >> 16)) * np.uint32(0x45D9F3B)
    return (values >> 27).astype(np.int16).reshape(shape)


def _write_dicom(path, pixels, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.update(attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def _create_ct_slice(z_mm, nodule_radius_mm, seed):
    y_mm, x_mm = np.indices((CT_SIZE_PX, CT_SIZE_PX)) * CT_PIXEL_MM
    pixels = np.full(x_mm.shape, -1000, np.int16)
    pixels[(3 * (x_mm - 96)) ** 2 + (4 * (y_mm - 96)) ** 2 < 264**2] = 30
    for lung_x_mm in (56, 136):
        pixels[(3 * (x_mm - lung_x_mm)) ** 2 + (2 * (y_mm - 96)) ** 2 < 90**2] = -860
    center_x, center_y, center_z = NODULE_CENTER_MM
    pixels[(x_mm - center_x) ** 2 + (y_mm - center_y) ** 2 + (z_mm - center_z) ** 2 <= nodule_radius_mm**2] = 40
    return pixels + create_noise(pixels.shape, 100 * seed + z_mm)


def write_ct_series(directory, study_number, series_number, step_mm=2, nodule_radius_mm=9, **attributes):
    """Write a chest CT with a spherical nodule. Series with equal `study_number` share a frame of reference."""
    study_uid = f"{UID_ROOT}.{study_number}"
    for index, z_mm in enumerate(range(0, CT_LENGTH_MM, step_mm)):
        defaults = {
            "SOPClassUID": uid.CTImageStorage,
            "SOPInstanceUID": f"{study_uid}.{series_number}.{index + 1}",
            "StudyInstanceUID": study_uid,
            "SeriesInstanceUID": f"{study_uid}.{series_number}",
            "FrameOfReferenceUID": f"{study_uid}.0",
            "StudyDate": "20260601",
            "StudyTime": "093000",
            "AccessionNumber": f"ACC{study_number}",
            "Modality": "CT",
            "BodyPartExamined": "CHEST",
            "SeriesNumber": series_number,
            "SeriesDescription": f"Chest {step_mm} mm",
            "InstanceNumber": index + 1,
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImagePositionPatient": [0, 0, z_mm],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [CT_PIXEL_MM, CT_PIXEL_MM],
            "SliceThickness": step_mm,
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
        }
        pixels = _create_ct_slice(z_mm, nodule_radius_mm, seed=10 * study_number + series_number)
        _write_dicom(directory / f"{index:02}.dcm", pixels, **(defaults | CT_PATIENT | attributes))
    return directory


def create_radiograph_pixels(seed):
    """Return a 128 x 128 uint8 image of a bright body with two dark lungs."""
    y, x = np.indices((128, 128))
    pixels = np.full(x.shape, 190, np.int16)
    for lung_x in (38, 90):
        pixels[(2 * (x - lung_x)) ** 2 + (y - 60) ** 2 < 42**2] = 50
    return (pixels + create_noise(pixels.shape, seed)).astype(np.uint8)


def write_png(path, seed, is_noise=False):
    """Write the radiograph for `seed` or, with `is_noise`, blocks of noise that resemble no other image."""
    noise = (8 * create_noise((16, 16), seed)).astype(np.uint8).repeat(8, 0).repeat(8, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), noise if is_noise else create_radiograph_pixels(seed))
    return path


def write_radiograph(directory):
    _write_dicom(
        directory / "pa.dcm",
        create_radiograph_pixels(seed=1).astype(np.uint16),
        SOPClassUID=uid.DigitalXRayImageStorageForPresentation,
        SOPInstanceUID=f"{UID_ROOT}.3.1.1",
        StudyInstanceUID=f"{UID_ROOT}.3",
        SeriesInstanceUID=f"{UID_ROOT}.3.1",
        StudyDate="20260602",
        AccessionNumber="ACC3",
        Modality="DX",
        BodyPartExamined="CHEST",
        ViewPosition="PA",
        SeriesNumber=1,
        **RADIOGRAPH_PATIENT,
    )
    return directory


def write_studies(root):
    """Write the four series of the records fixtures under `root`, and return their directories by name."""
    return {
        "thin": write_ct_series(root / "current" / "thin", study_number=1, series_number=1),
        "thick": write_ct_series(root / "current" / "thick", study_number=1, series_number=2, step_mm=4),
        "prior": write_ct_series(root / "prior", 2, 1, nodule_radius_mm=7, StudyDate="20251201"),
        "radiograph": write_radiograph(root / "radiograph"),
    }


def create_weights(tensor_shapes, gain=4):
    """Return deterministic tensors for `tensor_shapes`. A kernel's variance is proportional to `gain` / fan-in."""
    tensors = {}
    for seed, (name, shape) in enumerate(sorted(tensor_shapes.items())):
        values = (create_noise((int(np.prod(shape)),), seed).reshape(shape) - 15.5) / 16
        if name.endswith("num_batches_tracked"):
            tensors[name] = np.zeros(shape, np.int64)
        elif len(shape) > 1:
            tensors[name] = np.array(values * np.sqrt(gain / np.prod(shape[1:])), np.float16)
        elif name.endswith(("weight", "running_var", "scale")):
            tensors[name] = np.array(1 + values / 4, np.float16)
        else:
            tensors[name] = np.array(values / 4, np.float16)
    return tensors
