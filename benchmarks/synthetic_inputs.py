"""Writes the benchmarks' synthetic inputs."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ctviewer.export.dicom.sample import write_sample_series
from ctviewer.imaging.geometry import Geometry
from ctviewer.imaging.phantom import create_chest_phantom, create_phantom_radiograph
from ctviewer.imaging.series import Series

CLASS_NAMES = ("normal", "other")
_MAX_DISTINCT_SLICES = 125
_get_radiograph_phantom = cache(create_phantom_radiograph)


@cache
def _get_noisy_phantom(slice_count: int, size_px: int) -> Series:
    """Return the CT phantom with a scanner's blur and noise, without which input validation rejects it."""
    phantom = create_chest_phantom(slice_count, size_px)
    rng = np.random.default_rng(0)
    for pixels in phantom.pixels:
        pixels[:] = cv2.GaussianBlur(pixels + rng.normal(0, 60, pixels.shape), (0, 0), 1.5)
    return phantom


def write_ct_series(directory: Path, slice_count: int, compressed: bool = False) -> Path:
    """Write the phantom at 512 x 512, repeating slices if `slice_count` exceeds `_MAX_DISTINCT_SLICES`."""
    phantom = _get_noisy_phantom(min(slice_count, _MAX_DISTINCT_SLICES), 512)
    geometry = phantom.header.geometry
    positions_mm = np.linspace(*geometry.positions_mm[[0, -1]], slice_count)
    header = replace(phantom.header, geometry=Geometry(geometry.directions, positions_mm))
    series = Series(header, phantom.pixels[np.arange(slice_count) * len(phantom) // slice_count])
    return write_sample_series(series, directory, uid.JPEGLosslessSV1 if compressed else uid.ExplicitVRLittleEndian)


def write_radiograph(directory: Path, size_px: int = 3000) -> Path:
    """Write a study of one 12-bit radiograph, with the name of `directory` as its patient ID."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.Modality = "CR"
    dataset.PatientID = directory.name
    dataset.StudyInstanceUID = uid.generate_uid()
    dataset.SeriesInstanceUID = uid.generate_uid()
    pixels = cv2.resize(_get_radiograph_phantom() * np.uint16(16), (size_px, size_px))
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    directory.mkdir(parents=True)
    dataset.save_as(directory / "radiograph.dcm", enforce_file_format=True)
    return directory


def write_radiographs(directory: Path, study_count: int) -> Path:
    for index in range(study_count):
        write_radiograph(directory / str(index), 1024)
    return directory


def write_labeled_images(directory: Path, image_count: int, size_px: int = 320) -> Path:
    """Write JPEG slices of the phantom into one subdirectory for each class, with random shifts and noise."""
    phantom = _get_noisy_phantom(60, size_px)
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 24, (2 * size_px, 2 * size_px), np.uint8)
    for index in range(image_count):
        class_directory = directory / CLASS_NAMES[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        top, left = rng.integers(size_px, size=2)
        image = np.roll(phantom.get_windowed_slice(18 + index // 2 % 24), rng.integers(-12, 12, 2), (0, 1))
        noisy_image = cv2.add(image, noise[top : top + size_px, left : left + size_px])
        cv2.imwrite(str(class_directory / f"{index}.jpg"), noisy_image)
    return directory


@dataclass(frozen=True)
class BenchmarkInputs:
    """The inputs of one run. Each synthetic input is written under `directory` on first use."""

    directory: Path
    user_series: tuple[Path, ...]
    includes_large: bool
    includes_synthetic: bool

    @property
    def output_directory(self) -> Path:
        return self.directory / "out"

    @property
    def home_directory(self) -> Path:
        return self.directory / "home"

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def get_or_write(self, name: str, write: Callable[[Path], Path]) -> Path:
        """Return the path of input `name`, calling `write` with that path if it does not exist."""
        path = self.directory / name
        return path if path.exists() else write(path)

    def select_sizes(self, default_size: int, large_size: int) -> list[int]:
        return [default_size, large_size] if self.includes_large else [default_size]

    def get_phantom_series(self, slice_count: int = 120, compressed: bool = False) -> Path:
        write = partial(write_ct_series, slice_count=slice_count, compressed=compressed)
        return self.get_or_write(f"{slice_count}-{compressed}", write)

    def get_radiographs(self, study_count: int) -> Path:
        return self.get_or_write(f"radiographs-{study_count}", partial(write_radiographs, study_count=study_count))

    def get_radiograph(self) -> Path:
        return self.get_or_write("radiograph", write_radiograph)

    def get_labeled_images(self, image_count: int) -> Path:
        return self.get_or_write(f"labeled-{image_count}", partial(write_labeled_images, image_count=image_count))

    def get_synthetic_ct_series(self, compressed: bool = False, includes_large: bool = True) -> dict[str, Path]:
        """Map each input's name in the table to its directory."""
        if not self.includes_synthetic:
            return {}
        slice_counts = self.select_sizes(120, 2500) if includes_large else [120]
        return {f"{count:,} slices": self.get_phantom_series(count, compressed) for count in slice_counts}

    def get_ct_series(self, includes_large: bool = True) -> dict[str, Path]:
        user_series = {path.name: path for path in self.user_series}
        return self.get_synthetic_ct_series(includes_large=includes_large) | user_series

    def get_all_series(self, includes_large: bool = True) -> dict[str, Path]:
        radiographs = {"one radiograph": self.get_radiograph()} if self.includes_synthetic else {}
        return radiographs | self.get_ct_series(includes_large)

    def get_screenshot_arguments(self, series_directory: Path) -> tuple[str | Path, ...]:
        return "screenshot", series_directory, "--overwrite", "--out", self.output_directory / "window.png"
