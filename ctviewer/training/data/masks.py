"""Reads the masks and bounding boxes of a raster image dataset from its sibling directory `masks`.

The masks of SET/sick/1.jpg are masks/SET/TARGET/sick/1.png, and all boxes of SET are in masks/SET-boxes.csv.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ctviewer.errors import InputError
from ctviewer.imaging.series import Series
from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.readers.files import File
from ctviewer.readers.raster_images import read_pages
from ctviewer.training.data.case import Case
from ctviewer.training.data.findings import parse_finding_name
from ctviewer.training.data.tables.sheets import read_sheets

_BOX_COLUMNS = ("file", "finding", "left", "top", "width", "height")
type BoxesByFile = dict[str, list[tuple[str, BoundingBox]]]


def find_mask(image_path: str, target: str) -> np.ndarray | None:
    """Return the 0/255 mask of `target` ("lesions", "lungs" or a finding name) for `image_path`, if there is one."""
    path = Path(image_path).resolve()
    for directory in path.parents:
        mask_directory = directory.parent / "masks" / directory.name / target
        mask_path = (mask_directory / path.relative_to(directory)).with_suffix(".png")
        if mask_path.is_file():
            pixels = read_pages(File(str(mask_path), mask_path.stat().st_size))[0].read_grayscale()
            return (pixels > 0) * np.uint8(255)
    return None


def decode_mask(png: bytes) -> np.ndarray:
    """Return one value of `Case.masks` as a 0/255 array."""
    return np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE))


def load_case_mask(case: Case, series: Series, slice_index: int, target: str) -> np.ndarray | None:
    """Return the mask of `target` on one slice of `series`, in canonical orientation.

    `Case.masks` takes precedence over the directory `masks`.
    """
    header = series.header
    source_index = header.get_original_index(slice_index) if case.slice_index is None else case.slice_index
    if png := case.masks.get((target, source_index)):
        return np.ascontiguousarray(header.canonical_transform.apply(decode_mask(png)))
    if len(series) > 1 and header.files[0] == header.files[1]:  # One 2-D mask cannot annotate a multi-frame file.
        return None
    mask = find_mask(header.files[slice_index], target)
    return None if mask is None else np.ascontiguousarray(header.canonical_transform.apply(mask))


def _parse_box(cells: list[str]) -> BoundingBox:
    """Return the box whose left, top, width and height are `cells`. Raises ValueError if they are invalid."""
    left, top, width, height = (float(cell.replace(",", ".")) for cell in cells)
    if not (min(width, height) > 0 and np.isfinite(left + top + width + height)):
        raise ValueError(f"Expected finite values and a positive size, got {cells}.")
    return BoundingBox(max(top, 0), max(left, 0), top + height, left + width)


def read_boxes(path: Path) -> BoxesByFile:
    """Return each file's finding names and boxes from the table at `path`, which is in pixels from the top left."""
    for sheet in read_sheets(path):
        boxes: BoxesByFile = defaultdict(list)
        column_indices: list[int] = []
        for line_number, cells in enumerate(sheet.rows, 1):
            values = [cell.strip().casefold() for cell in cells]
            if set(_BOX_COLUMNS) <= set(values):
                column_indices = list(map(values.index, _BOX_COLUMNS))
            elif column_indices and any(values):
                try:
                    file, finding, *coordinates = (cells[index].strip() for index in column_indices)
                    box = _parse_box(coordinates)
                except ValueError, IndexError:
                    raise InputError(
                        f"Row {line_number} of {path.name} needs numbers for left and top, "
                        "and positive numbers for width and height."
                    ) from None
                boxes[file.replace("\\", "/").casefold()].append((parse_finding_name(finding), box))
        if column_indices:
            return boxes
    raise InputError(f"{path.name} needs a header row with the columns {', '.join(_BOX_COLUMNS)}.")


def attach_boxes(cases: list[Case]) -> list[Case]:
    """Return `cases` with the boxes of the findings that are present in each."""

    @cache
    def read_directory_boxes(directory: Path) -> BoxesByFile:
        table_path = directory.parent / "masks" / f"{directory.name}-boxes.csv"
        return read_boxes(table_path) if table_path.is_file() else {}

    def find_case_boxes(case: Case) -> tuple[tuple[str, BoundingBox], ...]:
        path = Path(case.source.header.files[0]).resolve()
        present_names = {name.casefold(): name for name, is_present in case.findings.items() if is_present}
        boxes = []
        for directory in path.parents:
            relative_path = path.relative_to(directory).as_posix().casefold()
            for name, box in read_directory_boxes(directory).get(relative_path, ()):
                if name.casefold() in present_names:
                    boxes.append((present_names[name.casefold()], box))
        return tuple(boxes)

    return [replace(case, boxes=find_case_boxes(case)) for case in cases]
