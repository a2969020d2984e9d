"""Parsing of a DICOM file up to its pixel data, in bounded time and memory."""

import io
import zlib
from contextlib import suppress
from dataclasses import dataclass

from pydicom import config, uid
from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.filereader import data_element_generator, read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag

from ctviewer.errors import InputError
from ctviewer.readers import limits
from ctviewer.readers.dicom.attributes import get_code_string
from ctviewer.readers.files import PREFIX_BYTE_COUNT, File

# Scanners often write non-conformant text values, and pydicom's validation warnings would quote patient data.
config.settings.reading_validation_mode = config.IGNORE

UNDEFINED_LENGTH = 0xFFFFFFFF
_TRANSFER_SYNTAX_TAG = 0x00020010
_FAST_PATH_SYNTAXES = {
    syntax.encode(): syntax for syntax in uid.AllTransferSyntaxes if syntax.is_little_endian and not syntax.is_deflated
}
_PIXEL_DATA_TAGS = frozenset(
    keyword_dict[keyword] for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
)


@dataclass(frozen=True)
class ParsedHeader:
    """The attributes of a DICOM file that precede its pixel data, and the location of that data."""

    dataset: Dataset
    transfer_syntax: uid.UID
    pixel_data_offset: int | None = None
    """The offset of the value of Pixel Data; for a deflated file, within the result of `inflate_dataset`."""
    pixel_data_length: int = 0
    is_float: bool = False


def is_dicom(prefix: bytes) -> bool:
    """Return whether `prefix` has the DICM marker (PS3.10 7.1), or starts with an element of group 0002 or 0008."""
    if prefix[128:132] == b"DICM":
        return True
    return len(prefix) > 16 and prefix[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and 0 in prefix[2:4]


def parse_header(file: File, prefix: bytes | None = None) -> ParsedHeader:
    """Parse `file` up to its pixel data. `prefix` is the start of the file, if the caller has already read it."""
    prefix = prefix or file.read(PREFIX_BYTE_COUNT)
    if uid.DeflatedExplicitVRLittleEndian.encode() in prefix[:512]:
        return _parse_bytes(inflate_dataset(file)[: limits.MAX_HEADER_BYTES], is_inflated=True)
    # Most headers fit in the prefix. Reaching Pixel Data proves that the header is complete.
    while len(prefix) < file.size:
        with suppress(Exception):  # A header that is truncated within an element raises many exception types.
            parsed_header = _parse_bytes(prefix)
            if parsed_header.pixel_data_offset is not None:
                return parsed_header
        if len(prefix) >= limits.MAX_HEADER_BYTES:
            raise InputError(f"it has no pixel data in its first {limits.MAX_HEADER_BYTES >> 20} MiB")
        longer_prefix = file.read(min(len(prefix) * 16, limits.MAX_HEADER_BYTES))
        if len(longer_prefix) == len(prefix):
            break
        prefix = longer_prefix
    return _parse_bytes(prefix)


def _is_after_file_meta(tag: int, _vr: str | None, _length: int) -> bool:
    return tag >> 16 != 2


def inflate_dataset(file: File) -> bytes:
    """Return the encoded data set of the deflated `file` (PS3.5 A.5). pydicom would inflate it with no size limit."""
    with file.open() as stream:
        read_preamble(stream, force=True)  # type: ignore[arg-type]
        read_dataset(stream, False, True, stop_when=_is_after_file_meta)  # type: ignore[arg-type]
        decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        content = decompressor.decompress(stream.read(), limits.MAX_DEFLATED_BYTES)
    if decompressor.unconsumed_tail:
        raise InputError(f"it decompresses to more than {limits.MAX_DEFLATED_BYTES >> 20} MiB")
    return content


@dataclass(frozen=True, slots=True)
class EncodedHeader:
    """The unparsed bytes of a DICOM file up to its pixel data."""

    content: bytes
    is_inflated: bool

    @classmethod
    def from_file(cls, file: File, transfer_syntax: uid.UID, pixel_data_offset: int) -> EncodedHeader:
        """Read `file` up to `pixel_data_offset`, as reported by `parse_header`."""
        if transfer_syntax == uid.DeflatedExplicitVRLittleEndian:
            return cls(inflate_dataset(file)[:pixel_data_offset], is_inflated=True)
        return cls(file.read(pixel_data_offset), is_inflated=False)

    def parse_dataset(self) -> Dataset:
        """Return a newly parsed data set."""
        return _parse_bytes(self.content, self.is_inflated).dataset


def _read_fast_path_syntax(stream: io.BytesIO) -> uid.UID | None:
    """Return the transfer syntax of a conformant little-endian file, with `stream` positioned at its data set.

    Returns None for any other file. `read_partial` supports those, but takes twice as long on conformant ones.
    """
    if stream.read(132)[128:] != b"DICM":
        return None
    elements = data_element_generator(stream, False, True, _is_after_file_meta)
    file_meta = {int(element.tag): element.value for element in elements}
    # Some files repeat the UID as a second value.
    syntax_bytes = (file_meta.get(_TRANSFER_SYNTAX_TAG) or b"").partition(b"\\")[0].rstrip(b"\0 ")
    return _FAST_PATH_SYNTAXES.get(syntax_bytes) if stream.getvalue().startswith(b"\x08\0", stream.tell()) else None


def _parse_bytes(content: bytes, is_inflated: bool = False) -> ParsedHeader:
    stream = io.BytesIO(content)
    pixel_data_location: tuple[int, int, bool] | None = None

    def should_stop(tag: BaseTag, _vr: str | None, length: int) -> bool:
        nonlocal pixel_data_location
        tag_number = int(tag)
        if tag_number in _PIXEL_DATA_TAGS and pixel_data_location is None:
            pixel_data_location = (stream.tell(), length, tag.element != 0x10)
        # An interrupted copy leaves zero bytes, which would be parsed as millions of empty elements.
        return pixel_data_location is not None or tag_number == 0

    if is_inflated:
        syntax = uid.DeflatedExplicitVRLittleEndian
        dataset = read_dataset(stream, False, True, stop_when=should_stop)
    elif fast_path_syntax := _read_fast_path_syntax(stream):
        syntax = fast_path_syntax
        dataset = read_dataset(stream, syntax == uid.ImplicitVRLittleEndian, True, stop_when=should_stop)
    else:
        stream.seek(0)
        dataset = read_partial(stream, stop_when=should_stop, force=True)
        default_syntax = uid.ImplicitVRLittleEndian if dataset.original_encoding[1] else uid.ExplicitVRBigEndian
        declared_syntax = get_code_string(dataset.file_meta, "TransferSyntaxUID").partition("\\")[0].strip("\0 ")
        syntax = uid.UID(declared_syntax or default_syntax)
    if pixel_data_location is None:
        return ParsedHeader(dataset, syntax)
    return ParsedHeader(dataset, syntax, *pixel_data_location)
