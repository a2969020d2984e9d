"""Decoding of Pixel Data (7FE0,0010) to stored values, with one named decoder for each transfer syntax."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame, parse_basic_offsets, parse_fragments
from pydicom.pixels import get_decoder, unpack_bits

from ctviewer.errors import InputError
from ctviewer.readers.dicom.parsing import inflate_dataset
from ctviewer.readers.files import File

NATIVE_SYNTAXES = frozenset(uid.UncompressedTransferSyntaxes)
_LOSSY_JPEG_SYNTAXES = [f"1.2.840.10008.1.2.4.{suffix}" for suffix in (50, 51, 53, 55)]
_LOSSLESS_JPEG_SYNTAXES = [uid.JPEGLossless, uid.JPEGLosslessSV1]
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True, slots=True)
class PixelFormat:
    """The attributes of the Image Pixel module (PS3.3 C.7.6.3), with the transfer syntax."""

    rows: int
    columns: int
    samples_per_pixel: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    is_signed: bool
    is_float: bool
    is_planar: bool
    photometric: str
    transfer_syntax: uid.UID
    is_lossy: bool = False

    @property
    def decodes_to_ybr(self) -> bool:
        """Whether decoded values are YBR. Only lossy JPEG and JPEG 2000's own transforms convert to RGB."""
        return self.photometric.startswith("YBR_FULL") and self.transfer_syntax not in _LOSSY_JPEG_SYNTAXES

    @property
    def frame_bit_count(self) -> int:
        is_subsampled = self.photometric == "YBR_FULL_422" and self.transfer_syntax in NATIVE_SYNTAXES
        return self.rows * self.columns * (2 if is_subsampled else self.samples_per_pixel) * self.bits_allocated

    @property
    def frame_byte_count(self) -> int:
        return (self.frame_bit_count + 7) // 8


