import io
from dataclasses import dataclass

import msgspec
import numpy as np
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies

from ctviewer.records.message_pack import decode_message_pack, encode_message_pack


@dataclass
class Sample:
    values: np.ndarray
    score: float


@given(numpy_strategies.arrays(numpy_strategies.scalar_dtypes(), numpy_strategies.array_shapes(min_side=0)))
def test_message_pack_round_trips_array(values):
    decoded = decode_message_pack(encode_message_pack(Sample(values, np.float32(0.5))), Sample)
    assert (decoded.values.dtype, decoded.values.shape) == (values.dtype, values.shape)
    assert decoded.values.tobytes() == values.tobytes()
    assert decoded.score == 0.5


def test_message_pack_compresses_large_array():
    values = np.tile(np.arange(256, dtype=np.uint8), (8, 512, 2))
    content = encode_message_pack(values)
    assert len(content) < values.nbytes / 100
    assert np.array_equal(decode_message_pack(content, np.ndarray), values)


def test_message_pack_stores_array_in_npy_format():
    content = msgspec.msgpack.decode(encode_message_pack(np.arange(3)))
    assert np.load(io.BytesIO(content)).tolist() == [0, 1, 2]
