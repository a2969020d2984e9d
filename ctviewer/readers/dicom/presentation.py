"""Presentation attributes of an image: palette color, Presentation LUT Shape, display shutters and overlay planes."""

from contextlib import suppress

import cv2
import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import apply_color_lut, convert_color_space

from ctviewer.imaging.fingerprint import compute_slice_hash
from ctviewer.imaging.series import PADDING_HU, SliceOverlays
from ctviewer.readers.color import compute_luminance, get_rgb_if_colored
from ctviewer.readers.dicom.attributes import get_code_string, get_decimal_values, get_unsigned_short
from ctviewer.readers.dicom.decoding import PixelFormat
from ctviewer.readers.dicom.pixel_transforms import ModalityTransform
from ctviewer.readers.series_reader import DecodedSlice, to_narrowest_dtype

_OVERLAY_GROUPS = range(0x6000, 0x6020, 2)
_OVERLAY_ORIGIN_ELEMENT = 0x0050
_IMAGE_FRAME_ORIGIN_ELEMENT = 0x0051
_OVERLAY_DATA_ELEMENT = 0x3000
_SHUTTER_EDGE_KEYWORDS = (
    "ShutterLeftVerticalEdge",
    "ShutterRightVerticalEdge",
    "ShutterUpperHorizontalEdge",
    "ShutterLowerHorizontalEdge",
)


def _find_overlay_groups(dataset: Dataset) -> list[int]:
    """Return the group numbers of `dataset` that contain an overlay plane (PS3.3 C.9.2)."""
    if next(reversed(dataset.keys()), 0) < _OVERLAY_GROUPS[0] << 16:  # type: ignore[call-overload]
        return []
    return [group for group in _OVERLAY_GROUPS if (group, _OVERLAY_DATA_ELEMENT) in dataset]


def has_inverse_lut_shape(dataset: Dataset, pixel_format: PixelFormat) -> bool:
    """Return whether Presentation LUT Shape (2050,0020) inverts a MONOCHROME2 image, as dcmtk interprets it."""
    return (
        pixel_format.photometric == "MONOCHROME2"
        and get_code_string(dataset, "PresentationLUTShape").upper() == "INVERSE"
    )


def has_presentation_attributes(dataset: Dataset, pixel_format: PixelFormat) -> bool:
    """Return whether `apply_presentation` requires `dataset` for the frames of this file."""
    return bool(
        pixel_format.photometric == "PALETTE COLOR"
        or get_code_string(dataset, "ShutterShape")
        or has_inverse_lut_shape(dataset, pixel_format)
        or _find_overlay_groups(dataset)
    )


def get_presentation_warnings(dataset: Dataset, pixel_format: PixelFormat, transform: ModalityTransform) -> list[str]:
    """Return a message for each inversion, shutter or overlay in `dataset` that alters the displayed image."""
    messages = []
    if has_inverse_lut_shape(dataset, pixel_format) and not transform.is_hounsfield:
        messages.append(
            "Shown inverted, as the file specifies. Some vendors set this wrongly; if bone is dark, press I."
        )
    if _create_shutter_mask(dataset, pixel_format).any():
        messages.append("A shutter hides the edges.")
    if _find_overlay_groups(dataset):
        messages.append("It has overlay graphics.")
    return messages


def _create_shutter_mask(dataset: Dataset, pixel_format: PixelFormat) -> np.ndarray:
    """Return a mask of the pixels hidden by the Display Shutter module (PS3.3 C.7.6.11); empty if there is none.

    Shutter coordinates are 1-based, and pixels on the boundary remain visible.
    """
    shapes = get_code_string(dataset, "ShutterShape").upper()
    mask = np.zeros((pixel_format.rows, pixel_format.columns) if shapes else (0, 0), bool)
    rows, columns = np.ogrid[1 : pixel_format.rows + 1, 1 : pixel_format.columns + 1]

    edges = [edge for keyword in _SHUTTER_EDGE_KEYWORDS for edge in get_decimal_values(dataset, keyword, 1)]
    if "RECTANGULAR" in shapes and len(edges) == 4:
        left, right, top, bottom = edges
        mask |= (columns < left) | (columns > right) | (rows < top) | (rows > bottom)

    center = get_decimal_values(dataset, "CenterOfCircularShutter", 2)
    radius = get_decimal_values(dataset, "RadiusOfCircularShutter", 1)
    if "CIRCULAR" in shapes and center and radius:
        mask |= (rows - center[0]) ** 2 + (columns - center[1]) ** 2 > radius[0] ** 2

    vertices = get_decimal_values(dataset, "VerticesOfThePolygonalShutter")
    if "POLYGONAL" in shapes and len(vertices) >= 6 and len(vertices) % 2 == 0:
        points = np.reshape(vertices, (-1, 2))[:, ::-1].clip(-(2**15), 2**15).astype(np.int32) - 1
        mask |= cv2.fillPoly(np.zeros(mask.shape, np.uint8), [points], (1,)) == 0

    # Some files fill the module with zeros, which would hide the entire image.
    return np.zeros_like(mask) if mask.size and mask.mean() >= 0.99 else mask


