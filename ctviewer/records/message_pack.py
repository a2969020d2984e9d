"""MessagePack for values that contain NumPy arrays.

An array is a binary field in NumPy's .npy format, which is Zstandard-compressed if the array is large. Stored runs use
this encoding, so a change to it needs a migration.
"""

import io
from compression import zstd

import msgspec
import numpy as np
from numpy.lib import format as npy_format

_MIN_COMPRESSED_BYTES = 2**20
"""A larger array is streamed through the compressor, which releases the GIL and needs no full copy of it."""


def _encode_numpy_value(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"Cannot encode a value of type {type(value).__name__} as MessagePack.")
    buffer = io.BytesIO()
    if value.nbytes < _MIN_COMPRESSED_BYTES:
        npy_format.write_array(buffer, value, allow_pickle=False)
    else:
        with zstd.ZstdFile(buffer, "wb") as stream:
            npy_format.write_array(stream, value, allow_pickle=False)
    return buffer.getvalue()


def _decode_array(_array_type: type, content: bytes) -> np.ndarray:
    buffer = io.BytesIO(content)
    with buffer if content.startswith(npy_format.MAGIC_PREFIX) else zstd.ZstdFile(buffer) as stream:
        return npy_format.read_array(stream, allow_pickle=False)


def encode_message_pack(value: object) -> bytes:
    """Return `value`, which may contain dataclasses, Structs and arrays, as MessagePack."""
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy_value)


def decode_message_pack[Value](content: bytes, value_type: type[Value]) -> Value:
    """Decode `content` as `value_type`. Raises msgspec.DecodeError if it is invalid."""
    return msgspec.msgpack.decode(content, type=value_type, dec_hook=_decode_array)
