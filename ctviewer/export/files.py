"""Writes a map as NIfTI in patient coordinates or, for a single image, as a single-channel PNG."""

import gzip
import re
from pathlib import Path

import cv2
import numpy as np

from ctviewer.analysis.reformat import MultiplanarReformatter, can_reformat
from ctviewer.export.maps import ExportedMap
from ctviewer.imaging.series import Series
from ctviewer.storage import find_unused_path, open_atomically, write_bytes

PNG_HU_OFFSET = 1024


def get_file_stem(series: Series) -> str:
    """Return the file name stem for exports of `series`, derived from its source's name."""
    stem = re.sub(r"(\.nii)?\.[A-Za-z]+$", "", series.header.name)
    return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:60] or "series"


def write_map(exported_map: ExportedMap, series: Series, output_directory: Path, map_name: str) -> Path:
    """Write `exported_map` as NIfTI or PNG to an unused path in `output_directory`, and return the path."""
    path = find_unused_path(
        output_directory, f"{get_file_stem(series)}-{map_name}", ".png" if len(series) == 1 else ".nii.gz"
    )
    if len(series) == 1:
        is_hounsfield = series.header.hounsfield and exported_map.values is series.pixels
        write_bytes(path, cv2.imencode(".png", _convert_to_unsigned(exported_map, is_hounsfield)[0])[1].tobytes())
    else:
        write_nifti(exported_map, series, path)
    return path


def _convert_to_unsigned(exported_map: ExportedMap, is_hounsfield: bool) -> np.ndarray:
    """Return the values of `exported_map` as unsigned integers; HU are offset by `PNG_HU_OFFSET`."""
    values = exported_map.values
    if values.dtype in (np.uint8, np.uint16) and not is_hounsfield:
        return values
    values = values.astype(np.float32)
    if is_hounsfield:
        values += PNG_HU_OFFSET
    elif exported_map.value_range or exported_map.values.dtype.kind == "f":
        low, high = exported_map.value_range or (values.min(), values.max())
        values = (values - low) * (65535 / (high - low or 1))
    else:
        values -= min(values.min(), 0)
    return values.round().clip(0, 65535).astype(np.uint16)


def write_nifti(exported_map: ExportedMap, series: Series, path: Path) -> None:
    """Write `exported_map` to `path`, in the patient coordinates of `series`."""
    import nibabel

    header = series.header
    values = exported_map.values
    spacing = np.array([1.0, *(header.pixel_mm or (1, 1))])
    origin = np.zeros(3)
    axes = np.eye(3)[::-1]
    if can_reformat(series):
        volume = MultiplanarReformatter(series)
        values, origin, spacing[0] = volume.resample_to_regular_grid(values, exported_map.padding_value)
        # Stored direction cosines are rounded, and ITK accepts only orthonormal axes.
        left, _, right = np.linalg.svd(np.stack([volume.geometry.normal, *volume.geometry.directions[::-1]]))
        axes = left @ right
    axis_order = list(header.stored_axes)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(axes * spacing[:, None])[axis_order][::-1], origin]) * [
        [-1],
        [-1],
        [1],
    ]  # LPS to RAS
    image = nibabel.Nifti1Image(values.transpose(axis_order).T, affine, dtype=values.dtype)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = b"From images with lossy compression" if header.lossy else b""
    with open_atomically(path) as file, gzip.GzipFile("", "wb", 1, file) as gzip_file:
        image.to_stream(gzip_file)
