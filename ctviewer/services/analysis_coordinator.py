"""The state that the analysis queue's two threads share: which of them runs, and what is done on each series."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ctviewer.errors import CancelledError
from ctviewer.services.study_messages import AnalysisProgress
from ctviewer.services.worker_thread import CancellationToken


@dataclass(frozen=True)
class Subscription:
    """A visible series that receives the progress of the worklist's analysis of it."""

    cache_key: str
    get_visible_index: Callable[[], int]
    on_progress: Callable[[AnalysisProgress], None]
    """It must not block."""


class AnalysisCoordinator:
    """Gives visible series priority over the worklist, and lets only one thread analyze a series. Thread-safe."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._progress: dict[str, AnalysisProgress] = {}
        self._visible_keys: set[str] = set()
        self._study_keys: set[str] = set()
        self._claimed_key: str | None = None
        self._is_preempted = False
        self._subscription: Subscription | None = None

    def get_progress(self, cache_key: str) -> AnalysisProgress:
        """Return a copy of the work that is done on the series with `cache_key`."""
        with self._condition:
            progress = self._progress.get(cache_key, AnalysisProgress())
            return replace(progress, slice_results=dict(progress.slice_results))

    def add_progress(self, cache_key: str, increment: AnalysisProgress) -> None:
        """Record `increment`, which is retained while its series is visible or belongs to the current study."""
        with self._condition:
            self._progress.setdefault(cache_key, AnalysisProgress()).update(increment)

    def _discard_unused_progress(self) -> None:
        for cache_key in self._progress.keys() - self._visible_keys - self._study_keys:
            del self._progress[cache_key]

    def notify_cancellation(self) -> None:
        """Wake the blocked threads, so that they check their tokens."""
        with self._condition:
            self._condition.notify_all()

    def _wait_until(self, predicate: Callable[[], bool], token: CancellationToken) -> None:
        self._condition.wait_for(lambda: token.is_cancelled or predicate())
        token.raise_if_cancelled()

    # Called on the thread for visible series.

    @contextmanager
    def preempt_worklist(self, visible_keys: Collection[str]) -> Iterator[None]:
        """Pause the worklist at its next checkpoint until the block ends."""
        with self._condition:
            self._is_preempted = True
            self._visible_keys = set(visible_keys)
            self._discard_unused_progress()
        try:
            yield
        finally:
            with self._condition:
                self._is_preempted = False
                self._condition.notify_all()

    def follow_worklist(self, subscription: Subscription, token: CancellationToken) -> None:
        """Pass the existing progress to `subscription`, then the worklist's for as long as it analyzes that series."""
        with self._condition:
            subscription.on_progress(self.get_progress(subscription.cache_key))
            self._subscription = subscription
            self._condition.notify_all()
            try:
                self._wait_until(lambda: self._claimed_key != subscription.cache_key, token)
            finally:
                self._subscription = None

    # Called on the worklist's thread.

    def claim_series(self, cache_key: str, token: CancellationToken) -> AnalysisProgress:
        """Block while the worklist is pre-empted, then claim `cache_key` for it and return the existing progress."""
        with self._condition:
            self._release_claim()
            self._wait_until(lambda: not self._is_preempted, token)
            self._claimed_key = cache_key
            self._study_keys.add(cache_key)
            return self.get_progress(cache_key)

    def wait_at_checkpoint(self, token: CancellationToken) -> int | None:
        """Block while another series has priority. Return the visible slice of the claimed series, if it has one."""
        with self._condition:
            self._wait_until(lambda: not self._is_preempted or self._get_subscriber() is not None, token)
            subscription = self._get_subscriber()
            return subscription.get_visible_index() if subscription else None

    def publish_progress(self, increment: AnalysisProgress) -> None:
        """Record `increment` for the claimed series and pass it to the subscriber. A complete result ends the claim."""
        with self._condition:
            assert self._claimed_key is not None
            self.add_progress(self._claimed_key, increment)
            if increment.encoded_result:
                self._release_claim()
            elif subscription := self._get_subscriber():
                with suppress(CancelledError):
                    subscription.on_progress(increment)

    def release_study(self) -> None:
        """End the worklist's claim, and discard the progress of the study's series that are not visible."""
        with self._condition:
            self._release_claim()
            self._study_keys.clear()
            self._discard_unused_progress()

    def _get_subscriber(self) -> Subscription | None:
        if self._subscription and self._subscription.cache_key == self._claimed_key:
            return self._subscription
        return None

    def _release_claim(self) -> None:
        self._claimed_key = None
        self._condition.notify_all()
