"""Parallel processing of slices. OpenCV and NumPy release the GIL, so threads are sufficient."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

WORKER_COUNT = min(os.cpu_count() or 1, 8)
"""The thread pool size. More than 8 threads only contend for the GIL."""


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed in a thread pool."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        return list(pool.map(function, items))
