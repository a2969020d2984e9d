"""Writes the report and the DICOM objects. highdicom is imported lazily, because its import is slow."""

from pathlib import Path

from ctviewer.export.content import ReportContent
from ctviewer.export.files import get_file_stem
from ctviewer.readers.dicom.attributes import get_code_string
from ctviewer.storage import find_unused_path, write_bytes

DICOM_FORMATS = {"sr": "Structured report", "sc": "Key slices", "seg": "Segmentation"}


def encode_dicom_files(content: ReportContent, export_format: str) -> list[bytes]:
    """Return the encoded files of `content` for `export_format`, a key of `DICOM_FORMATS`."""
    from ctviewer.export.dicom import secondary_capture, segmentation, source_attributes, structured_report

    create_datasets = {
        "sr": structured_report.create_structured_report,
        "sc": secondary_capture.create_secondary_captures,
        "seg": segmentation.create_segmentations,
    }[export_format]
    with source_attributes.suppress_validation():
        datasets = create_datasets(content)
        source_character_set = (
            get_code_string(content.headers.parse_dataset(0), "SpecificCharacterSet") if content.headers else ""
        )
        return [
            source_attributes.encode_dataset(dataset, [name.strip() for name in source_character_set.split("\\")])
            for dataset in datasets
        ]


def save_results(content: ReportContent, export_format: str, files: list[bytes], output_directory: Path) -> list[Path]:
    """Write `files` to `output_directory`, and return their paths.

    `export_format` is "pdf" or a key of `DICOM_FORMATS`. A numeric suffix is added to a file name that exists.
    """
    paths = []
    name, extension = ("report", ".pdf") if export_format == "pdf" else (export_format, ".dcm")
    for file in files:
        paths.append(find_unused_path(output_directory, f"{get_file_stem(content.series)}-{name}", extension))
        write_bytes(paths[-1], file)
    return paths
