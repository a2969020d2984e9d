"""PNG, JPEG, TIFF and BMP files, decoded at full bit depth and oriented as other programs display them."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from ctviewer.errors import InputError
from ctviewer.imaging.orientation import OrientationTransform
from ctviewer.imaging.series import MODALITY_BY_IMAGE_TYPE, ImageType, SeriesHeader, SliceOverlays
from ctviewer.readers import limits
from ctviewer.readers.color import compute_luminance, get_rgb_if_colored
from ctviewer.readers.files import File, SkippedFile
from ctviewer.readers.modality import infer_image_type
from ctviewer.readers.series_reader import DecodedSlice, SeriesReader, to_narrowest_dtype

Image.MAX_IMAGE_PIXELS = None  # `limits.validate_shape` replaces this check, and allows the largest radiographs.
_MAGIC_NUMBERS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"BM")
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_EXIF_TRANSFORMS = {
    2: OrientationTransform(flip_columns=True),
    3: OrientationTransform(flip_rows=True, flip_columns=True),
    4: OrientationTransform(flip_rows=True),
    5: OrientationTransform(transpose=True),
    6: OrientationTransform(transpose=True, flip_columns=True),
    7: OrientationTransform(transpose=True, flip_rows=True, flip_columns=True),
    8: OrientationTransform(transpose=True, flip_rows=True),
}
_MAX_SAMPLE_COUNT = 9
_PNG_BIT_DEPTH_OFFSET = 24


@dataclass(frozen=True)
class RasterPage:
    """One page of a raster image file, not yet decoded."""

    file: File
    page_index: int
    shape: tuple[int, int]

    def read_grayscale(self) -> np.ndarray:
        """Return the grayscale values."""
        return self.decode_slice().values

    def decode_slice(self) -> DecodedSlice:
        with _open_image(self.file) as image:
            return self.decode_from_image(image)

    def decode_from_image(self, image: Image.Image) -> DecodedSlice:
        """Decode this page from `image`, which is `file` opened by Pillow."""
        image.seek(self.page_index)
        values, rgb = self._read_grayscale_and_rgb(image)
        transform = _get_exif_transform(image)
        colors = None if rgb is None else get_rgb_if_colored(rgb)
        overlays = None
        if colors is not None:
            overlays = SliceOverlays(colors=transform.apply(colors.transpose(2, 0, 1)).transpose(1, 2, 0))
        return DecodedSlice(to_narrowest_dtype(transform.apply(values)), overlays)

    def _read_grayscale_and_rgb(self, image: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
        tiff_tags = getattr(image, "tag_v2", {})
        # Pillow truncates 16-bit color to 8 bits, so imagecodecs decodes those files.
        is_color_png = image.format == "PNG" and image.mode in ("RGB", "RGBA")
        if is_color_png and self.file.read(1, _PNG_BIT_DEPTH_OFFSET) == b"\x10":
            samples = imagecodecs.png_decode(self.file.read())
            return (compute_luminance(samples), samples) if samples.shape[2] > 2 else (samples[..., 0], None)
        if image.mode == "RGB" and 16 in tiff_tags.get(ExifTags.Base.BitsPerSample, ()):
            samples = imagecodecs.tiff_decode(self.file.read(), index=self.page_index)
            rgb = samples if samples.shape[2] <= 4 else samples.transpose(1, 2, 0)
            return compute_luminance(rgb), rgb
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
            white_is_zero = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
            return ~values if white_is_zero and values.dtype.kind == "u" else values, None
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        return np.asarray(image.convert("L")), None if image.mode in ("1", "L") else np.asarray(image.convert("RGB"))


def _open_image(file: File) -> Image.Image:
    return Image.open(io.BytesIO(file.read()), formats=_FORMATS)


def _get_exif_transform(image: Image.Image) -> OrientationTransform:
    # Pillow applies a TIFF's orientation itself, and would decode an entire PNG to search for trailing EXIF data.
    if image.format == "TIFF" or "exif" not in image.info:
        return OrientationTransform()
    return _EXIF_TRANSFORMS.get(image.getexif().get(ExifTags.Base.Orientation, 1), OrientationTransform())


def is_raster_image(prefix: bytes) -> bool:
    """Return whether `prefix` starts with the magic number of PNG, JPEG, TIFF or BMP."""
    return prefix.startswith(_MAGIC_NUMBERS)


def read_pages(file: File) -> list[RasterPage]:
    """Return the pages of the raster image `file`. Only its header is read."""
    pages = []
    with file.open() as stream, Image.open(stream, formats=_FORMATS) as image:
        page_count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        for page_index in range(page_count):
            image.seek(page_index)
            limits.validate_shape(page_count, image.height, image.width)
            shape = (image.width, image.height) if _get_exif_transform(image).transpose else (image.height, image.width)
            pages.append(RasterPage(file, page_index, shape))
    return pages


class RasterReader(SeriesReader):
    """A series of raster image pages."""

    def __init__(self, pages: list[RasterPage], image_type: ImageType | None) -> None:
        page_shapes = tuple(page.shape for page in pages)
        file_paths = tuple(page.file.path for page in pages)
        row_count, column_count = map(max, zip(*page_shapes, strict=True))
        limits.validate_shape(len(pages), row_count, column_count)
        is_multi_file = len(set(file_paths)) > 1
        header = SeriesHeader(
            source=pages[0].file.directory if is_multi_file else file_paths[0],
            modality=MODALITY_BY_IMAGE_TYPE[image_type],
            shape=(len(pages), row_count, column_count),
            files=file_paths,
            slice_shapes=page_shapes if len(set(page_shapes)) > 1 else (),
            inferred_image_type=image_type,
            decoder="Pillow",
            reader_warnings=("Raster images in name order: no HU, scale or orientation.",) if is_multi_file else (),
        )
        super().__init__(header, (page.file for page in pages))
        self._pages = pages
        self._multipage_image: Image.Image | None = None
        self._image_lock = threading.Lock()

    def _open_shared_resources(self, exit_stack: ExitStack) -> None:
        if self._pages[-1].page_index:
            self._multipage_image = exit_stack.enter_context(_open_image(self._pages[0].file))
            exit_stack.callback(self._release_image)

    def _release_image(self) -> None:
        with self._image_lock:
            self._multipage_image = None

    def read_slice(self, index: int) -> DecodedSlice:
        with self._image_lock:
            if self._multipage_image:
                return self._pages[index].decode_from_image(self._multipage_image)
        return self._pages[index].decode_slice()

    def split_by_file(self) -> list[SeriesReader]:
        """Return one reader for each file of the series."""
        if len(set(self.header.files)) == 1:
            return [self]
        return [RasterReader([page], self.header.image_type) for page in self._pages]


def group_pages(pages: list[RasterPage], skipped_files: list[SkippedFile]) -> Iterator[SeriesReader]:
    """Yield the CT slices of similar size in `pages` as one series, and every other page as a separate series.

    `pages` are those of one directory or of one multi-page file.
    """
    if pages[-1].page_index and len({page.shape for page in pages}) == 1:  # A multi-page file.
        yield RasterReader(pages, _classify_page(pages[len(pages) // 2]))
        return
    image_types = _classify_pages(pages)
    ct_pages = [page for page in pages if image_types[page] == "ct"]
    median_shape = [median(lengths) for lengths in zip(*(page.shape for page in ct_pages), strict=True)]
    stack_pages = [
        page
        for page in ct_pages
        if all(0.5 <= length / reference <= 2 for length, reference in zip(page.shape, median_shape, strict=True))
    ]
    try:
        if stack_pages:
            yield RasterReader(stack_pages, "ct")
    except InputError as error:
        skipped_files.append(SkippedFile.from_error(pages[0].file.directory, error))
    grouped_pages = set(stack_pages)
    yield from (RasterReader([page], image_types[page]) for page in pages if page not in grouped_pages)


def _classify_pages(pages: list[RasterPage]) -> dict[RasterPage, ImageType | None]:
    """Return the image type of each of `pages`.

    Decoding every page would delay the first display, so the type of a unanimous sample is assigned to all.
    """
    distinct_shape_pages = list({page.shape: page for page in pages}.values())
    sample_types = {
        page: _classify_page(page)
        for population in (pages, distinct_shape_pages)
        for page in population[:: math.ceil(len(population) / _MAX_SAMPLE_COUNT)]
    }
    distinct_types = set(sample_types.values()) - {None}
    if len(distinct_types) <= 1:
        return dict.fromkeys(pages, next(iter(distinct_types), None))
    image_types = {page: sample_types.get(page) or _classify_page(page) for page in pages}
    # The end slices of a CT contain little anatomy and may be misclassified, so an 80% majority of one shape decides.
    ct_count = sum(image_type == "ct" for image_type in image_types.values())
    if len(distinct_shape_pages) == 1 and ct_count >= 0.8 * len(image_types):
        return dict.fromkeys(pages, "ct")
    return image_types


def _classify_page(page: RasterPage) -> ImageType | None:
    try:
        return infer_image_type(page.read_grayscale())
    except Exception:
        return None  # The error is reported when the series is read.
