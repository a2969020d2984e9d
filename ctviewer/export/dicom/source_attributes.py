"""The source attributes that DICOM results inherit, and their encoding."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import config, uid
from pydicom.dataset import Dataset

from ctviewer import __version__
from ctviewer.errors import InputError
from ctviewer.export.content import AnnotatedSeries
from ctviewer.export.dicom.character_sets import UTF_8, set_character_set
from ctviewer.imaging.series import MANUFACTURER

_TYPE_2_KEYWORDS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)
"""Type 2 in the Patient and General Study modules. Anonymisers drop them, and highdicom needs them."""
_REQUIRED_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


class SourceDatasets:
    """The cached datasets of the source files of `annotated`. Raises InputError if the series is not DICOM."""

    def __init__(self, annotated: AnnotatedSeries) -> None:
        if annotated.headers is None:
            raise InputError("It is not DICOM, so there is no study to add results to.")
        self._headers = annotated.headers
        self._header = annotated.series.header
        self._datasets: dict[str, Dataset] = {}

    def get_frame(self, index: int) -> tuple[Dataset, int]:
        """Return the dataset of slice `index` and the slice's zero-based frame index in it."""
        path = self._header.files[index]
        if path not in self._datasets:
            dataset = self._datasets[path] = self._headers.parse_dataset(index)
            if missing := [keyword for keyword in _REQUIRED_UID_KEYWORDS if not dataset.get(keyword)]:
                raise InputError(f"Its files have no {missing[0]}, so results cannot refer to them.")
            dataset.decode()
            dataset.SpecificCharacterSet = UTF_8
            if not re.fullmatch(r"\d{3}[DWMY]", str(dataset.get("PatientAge"))):
                dataset.pop("PatientAge", None)
            if self._header.lossy:
                dataset.LossyImageCompression = "01"
            for keyword in _TYPE_2_KEYWORDS:
                setattr(dataset, keyword, dataset.get(keyword))
        return self._datasets[path], self._headers.frame_indices[index]

    @property
    def datasets(self) -> list[Dataset]:
        for index in range(self._header.shape[0]):
            self.get_frame(index)
        return list(self._datasets.values())

    def create_series_attributes(self, number_offset: int, title: str) -> dict[str, Any]:
        """Return the highdicom keyword arguments of a new series; `number_offset` is its number's last digit."""
        series_number = self._header.metadata.series_number
        return {
            "series_instance_uid": generate_uid(),
            "series_number": 9000 + 10 * (int(series_number) % 100 if series_number.isdecimal() else 0) + number_offset,
            "series_description": f"RESEARCH ONLY {MANUFACTURER} {title}",
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": __version__,
            "device_serial_number": "none",
            "content_qualification": "RESEARCH",
        }


def generate_uid() -> uid.UID:
    """Return a UID made from a random UUID (PS3.5 B.2)."""
    return uid.generate_uid(None)  # The 2.25 prefix needs no registered root.


@contextmanager
def suppress_validation() -> Iterator[None]:
    """Disable validation of copied values, and suppress warnings, which could quote patient data."""
    with warnings.catch_warnings(action="ignore"), config.disable_value_validation():
        try:
            yield
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise InputError("Its headers are too incomplete or inconsistent to attach DICOM results to.") from error


def encode_dataset(dataset: Dataset, character_set: Sequence[str] = ()) -> bytes:
    """Return `dataset` as a DICOM file, in `character_set` if that can encode its text."""
    set_character_set(dataset, character_set)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
