"""Validates a dataset before training: reads each case once, computes its statistics and excludes unusable cases."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ctviewer.analysis.resampling import downscale_image, resize_image
from ctviewer.errors import InputError
from ctviewer.imaging.series import IMAGE_TYPE_NAMES, ImageType
from ctviewer.inference.models.classification import MAX_CLASSES
from ctviewer.inference.preprocessing import get_canonical_slice
from ctviewer.parallel import WORKER_COUNT
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.readers.files import SkippedFile
from ctviewer.training.data.case import Case
from ctviewer.training.data.cases import ExcludedCase, LabeledDataset
from ctviewer.training.data.leakage import SIGNATURE_WORD_COUNT, compute_signature

THUMBNAIL_SIZE_PX = 64


@dataclass(frozen=True, eq=False)
class CaseStatistics:
    """The statistics of a single image, or of the middle slice of a series."""

    thumbnail: np.ndarray
    image_shape: tuple[int, ...]
    noise_level: float
    digest: bytes
    signatures: np.ndarray
    """The signatures of that slice and its nearest neighbors, one of which is the middle if a few slices are lost."""


@dataclass(eq=False)
class DatasetSummary:
    """The usable cases of a dataset, with their statistics."""

    dataset: LabeledDataset
    """The dataset without its unreadable, duplicate and conflicting cases."""
    case_statistics: list[CaseStatistics]
    image_type: ImageType | None
    duplicates: list[list[Case]]
    """Sets of identical images with equal labels. The first case of each is retained."""
    conflicts: list[list[Case]]
    """Sets of identical images with different labels. All are excluded."""

    @property
    def cases(self) -> list[Case]:
        return self.dataset.cases

    @property
    def labels(self) -> np.ndarray:
        """The class index of each case."""
        class_indices = {name: index for index, name in enumerate(self.dataset.classes)}
        return np.array([class_indices[case.label] for case in self.cases], np.int64)

    @property
    def exclusions(self) -> list[ExcludedCase]:
        """Every excluded input, with the reason."""
        exclusions = []
        for copies in self.conflicts:
            labels = " and ".join(sorted({case.label for case in copies}))
            exclusions += [ExcludedCase(case.name, f"its copies are labelled {labels}") for case in copies]
        for original, *copies in self.duplicates:
            exclusions += [ExcludedCase(case.name, f"it is a copy of {original.files[0]}") for case in copies]
        return exclusions + self.dataset.exclusions

    def format_warnings(self) -> list[str]:
        """Return messages about the excluded inputs."""
        messages = self.dataset.format_warnings()
        if self.duplicates:
            duplicate_count = sum(len(copies) - 1 for copies in self.duplicates)
            messages.append(f"{duplicate_count:,} duplicate images were left out.")
        if self.conflicts:
            messages.append(
                f"{len(self.conflicts):,} images have conflicting labels and were left out, "
                f"such as {self.conflicts[0][0].files[0]}."
            )
        return messages


def map_cases[T](
    cases: list[Case], function: Callable[[Case], T], progress: ProgressCallback | None
) -> Iterator[T | SkippedFile]:
    """Yield `function` of each of `cases` from a thread pool, or the reason why it failed.

    Multi-slice series use only two threads, to bound memory use.
    """

    def process_case(case: Case) -> T | SkippedFile:
        try:
            return function(case)
        except Exception as error:
            return SkippedFile.from_error(case.source.header.source, error)

    worker_count = 2 if any(case.source.header.shape[0] > 1 for case in cases) else WORKER_COUNT
    pool = ThreadPoolExecutor(worker_count)
    try:
        for index, result in enumerate(pool.map(process_case, cases)):
            if progress:
                progress(index, len(cases))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def compute_case_statistics(case: Case) -> CaseStatistics:
    """Read the image of `case`, or the middle slices of its series, and compute their statistics."""
    series = case.source.read_preview(case.slice_index)
    image = get_canonical_slice(series, 0)
    noise_level = float(np.abs(cv2.Laplacian(downscale_image(image, 512), cv2.CV_16S)).clip(max=16).mean())
    pixel_digest = hashlib.blake2b(np.ascontiguousarray(series.get_slice(0)).data, digest_size=12).digest()
    middle_index = case.slice_count // 2
    thumbnails = [resize_image(image, THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX)]
    with suppress(InputError, OSError, ValueError):  # A damaged slice is excluded later, when the series is read.
        for index in range(max(middle_index - 2, 0), min(middle_index + 3, case.slice_count)):
            if index != middle_index:
                thumbnails.append(
                    resize_image(
                        get_canonical_slice(case.source.read_preview(index), 0), THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX
                    )
                )
    signatures = [compute_signature(thumbnail) for thumbnail in thumbnails if np.ptp(thumbnail)]
    return CaseStatistics(
        thumbnail=thumbnails[0],
        image_shape=image.shape,
        noise_level=noise_level,
        digest=pixel_digest + str(case.slice_count).encode(),
        signatures=np.array(signatures, np.int64).reshape(-1, SIGNATURE_WORD_COUNT),
    )


def validate_dataset(dataset: LabeledDataset, progress: ProgressCallback | None = None) -> DatasetSummary:
    """Read every case of `dataset`, and exclude unreadable cases, duplicates and cases with conflicting labels."""
    cases_by_digest: dict[bytes, list[Case]] = defaultdict(list)
    statistics_by_case = {}
    skipped = list(dataset.skipped)
    for case, result in zip(dataset.cases, map_cases(dataset.cases, compute_case_statistics, progress), strict=True):
        if isinstance(result, SkippedFile):
            skipped.append(result)
        else:
            cases_by_digest[result.digest].append(case)
            statistics_by_case[case] = result

    unique_cases = []
    duplicates = []
    conflicts = []
    for copies in cases_by_digest.values():
        if len({case.label_key for case in copies}) > 1:
            conflicts.append(copies)
            continue
        unique_cases.append(copies[0])
        if len(copies) > 1:
            duplicates.append(copies)

    image_type = _infer_image_type(unique_cases)
    cases = []
    for case in unique_cases:
        header = case.source.header
        if image_type and header.image_type != image_type and not header.inferred_image_type:
            skipped.append(SkippedFile(header.source, f"it is not {IMAGE_TYPE_NAMES[image_type]}, as the others are"))
        else:
            cases.append(case)
    statistics = [statistics_by_case[case] for case in cases]
    return DatasetSummary(replace(dataset, cases=cases, skipped=skipped), statistics, image_type, duplicates, conflicts)


def _infer_image_type(cases: list[Case]) -> ImageType | None:
    """Return the most frequent image type of `cases`, or None for a mixture that includes raster images."""
    if not cases:
        return None
    image_type, count = Counter(case.source.header.image_type for case in cases).most_common(1)[0]
    is_mixture = count < 0.9 * len(cases) and any(case.source.header.inferred_image_type for case in cases)
    return None if is_mixture else image_type


def validate_class_count(dataset: LabeledDataset) -> None:
    """Raise InputError unless `dataset` has between 2 and `MAX_CLASSES` classes."""
    classes = dataset.classes
    if len(classes) < 2:
        actual = f"only {classes[0]} was found" if classes else "none was found"
        messages = dataset.format_warnings()
        cause = f" ({messages[0].rstrip('.')})" if messages else ""
        raise InputError(f"Training needs images of at least two classes, and {actual}{cause}.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"There are {len(classes):,} different labels, which exceeds the limit of {MAX_CLASSES}.")
