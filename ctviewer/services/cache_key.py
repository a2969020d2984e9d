"""The key under which the analysis result of a series is cached."""

from dataclasses import replace

import msgspec
import numpy as np

from ctviewer import __version__
from ctviewer.imaging.fingerprint import compute_digest, compute_slice_hash
from ctviewer.imaging.series import Series
from ctviewer.inference.pipeline import Pipeline

_PIPELINE_REVISION = 4
"""Increment this when preprocessing, a task or the encoding of results changes within a version."""


def _convert_numpy_value(value: np.ndarray | np.generic) -> object:
    return value.tolist()


def compute_cache_key(pipeline: Pipeline, series: Series) -> str:
    """Return a digest of every input of `pipeline.analyze_series(series)`. It does not change when the files move."""
    header = replace(series.header, source="", files=())
    # A shutter or an inversion changes a slice's values but not its fingerprint, so those slices are hashed here.
    value_hashes = [
        compute_slice_hash(series.get_slice(index)) if index in series.overlays else fingerprint_hash
        for index, fingerprint_hash in enumerate(series.fingerprint.slices)
    ]
    inputs = (
        __version__,
        _PIPELINE_REVISION,
        pipeline.get_image_type(series.header),
        [(model.name, model.digest) for model in pipeline.get_models(series.header)],
        header,
        series.window,
        value_hashes,
    )
    return compute_digest(msgspec.to_builtins(inputs, enc_hook=_convert_numpy_value))
