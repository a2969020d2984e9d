from hypothesis import given
from hypothesis import strategies as st

from ctviewer.services.batch_selection import select_batch


@given(st.integers(1, 100), st.none() | st.integers(0, 99))
def test_select_batch_yields_each_slice_once_with_visible_slice_first(slice_count, visible_index):
    pending_indices = list(range(slice_count))
    batches = []
    while pending_indices:
        batches.append(select_batch(pending_indices, visible_index))
        pending_indices = [index for index in pending_indices if index not in batches[-1]]
    assert sorted(index for batch in batches for index in batch) == list(range(slice_count))
    if visible_index is not None and visible_index < slice_count:
        assert batches[0] == [visible_index]
