"""The grayscale pipeline (PS3.3 C.11): rescale, LUTs, inversion, pixel padding and windows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pydicom.dataset import Dataset

from ctviewer.imaging.series import PADDING_HU
from ctviewer.imaging.windows import Window
from ctviewer.readers.dicom.attributes import (
    get_code_string,
    get_decimal_value,
    get_decimal_values,
    get_sequence_items,
    get_text_value,
    get_unsigned_short,
)
from ctviewer.readers.dicom.decoding import PixelFormat
from ctviewer.readers.series_reader import to_narrowest_dtype

_SIGMOID_CURVE = tuple(1 / (1 + np.exp(-12 * np.linspace(-0.5, 0.5, 129))))
"""The SIGMOID function (PS3.3 C.11.2.1.3.1) over three times Window Width, beyond which it is constant."""
_NO_PADDING_VALUE = 1 << 16
"""A sentinel outside the range of US."""


@dataclass(frozen=True, eq=False, slots=True)
class LookupTable:
    """A Modality LUT or VOI LUT."""

    first_input_value: int
    entries: np.ndarray
    bits_per_entry: int

    def map_values(self, values: np.ndarray) -> np.ndarray:
        """Return the entry for each of `values`. Values out of range map to the first or the last entry."""
        return self.entries.take(values.astype(np.int32) - self.first_input_value, mode="clip")


def read_lookup_table(item: Dataset, pixel_format: PixelFormat) -> LookupTable | None:
    """Return the LUT in `item` (PS3.3 C.11.1.1), or None if it is missing, truncated or constant."""
    descriptor = item.get("LUTDescriptor")
    lut_data = item.get("LUTData")
    if lut_data is None or not isinstance(descriptor, Sequence) or len(descriptor) != 3:
        return None
    entry_count, first_input_value, bits_per_entry = map(int, descriptor)
    entry_count = entry_count % 65536 or 65536
    if isinstance(lut_data, bytes):
        byte_order = ">" if item.original_encoding[1] is False else "<"
        lut_data = np.frombuffer(lut_data, f"{byte_order}u2", len(lut_data) // 2)
    entries = np.array(lut_data, np.uint16, ndmin=1)
    if bits_per_entry <= 8 and len(entries) == (entry_count + 1) // 2:  # Two 8-bit entries per word.
        entries = entries.astype("<u2").view(np.uint8).astype(np.uint16)
    if len(entries) < 0.99 * entry_count or np.ptp(entries[:entry_count]) == 0:
        return None
    return LookupTable(_apply_pixel_sign(first_input_value, pixel_format), entries[:entry_count], bits_per_entry)


def _apply_pixel_sign(value: int, pixel_format: PixelFormat) -> int:
    """Return the "US or SS" `value` with the signedness of Pixel Representation, regardless of its declared VR."""
    return value - 65536 if pixel_format.is_signed and value > 32767 else value


@dataclass(frozen=True, slots=True)
class ModalityTransform:
    """The mapping from a frame's stored values to modality values (PS3.3 C.11.1)."""

    slope: float
    intercept: float
    is_hounsfield: bool
    stored_padding_value: int | None
    lut: LookupTable | None = field(default=None, compare=False)

    def rescale_values(self, stored_values: np.ndarray) -> np.ndarray:
        """Apply `lut`, or else `slope` and `intercept`, to `stored_values`."""
        if self.lut:
            return to_narrowest_dtype(self.lut.map_values(stored_values))
        intercept = self.intercept
        if self.slope == 1 and intercept.is_integer() and stored_values.dtype.kind in "iu":
            if intercept == 0:
                return to_narrowest_dtype(stored_values)
            minimum = int(stored_values.min()) + intercept
            maximum = int(stored_values.max()) + intercept
            if minimum >= -32768 and maximum <= 32767 and abs(intercept) <= 32767:
                is_16_bit = stored_values.itemsize == 2
                signed_values = stored_values.view(np.int16) if is_16_bit else stored_values.astype(np.int16)
                return signed_values + np.int16(intercept)
        values = stored_values * np.float64(self.slope) + intercept
        # Without clipping, padding of -32768 plus an intercept would convert the entire series from int16 to float32.
        return to_narrowest_dtype(np.maximum(values, -32768) if self.is_hounsfield else values)

    def get_inversion_pivot(self, pixel_format: PixelFormat) -> float:
        """Return the sum of the minimum and maximum output values, so that `pivot - value` has the same range."""
        if self.lut:
            return float(2**self.lut.bits_per_entry - 1)
        stored_pivot = -1 if pixel_format.is_signed else 2**pixel_format.bits_stored - 1
        return stored_pivot * self.slope + 2 * self.intercept

    def to_display_values(self, stored_values: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
        """Return `stored_values` rescaled, with HU padding replaced and MONOCHROME1 inverted."""
        if self.is_hounsfield and self._is_padding_above_air():
            return self._rescale_and_replace_padding(stored_values)
        values = self.rescale_values(stored_values)
        if not self.is_hounsfield and pixel_format.photometric == "MONOCHROME1":
            return self.invert_values(values, pixel_format)
        return values

    def invert_values(self, values: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
        """Return the negative of the rescaled `values`, in the same range."""
        inverted_values = to_narrowest_dtype(np.float32(self.get_inversion_pivot(pixel_format)) - values)
        return inverted_values.astype(np.uint8) if values.dtype == np.uint8 else inverted_values

    def _is_padding_above_air(self) -> bool:
        padding_value = self.stored_padding_value
        return padding_value is not None and padding_value * self.slope + self.intercept > -1000

    def _rescale_and_replace_padding(self, stored_values: np.ndarray) -> np.ndarray:
        """Set padding to `PADDING_HU`. Only runs from the left and right edges are padding; the rest is tissue."""
        matches = stored_values == self.stored_padding_value
        left_runs = np.logical_and.accumulate(matches, axis=1)
        right_runs = np.logical_and.accumulate(matches[:, ::-1], axis=1)[:, ::-1]
        values = self.rescale_values(stored_values)
        if not (left_runs[0, 0] and right_runs[-1, -1]):
            return values
        return to_narrowest_dtype(np.where(left_runs | right_runs, np.float32(PADDING_HU), values))


def read_modality_transform(
    dataset: Dataset, rescale_macro: Dataset, pixel_format: PixelFormat, modality: str
) -> ModalityTransform:
    """Return the modality transform of one frame of `dataset`.

    `rescale_macro` contains the frame's Rescale Slope and Intercept. It is a functional group item, or `dataset`.
    """
    lut_items = get_sequence_items(dataset, "ModalityLUTSequence")
    intercepts = get_decimal_values(rescale_macro, "RescaleIntercept")
    unit = get_code_string(rescale_macro, "RescaleType").upper()
    # Rescale Type (0028,1054) is optional for HU (PS3.3 C.8.2.1). Some vendors write US (unspecified) for HU.
    is_mislabeled_hu = unit == "US" and intercepts in ((-1024,), (-1000,)) and rescale_macro is dataset
    has_hu_unit = bool(intercepts) and (not unit or unit.startswith(("HU", "HOUN")) or is_mislabeled_hu)
    padding_value = get_unsigned_short(dataset, "PixelPaddingValue", _NO_PADDING_VALUE)
    has_padding = padding_value != _NO_PADDING_VALUE
    return ModalityTransform(
        slope=get_decimal_value(rescale_macro, "RescaleSlope", 1.0) or 1.0,
        intercept=intercepts[0] if intercepts else 0.0,
        is_hounsfield=modality == "CT" and has_hu_unit and pixel_format.photometric.startswith("MONOCHROME"),
        stored_padding_value=_apply_pixel_sign(padding_value, pixel_format) if has_padding else None,
        lut=read_lookup_table(lut_items[0], pixel_format) if lut_items else None,
    )


def read_windows(
    dataset: Dataset, pixel_format: PixelFormat, transform: ModalityTransform, is_inverted: bool
) -> tuple[Window, ...]:
    """Return the windows of the VOI LUT module (PS3.3 C.11.2) in `dataset`, LUTs first.

    If `is_inverted`, they are mirrored to apply to the output of `transform.invert_values`.
    """
    if not pixel_format.photometric.startswith("MONOCHROME"):
        return ()
    windows = []
    for item in get_sequence_items(dataset, "VOILUTSequence"):
        lut = read_lookup_table(item, pixel_format)
        if lut is None:
            continue
        input_range = Window.from_range(lut.first_input_value, lut.first_input_value + len(lut.entries) - 1)
        # Vendors often declare 16 bits per entry for a 12-bit LUT.
        white_value = 2 ** min(lut.bits_per_entry, int(lut.entries.max()).bit_length() or 1) - 1
        name = get_text_value(item, "LUTExplanation") or "File's LUT"
        curve = tuple(np.minimum(lut.entries / white_value, 1))
        windows.append(Window(input_range.width, input_range.level, name, curve))

    is_sigmoid = get_code_string(dataset, "VOILUTFunction") == "SIGMOID"
    names = get_code_string(dataset, "WindowCenterWidthExplanation").split("\\")
    widths = get_decimal_values(dataset, "WindowWidth")
    levels = get_decimal_values(dataset, "WindowCenter")
    for index, (width, level) in enumerate(zip(widths, levels, strict=False)):
        name = names[index].strip() if index < len(names) else ""
        if width > 0 and is_sigmoid:
            windows.append(Window(3 * width, level, name or "File's sigmoid", _SIGMOID_CURVE))
        elif width > 0:
            windows.append(Window(width, level, name or "File's window"))
    if is_inverted:
        return tuple(window.invert_around(transform.get_inversion_pivot(pixel_format)) for window in windows)
    return tuple(windows)


def get_lut_warnings(dataset: Dataset, voi_macro: Dataset, pixel_format: PixelFormat) -> list[str]:
    """Return a message for an unusable Modality LUT in `dataset`, and for an unusable VOI LUT in `voi_macro`."""
    items_by_type = {
        "Modality": get_sequence_items(dataset, "ModalityLUTSequence"),
        "VOI": get_sequence_items(voi_macro, "VOILUTSequence"),
    }
    return [
        f"Its {lut_type} LUT is empty or incomplete, and was ignored."
        for lut_type, items in items_by_type.items()
        if not all(read_lookup_table(item, pixel_format) for item in items)
    ]
