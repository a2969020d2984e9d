"""The public chest radiograph datasets, with their labels and the splits that DATA/sources lists.

DATASETS is the output of `DATA/extract_datasets.py` for `sources/radiographs.csv.gz`. `xray-other` is never trained on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from anatomy_datasets import assign_split, read_csv_rows
from radiograph_labels import FINDING_NAMES, NIH_LABELS_BY_FINDING, convert_nih_labels, merge_nih_labels

from ctviewer.imaging.spatial_map import BoundingBox
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.files import File
from ctviewer.readers.raster_images import RasterReader, read_pages
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.training.data.case import Case
from ctviewer.training.data.splits import TEST, TRAIN, VALIDATION

SPLIT_INDICES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_NIH_SIZE_PX = 1024
"""The size of the images to which the boxes and the run lengths refer."""
_NIH_SIZES_PX = {"nih": 1024, "nih-expert": 1024, "nih-via-rsna": 299, "nih-128": 128}
_TBX11K_SIZE_PX = 512
_NO_FINDINGS = dict.fromkeys(FINDING_NAMES, False)
type _Boxes = tuple[tuple[str, BoundingBox], ...]


@dataclass(frozen=True)
class Radiograph:
    path: Path
    source: str
    patient: str
    split_index: int
    label: str = ""
    """A class of the model `xray`, its class group "opacity", or "" if unknown."""
    findings: dict[str, bool] = field(default_factory=dict)
    """A finding without a key is unknown."""
    boxes: _Boxes = ()
    """(finding name, box) pairs. The name is "" if the boxes cover all opacities in the image."""
    pneumothorax_runs: tuple[str, ...] = ()
    """SIIM's run lengths, one string for each region."""
    is_radiologist_normal: bool = False
    """Whether RSNA's radiologists called it normal."""

    def decode_pneumothorax_mask(self) -> np.ndarray:
        """Return the 0/255 mask of `pneumothorax_runs`, which are relative and in column-major order."""
        mask = np.zeros(_NIH_SIZE_PX**2, np.uint8)
        for runs in self.pneumothorax_runs:
            for start, stop in np.cumsum(list(map(int, runs.split()))).reshape(-1, 2):
                mask[start:stop] = 255
        return np.ascontiguousarray(mask.reshape(_NIH_SIZE_PX, _NIH_SIZE_PX).T)


type Predicate = Callable[[Radiograph], bool]


def _select_by_finding(name: str) -> Predicate:
    return lambda radiograph: radiograph.source.startswith("nih") and radiograph.findings.get(name, False)


def _select_by_source(source: str, is_normal: bool) -> Predicate:
    return lambda radiograph: radiograph.source == source and (radiograph.label == "normal") == is_normal


CRITICAL_SUBGROUPS: dict[str, Predicate] = {
    "Effusion (NIH)": _select_by_finding("effusion"),
    "Consolidation (NIH)": _select_by_finding("consolidation"),
    "Tuberculosis (TBX11K)": _select_by_source("tbx11k", False),
    "COVID-19 or pneumonia (COVID-QU-Ex)": _select_by_source("xray", False),
    "Pneumonia in children (Kermany)": _select_by_source("kermany", False),
    "COVID-19 or pneumonia (other collections)": _select_by_source("xray-other", False),
}
"""At most 5% of each may be predicted to have no opacity."""
OTHER_SUBGROUPS: dict[str, Predicate] = {
    "Nodule or mass (NIH)": _select_by_finding("nodule-or-mass"),
    "Pneumothorax (NIH)": _select_by_finding("pneumothorax"),
    "No finding (NIH)": lambda radiograph: radiograph.source.startswith("nih") and radiograph.label == "normal",
    "Normal (COVID-QU-Ex)": _select_by_source("xray", True),
    "Normal children (Kermany)": _select_by_source("kermany", True),
}


def _read_nih_boxes(data_directory: Path, table_directory: Path) -> dict[str, list[tuple[str, BoundingBox]]]:
    """Return NIH's boxes by finding name, and RSNA's as consolidation, for each file name."""
    finding_names = {label: name for name, labels in NIH_LABELS_BY_FINDING.items() for label in labels}
    rows = [list(row.values())[:6] for row in read_csv_rows(table_directory / "BBox_List_2017.csv.gz")]
    for row in read_csv_rows(data_directory / "sources" / "rsna-boxes.csv.gz"):
        rows.append([row["file"], "Consolidation", *(row[key] for key in "xywh")])
    boxes = defaultdict(list)
    for file_name, label, *coordinates in rows:
        left, top, width, height = map(float, coordinates)
        if label in finding_names:
            boxes[file_name].append((finding_names[label], BoundingBox(top, left, top + height, left + width)))
    return boxes


