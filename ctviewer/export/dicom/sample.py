"""Writes a generated CT as DICOM files, for `doctor` and the benchmarks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.pixels.encoders import RLELosslessEncoder

from ctviewer.imaging.series import Series

_OFFSET_HU = 1100


def _encode_rle(stored_values: np.ndarray) -> bytes:
    shape = {
        "rows": stored_values.shape[0],
        "columns": stored_values.shape[1],
        "samples_per_pixel": 1,
        "number_of_frames": 1,
    }
    bits = {"bits_allocated": 16, "bits_stored": 12, "pixel_representation": 0}
    return RLELosslessEncoder.encode(stored_values, photometric_interpretation="MONOCHROME2", **shape, **bits)  # type: ignore[arg-type]


ENCODERS: dict[uid.UID, Callable[[np.ndarray], bytes | bytearray | memoryview] | None] = {
    uid.ExplicitVRLittleEndian: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: lambda stored_values: imagecodecs.jpegls_encode(stored_values),
    uid.JPEG2000Lossless: lambda stored_values: imagecodecs.jpeg2k_encode(
        stored_values, codecformat="j2k", reversible=True
    ),
    uid.RLELossless: _encode_rle,
}


def write_sample_series(
    series: Series, output_directory: Path, transfer_syntax: uid.UID = uid.ExplicitVRLittleEndian
) -> Path:
    """Write the phantom `series` to the new `output_directory` in `transfer_syntax`, and return the directory."""
    header = series.header
    dataset = Dataset()
    assert header.geometry and header.pixel_mm
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.Modality = "CT"
    dataset.PatientName = "Synthetic^Phantom"
    dataset.PatientID = output_directory.name
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID = map(uid.generate_uid, [None] * 3)
    dataset.ImageOrientationPatient = np.ravel(header.geometry.directions).tolist()
    dataset.PixelSpacing = np.round(header.pixel_mm, 6).tolist()
    dataset.SliceThickness = 1
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, -_OFFSET_HU
    output_directory.mkdir(parents=True)
    for index, position in enumerate(header.geometry.positions_mm.round(4).tolist()):
        stored_values = (series.pixels[index] + _OFFSET_HU).astype(np.uint16)
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.set_pixel_data(stored_values, "MONOCHROME2", 12)
        dataset.file_meta.TransferSyntaxUID = transfer_syntax
        if encode := ENCODERS[transfer_syntax]:
            dataset.PixelData = encapsulate([bytes(encode(stored_values))])
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = position
        dataset.save_as(output_directory / f"{index}.dcm", enforce_file_format=True)
    return output_directory
