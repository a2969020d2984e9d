from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from ctviewer.imaging.fingerprint import Fingerprint
from ctviewer.imaging.series import DicomMetadata
from ctviewer.readers.identity import SeriesIdentity
from ctviewer.records.opening import create_memory_database
from ctviewer.records.result_cache import ResultCache

MAX_BYTES = 100


def create_identity(index):
    details = DicomMetadata(patient_id=f"P{index}")
    return SeriesIdentity(Fingerprint(details.patient, (index,)), details, "/source", ("/source",), "", (0,))


@given(st.lists(st.integers(1, MAX_BYTES), min_size=1, max_size=12))
def test_result_cache_retains_newest_results_that_fit(sizes):
    with closing(create_memory_database()) as database:
        cache = ResultCache(database, MAX_BYTES)
        for index, size in enumerate(sizes):
            cache.store_result(create_identity(index), str(index), bytes(size))
        expected = [bytes(size) if sum(sizes[index:]) <= MAX_BYTES else None for index, size in enumerate(sizes)]
        assert [cache.get_result(str(index)) for index in range(len(sizes))] == expected


def test_result_cache_eviction_deletes_unreferenced_patient():
    with closing(create_memory_database()) as database:
        cache = ResultCache(database, MAX_BYTES)
        for index in range(2):
            cache.store_result(create_identity(index), str(index), bytes(60))
        assert database.execute("SELECT patient_id FROM series") == [("P1",)]


def test_result_cache_ignores_result_larger_than_capacity():
    with closing(create_memory_database()) as database:
        cache = ResultCache(database, MAX_BYTES)
        cache.store_result(create_identity(0), "small", b"content")
        cache.store_result(create_identity(1), "large", bytes(MAX_BYTES + 1))
        assert (cache.get_result("small"), cache.get_result("large")) == (b"content", None)