def _load_nih(rows: list[dict[str, str]], data_directory: Path, dataset_directory: Path) -> Iterator[Radiograph]:
    table_directory = dataset_directory / "tables"
    boxes_by_file = _read_nih_boxes(data_directory, table_directory)
    adjudicated_rows = read_csv_rows(table_directory / "google2019_nih-chest-xray-labels.csv.gz")
    adjudicated_by_file = {row["Image Index"]: row for row in adjudicated_rows}
    for row in rows:
        nih_labels = set(row["label"].split("|"))
        if row["set"] == "nih-expert":
            label, findings = convert_nih_labels(nih_labels)
        else:
            label, findings = merge_nih_labels(nih_labels, row["rsna_class"], adjudicated_by_file.get(row["file"]))
        scale = _NIH_SIZES_PX[row["set"]] / _NIH_SIZE_PX
        boxes = [
            (name, box.scale_coordinates(scale, scale))
            for name, box in boxes_by_file[row["file"]]
            if findings.get(name)
        ]
        present_names = {name for name, is_present in findings.items() if is_present}
        if row["rsna_class"] == "Lung Opacity" and present_names <= {"consolidation", "cardiomegaly"}:
            boxes += [("", box) for name, box in boxes if name == "consolidation"]
        yield Radiograph(
            dataset_directory / row["set"] / row["file"],
            row["set"],
            f"nih {row['group']}",
            SPLIT_INDICES[row["split"]],
            label,
            findings,
            tuple(boxes),
            is_radiologist_normal=row["rsna_class"] == "Normal" and label == "normal",
        )


def _load_siim(rows: list[dict[str, str]], dataset_directory: Path) -> Iterator[Radiograph]:
    runs_by_image = defaultdict(list)
    for row in read_csv_rows(dataset_directory / "tables" / "siim-pneumothorax-train-rle.csv.gz"):
        if row["EncodedPixels"] != "-1":
            runs_by_image[row["ImageId"]].append(row["EncodedPixels"])
    for row in rows:
        path = dataset_directory / "siim" / row["file"]
        yield Radiograph(
            path,
            "siim",
            path.stem,
            SPLIT_INDICES[row["split"]],
            findings={"pneumothorax": row["label"] == "Pneumothorax"},
            pneumothorax_runs=tuple(runs_by_image[path.stem]),
        )


def _load_tuberculosis(row: dict[str, str], dataset_directory: Path) -> Radiograph:
    path = dataset_directory / "tbx11k" / row["file"]
    annotation = ElementTree.parse(dataset_directory / "tbx11k-boxes" / f"{path.stem}.xml")
    scales = [_TBX11K_SIZE_PX / float(annotation.findtext(f"size/{name}", "")) for name in ("height", "width")]
    boxes = tuple(
        ("", BoundingBox(*(float(box.findtext(name, "")) for name in ("ymin", "xmin", "ymax", "xmax"))))
        for box in annotation.iter("bndbox")
    )
    boxes = tuple((name, box.scale_coordinates(*scales)) for name, box in boxes)
    return Radiograph(path, "tbx11k", path.stem, SPLIT_INDICES[row["split"]], "opacity", boxes=boxes)


def _create_classified_radiograph(path: Path, source: str, row: dict[str, str], split_index: int) -> Radiograph:
    label = row["label"].lower().partition("|")[0]
    findings = _NO_FINDINGS if label == "normal" else {}
    return Radiograph(path, source, f"{source} {row['group']}", split_index, label, findings)


def _load_classified_directories(data_directory: Path) -> Iterator[Radiograph]:
    """Yield the radiographs of `xray`, and of `xray-other`, which is half validation and half test."""
    splits = {row["file"]: row["split"] for row in read_csv_rows(data_directory / "sources" / "xray-splits.csv.gz")}
    for row in read_csv_rows(data_directory / "xray" / "labels.csv"):
        if (split_index := SPLIT_INDICES.get(splits[row["file"]])) is not None:
            yield _create_classified_radiograph(data_directory / "xray" / row["file"], "xray", row, split_index)
    for row in read_csv_rows(data_directory / "xray-other" / "labels.csv"):
        split_index = assign_split(f"other {row['group']}", 0.5, 0.5)
        path = data_directory / "xray-other" / row["file"]
        yield _create_classified_radiograph(path, "xray-other", row, split_index)


def load_radiographs(data_directory: Path, dataset_directory: Path) -> list[Radiograph]:
    """Return every labeled frontal radiograph in `data_directory` and `dataset_directory`."""
    rows_by_set = defaultdict(list)
    for row in read_csv_rows(data_directory / "sources" / "radiographs.csv.gz"):
        rows_by_set["nih" if row["set"] in _NIH_SIZES_PX else row["set"]].append(row)
    kermany_directory = dataset_directory / "kermany"
    return [
        *_load_nih(rows_by_set["nih"], data_directory, dataset_directory),
        *_load_siim(rows_by_set["siim"], dataset_directory),
        *(_load_tuberculosis(row, dataset_directory) for row in rows_by_set["tbx11k"]),
        *(
            _create_classified_radiograph(kermany_directory / row["file"], "kermany", row, SPLIT_INDICES[row["split"]])
            for row in rows_by_set["kermany"]
        ),
        *_load_classified_directories(data_directory),
    ]


def _encode_masks(radiograph: Radiograph) -> dict[tuple[str, int], bytes]:
    if not radiograph.pneumothorax_runs:
        return {}
    return {("pneumothorax", 0): cv2.imencode(".png", radiograph.decode_pneumothorax_mask())[1].tobytes()}


def _open_radiograph(path: Path) -> SeriesReader:
    if path.suffix == ".dcm":
        return scan_paths([path]).sources[0]
    # Discovery would decode each file once more, to infer its image type.
    return RasterReader(read_pages(File(str(path), path.stat().st_size)), "xray")


def create_cases(radiographs: list[Radiograph]) -> list[Case]:
    """Return the case of each of `radiographs`, with its boxes and masks."""
    return [
        Case(
            _open_radiograph(radiograph.path),
            radiograph.label,
            findings=radiograph.findings,
            boxes=radiograph.boxes,
            masks=_encode_masks(radiograph),
        )
        for radiograph in radiographs
    ]
