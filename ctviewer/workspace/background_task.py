"""One slow operation at a time, such as an export or a PACS query, with its progress and status message."""

from collections.abc import Callable
from functools import partial

from psygnal import Signal

from ctviewer.errors import InputError, format_error_message
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.services.worker_thread import CancellationToken, Dispatcher, WorkerThread


class BackgroundTaskRunner:
    """Runs a dialog's operations on a worker thread."""

    changed = Signal()

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._worker = WorkerThread("task", dispatcher)
        self._interrupt: Callable[[], object] | None = None
        self.running = False
        self.failed = False
        self.message = ""
        self.progress_fraction = 0.0

    def start[Result](
        self,
        description: str,
        operation: Callable[[ProgressCallback], Result],
        on_success: Callable[[Result], str],
        interrupt: Callable[[], object] | None = None,
    ) -> None:
        """Run `operation`, then call `on_success` on the main thread for the status message.

        `interrupt` is called on cancellation, to unblock `operation`.
        """

        def handle_result(result: Result) -> None:
            try:
                self.set_status(on_success(result))
            except (InputError, OSError) as error:
                self.set_status(format_error_message(error), failed=True)

        def run_operation(token: CancellationToken) -> None:
            def report_progress(completed_count: int, total_count: int) -> None:
                token.dispatch(partial(self._set_progress, completed_count / max(total_count, 1)))

            try:
                result = operation(report_progress)
            except (InputError, OSError, MemoryError) as error:
                token.dispatch(partial(self.set_status, format_error_message(error), failed=True))
            except Exception:
                token.dispatch(partial(self.set_status, "The operation failed unexpectedly.", failed=True))
                raise
            else:
                token.dispatch(partial(handle_result, result))

        self.message = description
        self.progress_fraction = 0
        self.running = True
        self.failed = False
        self._interrupt = interrupt
        self._worker.submit(run_operation)
        self.changed.emit()

    def _set_progress(self, fraction: float) -> None:
        self.progress_fraction = fraction
        self.changed.emit()

    def set_status(self, message: str, failed: bool = False) -> None:
        """Mark the operation as ended, with the status `message`."""
        self.message = message
        self.running = False
        self.failed = failed
        self.changed.emit()

    def cancel(self) -> None:
        """Cancel the running operation, if any."""
        if self.running:
            # A call to an unresponsive server cannot be interrupted, so its thread is abandoned and not joined.
            self._worker.close(wait=False)
            self._worker = WorkerThread("task", self._dispatcher)
            if self._interrupt:
                self._interrupt()
            self.set_status("Stopped.")

    def close(self) -> None:
        """Cancel the running operation and shut down the worker thread."""
        self.cancel()
        self._worker.close()