def _render_overlay_planes(dataset: Dataset, frame_index: int, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the union of the overlay planes of `frame_index` as a mask of `shape`, or None if it is empty."""
    mask = np.zeros(shape, bool)
    for group in _find_overlay_groups(dataset):
        with suppress(AttributeError, ValueError, IndexError, TypeError):  # A malformed overlay is ignored.
            planes = dataset.overlay_array(group)
            frame_origin_tag = (group, _IMAGE_FRAME_ORIGIN_ELEMENT)
            origin_tag = (group, _OVERLAY_ORIGIN_ELEMENT)
            first_frame_index = int(dataset[frame_origin_tag].value) - 1 if frame_origin_tag in dataset else 0
            top, left = dataset[origin_tag].value if origin_tag in dataset else (1, 1)
            if planes.ndim == 2 or frame_index >= first_frame_index:
                plane = planes if planes.ndim == 2 else planes[frame_index - first_frame_index]
                translation = np.array([[1, 0, left - 1], [0, 1, top - 1]], float)
                mask |= cv2.warpAffine(plane, translation, shape[::-1]) > 0
    return mask if mask.any() else None


def _get_shutter_value(
    dataset: Dataset, pixel_format: PixelFormat, transform: ModalityTransform, rgb: np.ndarray | None
) -> float:
    """Return Shutter Presentation Value (0018,1622) scaled to the image's value range, or `PADDING_HU` for HU."""
    if transform.is_hounsfield:
        return PADDING_HU
    if rgb is None:
        stored_range = np.array([[0, 2**pixel_format.bits_stored - 1]])
        if pixel_format.is_signed:
            stored_range -= 2 ** (pixel_format.bits_stored - 1)
        black, white = np.sort(transform.rescale_values(stored_range)[0]).astype(float)
    else:
        black, white = 0, np.iinfo(rgb.dtype).max
    return round(black + (white - black) * get_unsigned_short(dataset, "ShutterPresentationValue", 0) / 65535)


def apply_presentation(
    stored_values: np.ndarray,
    frame_index: int,
    pixel_format: PixelFormat,
    transform: ModalityTransform,
    dataset: Dataset | None,
) -> DecodedSlice:
    """Convert `stored_values` to display values. `dataset` may be None unless it `has_presentation_attributes`."""
    rgb = None
    if stored_values.ndim == 3 and pixel_format.decodes_to_ybr:
        values = stored_values[..., 0]
        if stored_values.dtype == np.uint8:
            rgb = convert_color_space(stored_values, "YBR_FULL", "RGB")
    elif stored_values.ndim == 3:
        rgb = stored_values
        values = compute_luminance(rgb)
    elif dataset and pixel_format.photometric == "PALETTE COLOR":
        rgb = apply_color_lut(stored_values, dataset)
        values = to_narrowest_dtype(compute_luminance(rgb))
    else:
        values = transform.to_display_values(stored_values, pixel_format)
    colors = None if rgb is None else get_rgb_if_colored(rgb)
    if dataset is None:
        return DecodedSlice(values, None if colors is None else SliceOverlays(colors=colors))

    overlays = SliceOverlays(
        compute_slice_hash(values), colors, _render_overlay_planes(dataset, frame_index, values.shape)
    )
    if has_inverse_lut_shape(dataset, pixel_format) and not transform.is_hounsfield:
        values = transform.invert_values(values, pixel_format)
    shutter_mask = _create_shutter_mask(dataset, pixel_format)
    if shutter_mask.any():
        shutter_value = _get_shutter_value(dataset, pixel_format, transform, rgb)
        shuttered_values = np.where(shutter_mask, np.float32(shutter_value), values)
        values = shuttered_values.astype(np.uint8) if values.dtype == np.uint8 else to_narrowest_dtype(shuttered_values)
    return DecodedSlice(values, overlays)
