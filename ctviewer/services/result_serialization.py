"""The encoding in which the cache stores a whole `SeriesResult`, including its heatmaps and segmentations."""

from compression import zstd
from dataclasses import replace

import msgspec

from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.records.message_pack import decode_message_pack, encode_message_pack


def encode_result(result: SeriesResult) -> bytes:
    """Return `result` without its `models` as compressed MessagePack, with a checksum."""
    content = encode_message_pack(replace(result, models=()))
    return zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})


def decode_result(content: bytes | None, models: tuple[ModelBundle, ...]) -> SeriesResult | None:
    """Return the result in `content` with `models` attached, or None if `content` is None or corrupt."""
    if content is None:
        return None
    try:
        return replace(decode_message_pack(zstd.decompress(content), SeriesResult), models=models)
    except msgspec.DecodeError, zstd.ZstdError:
        return None
