"""The order in which the slices of a series are analyzed."""

import heapq

_VISIBLE_BATCH_SIZE = 8
_BACKGROUND_BATCH_SIZE = 32
"""A worklist analysis can be pre-empted only between batches."""


def select_batch(pending_indices: list[int], visible_index: int | None) -> list[int]:
    """Return the next slices: `visible_index` alone if it is pending, otherwise the pending slices nearest to it.

    `visible_index` is None for a series that is not on screen.
    """
    if visible_index is None:
        return pending_indices[:_BACKGROUND_BATCH_SIZE]
    if visible_index in pending_indices:
        return [visible_index]
    return heapq.nsmallest(_VISIBLE_BATCH_SIZE, pending_indices, key=lambda index: abs(index - visible_index))
