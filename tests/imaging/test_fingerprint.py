import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer.imaging.fingerprint import Fingerprint, compute_slice_hash

PIXELS = np.arange(24).reshape(4, 6)
PATIENT_KEY = ("1", "a", "")
HASH_SETS = st.sets(st.integers(0, 20), min_size=1)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "f4"])
def test_slice_hash_equals_stored_value_for_every_dtype(dtype):
    assert compute_slice_hash(PIXELS.astype(dtype)) == 1764121044542581921


def test_slice_hash_depends_on_shape_and_values():
    variants = (PIXELS, PIXELS.reshape(6, 4), PIXELS + 0.5, PIXELS + 65536, PIXELS[::-1])
    assert len(set(map(compute_slice_hash, variants))) == 5


@given(HASH_SETS, HASH_SETS)
def test_fingerprints_match_if_majority_of_slices_is_common(first_hashes, second_hashes):
    first = Fingerprint(PATIENT_KEY, tuple(first_hashes))
    second = Fingerprint(PATIENT_KEY, tuple(second_hashes))
    common_count = len(first_hashes & second_hashes)
    expected = common_count > len(first_hashes) / 2 and common_count > len(second_hashes) / 2
    assert first.is_same_series(second) == second.is_same_series(first) == expected


@given(HASH_SETS)
def test_fingerprints_of_different_patients_do_not_match(hashes):
    assert not Fingerprint(PATIENT_KEY, tuple(hashes)).is_same_series(
        Fingerprint(("1", "a", "19600101"), tuple(hashes))
    )
