"""Worker threads. A job changes application state only through a `Dispatcher`, on the main thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ctviewer.errors import CancelledError

Dispatcher = Callable[[Callable[[], object]], None]
"""Schedules a callback on the main thread. It may be called from any thread."""


class CancellationToken:
    """The cancellation state of one job, and its only channel to the main thread."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.is_cancelled = False

    def raise_if_cancelled(self) -> None:
        """Raise Cancelled if the job has been cancelled."""
        if self.is_cancelled:
            raise CancelledError

    def dispatch(self, callback: Callable[[], object]) -> None:
        """Schedule `callback` on the main thread. It is skipped if the job is cancelled before it runs."""

        def call_unless_cancelled() -> None:
            if not self.is_cancelled:
                callback()

        self.raise_if_cancelled()
        self._dispatcher(call_unless_cancelled)


class WorkerThread:
    """One thread that runs jobs in order. Its methods are called on the main thread."""

    def __init__(self, name: str, dispatcher: Dispatcher) -> None:
        self._executor = ThreadPoolExecutor(1, name)
        self._dispatcher = dispatcher
        self._tokens: list[CancellationToken] = []

    @property
    def busy(self) -> bool:
        """True until every job that is not cancelled has ended and its callbacks have run."""
        return any(not token.is_cancelled for token in self._tokens)

    def submit(self, job: Callable[[CancellationToken], None], queue: bool = False) -> None:
        """Run `job` after the earlier jobs, which are cancelled unless `queue` is True.

        An exception in `job` is raised again on the main thread.
        """
        if not queue:
            self.cancel()
        token = CancellationToken(self._dispatcher)
        self._tokens.append(token)
        self._executor.submit(self._run_job, job, token)

    def _run_job(self, job: Callable[[CancellationToken], None], token: CancellationToken) -> None:
        job_error = None
        try:
            token.raise_if_cancelled()
            job(token)
        except CancelledError:
            pass
        except Exception as error:
            job_error = error

        def finish_job() -> None:
            self._tokens.remove(token)
            if job_error:
                raise job_error

        self._dispatcher(finish_job)

    def cancel(self) -> None:
        """Cancel every submitted job."""
        for token in self._tokens:
            token.is_cancelled = True

    def wait(self) -> None:
        """Block until every submitted job has ended."""
        self._executor.submit(lambda: None).result()

    def close(self, wait: bool = True) -> None:
        """Cancel every job and shut down the thread. With `wait`, block until the running job has ended."""
        self.cancel()
        self._executor.shutdown(wait, cancel_futures=True)
