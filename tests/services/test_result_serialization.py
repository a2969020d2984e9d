from dataclasses import replace

import msgspec
import numpy as np
import pytest

from ctviewer.imaging.phantom import create_chest_phantom, create_phantom_radiograph
from ctviewer.imaging.series import Series, SeriesHeader
from ctviewer.inference.models.card import SALIENCY_METHODS
from ctviewer.inference.models.repository import get_default_model
from ctviewer.inference.pipeline import Pipeline
from ctviewer.services.result_serialization import decode_result, encode_result


def create_series(image_type):
    if image_type == "ct":
        return create_chest_phantom(12, 128)
    pixels = create_phantom_radiograph()[None]
    return Series(SeriesHeader("radiograph", "DX", pixels.shape, ("radiograph",)), pixels)


def convert_to_builtins(result):
    def convert_numpy_value(value):
        return (value.dtype.str, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value.item()

    return msgspec.to_builtins(replace(result, models=()), enc_hook=convert_numpy_value)


@pytest.mark.parametrize("image_type", ["ct", "xray"])
def test_decode_result_restores_every_value(image_type):
    pipeline = Pipeline.from_model(get_default_model(image_type))
    expected = pipeline.analyze_series(create_series(image_type), list(SALIENCY_METHODS))
    assert expected.is_analyzed
    result = decode_result(encode_result(expected), expected.models)
    assert result.models == expected.models
    assert convert_to_builtins(result) == convert_to_builtins(expected)
