from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from onnx_cache import CachedSession


@pytest.fixture
def session():
    return mock.Mock(**{"run.side_effect": lambda output_names, inputs: [inputs["image"] + 1]})


@pytest.fixture
def run_cached(session, tmp_path):
    def run_session(content=b"graph", weight=0, output_name="logits", shape=(2, 3), dtype="uint8", value=0):
        graph = SimpleNamespace(content=content, weights={"bias": np.array([weight])})
        return CachedSession(session, graph, tmp_path).run([output_name], {"image": np.full(shape, value, dtype)})

    return run_session


def test_cached_session_runs_repeated_call_once(session, run_cached):
    assert np.array_equal(run_cached(), run_cached())
    assert session.run.call_count == 1


@pytest.mark.parametrize(
    "change",
    [
        {"content": b"other"},
        {"weight": 1},
        {"output_name": "cells"},
        {"shape": (3, 2)},
        {"dtype": "int8"},
        {"value": 1},
    ],
)
def test_cached_session_runs_each_distinct_call(session, run_cached, change):
    run_cached()
    run_cached(**change)
    assert session.run.call_count == 2