def _decode_color(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    """Decode a native or RLE color frame with pydicom, which supports every sample layout."""
    options: dict[str, Any] = {
        "rows": pixel_format.rows,
        "columns": pixel_format.columns,
        "samples_per_pixel": pixel_format.samples_per_pixel,
        "bits_allocated": pixel_format.bits_allocated,
        "bits_stored": pixel_format.bits_stored,
        "pixel_representation": 0,
        "photometric_interpretation": pixel_format.photometric,
        "planar_configuration": int(pixel_format.is_planar),
        "number_of_frames": 1,
        "pixel_keyword": "PixelData",
    }
    if pixel_format.transfer_syntax == uid.RLELossless:
        return get_decoder(uid.RLELossless).as_array(encapsulate([data]), raw=True, **options)[0]
    padded_data = data + bytes(len(data) % 2)
    return get_decoder(uid.ExplicitVRLittleEndian).as_array(padded_data, raw=True, **options)[0]


def _decode_native(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    if pixel_format.samples_per_pixel > 1:
        return _decode_color(data, pixel_format)
    byte_order = ">" if pixel_format.transfer_syntax == uid.ExplicitVRBigEndian else "<"
    type_code = "f" if pixel_format.is_float else "u"
    values = np.frombuffer(data, f"{byte_order}{type_code}{pixel_format.bits_allocated // 8}")
    return values.astype(values.dtype.newbyteorder("="), copy=False).reshape(pixel_format.rows, pixel_format.columns)


def _allocate_frame_buffer(pixel_format: PixelFormat) -> Any:
    """Return an output buffer, so that the codec rejects a stream with a larger image than `pixel_format` declares."""
    return bytearray(pixel_format.frame_byte_count)


def _decode_jpeg(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    # libjpeg fills the remainder of a truncated stream with gray and reports no error.
    if data.rfind(_JPEG_END_OF_IMAGE) < data.rfind(_JPEG_START_OF_SCAN):
        raise InputError("its JPEG data is truncated")
    options: dict[str, Any] = {}
    if pixel_format.samples_per_pixel > 1:
        # libjpeg infers the color space from markers. It cannot convert one in the lossless process, and cannot
        # detect that a stream without markers is RGB.
        color_space = "YCbCr" if b"JFIF" in data[:20] else "RGB"
        if pixel_format.transfer_syntax in _LOSSLESS_JPEG_SYNTAXES or pixel_format.photometric == color_space == "RGB":
            options = {"colorspace": color_space, "outcolorspace": color_space}
    return imagecodecs.jpeg8_decode(data, out=_allocate_frame_buffer(pixel_format), **options)


def _decode_jpeg_ls(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    return imagecodecs.jpegls_decode(data, out=_allocate_frame_buffer(pixel_format))


def _decode_jpeg_2000(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    return imagecodecs.jpeg2k_decode(data, out=_allocate_frame_buffer(pixel_format))


def _decode_rle(data: bytes, pixel_format: PixelFormat) -> np.ndarray:
    if pixel_format.samples_per_pixel > 1:
        return _decode_color(data, pixel_format)
    dtype = f"<u{pixel_format.bits_allocated // 8}"
    native_data = imagecodecs.dicomrle_decode(data, dtype, out=_allocate_frame_buffer(pixel_format))
    return _decode_native(bytes(native_data), pixel_format)


class Decoder(NamedTuple):
    """A frame decoder, with the name that is displayed for it."""

    name: str
    decode: Callable[[bytes, PixelFormat], np.ndarray]


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(NATIVE_SYNTAXES, Decoder("none (uncompressed)", _decode_native)),
    **dict.fromkeys([*_LOSSY_JPEG_SYNTAXES, *_LOSSLESS_JPEG_SYNTAXES], Decoder("libjpeg-turbo", _decode_jpeg)),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, Decoder("CharLS", _decode_jpeg_ls)),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, Decoder("OpenJPEG", _decode_jpeg_2000)),
    uid.RLELossless: Decoder("imagecodecs RLE", _decode_rle),
}


def _limit_to_bits_stored(values: np.ndarray, pixel_format: PixelFormat) -> tuple[np.ndarray, np.ndarray | None]:
    """Apply Pixel Representation, Bits Stored and High Bit to `values`. See `PixelData.read_stored_values`."""
    word_bits = values.itemsize * 8
    is_signed = pixel_format.is_signed
    is_stream_signed = values.dtype.kind == "i"
    values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
    unused_bits = word_bits - pixel_format.bits_stored
    if not unused_bits:
        return values, None

    # Codecs return values aligned to bit 0, regardless of High Bit (0028,0102).
    is_native = pixel_format.transfer_syntax in NATIVE_SYNTAXES
    unused_high_bits = word_bits - 1 - pixel_format.high_bit if is_native else unused_bits
    is_aligned = unused_high_bits == unused_bits
    half_range = 1 << (pixel_format.bits_stored - 1)
    min_value = -half_range if is_signed else 0
    max_value = min_value + 2 * half_range - 1
    if is_aligned and min_value <= values.min() and values.max() <= max_value:
        return values, None  # A range check is several times faster than shifting.

    masked_values = (values << unused_high_bits) >> unused_bits
    signed_values = values.view(f"i{values.itemsize}")
    needs_sign_extension = (
        is_signed and not is_stream_signed and signed_values.min() >= 0 and signed_values.max() < 2 * half_range
    )
    if pixel_format.is_lossy and is_aligned and not needs_sign_extension:
        return signed_values.clip(min_value, max_value).view(values.dtype), masked_values
    return masked_values, None


@dataclass(eq=False)
class PixelData:
    """The location and format of the frames in a DICOM file."""

    file: File
    pixel_format: PixelFormat
    offset: int
    """The byte offset of the value of Pixel Data."""
    frame_count: int
    _cached_content: bytes | None = None

    @contextmanager
    def cache_content(self) -> Iterator[None]:
        """Decompress a zipped or deflated multi-frame file once for the block, since it has no random access."""
        if self.frame_count > 1 and (self.file.is_compressed or self._is_deflated):
            with self._open_stream() as stream:
                self._cached_content = stream.read()
        try:
            yield
        finally:
            self._cached_content = None

    @property
    def _is_deflated(self) -> bool:
        return self.pixel_format.transfer_syntax == uid.DeflatedExplicitVRLittleEndian

    def _open_stream(self) -> IO[bytes]:
        if content := self._cached_content:
            return io.BytesIO(content)
        return io.BytesIO(inflate_dataset(self.file)) if self._is_deflated else self.file.open()

    def read_stored_values(self, frame_index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return frame `frame_index` as (rows, columns) or (rows, columns, samples), limited to Bits Stored.

        Lossy values that overshoot the range are clipped. In that case the second result is the values with their
        unused bits masked instead, from which the slice hash is computed; otherwise it is None.
        """
        pixel_format = self.pixel_format
        if pixel_format.bits_allocated == 1 and pixel_format.transfer_syntax in NATIVE_SYNTAXES:
            return self._read_binary_frame(frame_index), None
        values = DECODERS[pixel_format.transfer_syntax].decode(self._read_encoded_frame(frame_index), pixel_format)
        if values.shape[:2] != (pixel_format.rows, pixel_format.columns):
            raise InputError(
                f"its compressed image has shape {values.shape[:2]}, but its header declares "
                f"{pixel_format.rows} rows and {pixel_format.columns} columns"
            )
        if pixel_format.is_float or pixel_format.bits_allocated == 1 or values.itemsize * 8 < pixel_format.bits_stored:
            return values, None  # An 8-bit stream with a 16-bit header has no unused bits.
        return _limit_to_bits_stored(values, pixel_format)

    def _read_binary_frame(self, frame_index: int) -> np.ndarray:
        """Unpack a 1-bit frame, which may start in the middle of a byte (PS3.5 8.1.1)."""
        pixel_format = self.pixel_format
        byte_offset, bit_offset = divmod(frame_index * pixel_format.frame_bit_count, 8)
        with self._open_stream() as stream:
            stream.seek(self.offset + byte_offset)
            bits = np.asarray(unpack_bits(stream.read(pixel_format.frame_byte_count + 1)))
        frame_bits = bits[bit_offset : bit_offset + pixel_format.frame_bit_count]
        return frame_bits.reshape(pixel_format.rows, pixel_format.columns)

    def _read_encoded_frame(self, frame_index: int) -> bytes:
        with self._open_stream() as stream:
            if self.pixel_format.transfer_syntax in NATIVE_SYNTAXES:
                stream.seek(self.offset + frame_index * self.pixel_format.frame_byte_count)
                return stream.read(self.pixel_format.frame_byte_count)
            if self.frame_count > 1 and len(self._fragment_offsets) == self.frame_count:
                stream.seek(self._fragment_offsets[frame_index] + 4)  # The item length follows the item tag.
                return stream.read(int.from_bytes(stream.read(4), "little"))
            stream.seek(self.offset)
            return get_frame(stream, frame_index, number_of_frames=self.frame_count)

    @cached_property
    def _fragment_offsets(self) -> list[int]:
        """The offset of each fragment. Without caching, reading a file would be quadratic in `frame_count`."""
        with self._open_stream() as stream:
            stream.seek(self.offset)
            parse_basic_offsets(stream)
            return parse_fragments(stream)[1]
