"""The protocol for worker processes, which can be killed or can crash without affecting the parent process.

The worker first sends `_ReadyMessage`. For each `Request` it then sends any number of `_ProgressMessage`s, followed by
one `_Response` or `_ErrorResponse`. The parent replies to each progress message whose value is a `Query`.
"""

import multiprocessing
import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from ctviewer.errors import InputError, format_error_message
from ctviewer.services.error_log import log_unexpected_error

ProgressCallback = Callable[[Any], Any]
"""Passes a picklable value from a running request to the parent. For a `Query`, it returns the parent's reply."""

_POSIX_NICENESS = 10


class Request[Result](ABC):
    """A unit of work for a worker process. The request and its result are pickled."""

    @abstractmethod
    def run(self, report_progress: ProgressCallback, /) -> Result:
        """Execute the request in the worker process."""


class Query:
    """Base class of the progress values for which the worker blocks until the parent has replied."""


class WorkerCrashedError(InputError):
    """The worker process exited before it sent a response."""

    def __init__(self) -> None:
        super().__init__("The worker process stopped unexpectedly, possibly because it ran out of memory.")


@dataclass(frozen=True)
class _ReadyMessage:
    pass


@dataclass(frozen=True)
class _ProgressMessage:
    value: Any


@dataclass(frozen=True)
class _Response:
    value: Any


@dataclass(frozen=True)
class _ErrorResponse:
    error_message: str


class WorkerProcess:
    """A process that starts on the first `call`, and again after a crash. One thread calls; any thread may `stop`."""

    def __init__(self, initializer: Callable[[], object] | None = None) -> None:
        """`initializer` is called in the worker process before its first request."""
        self._initializer = initializer
        self._lock = threading.Lock()
        self._is_stopped = False
        self._is_ready = False
        self._endpoint: tuple[BaseProcess, Connection] | None = None

    def call[Result](self, request: Request[Result], on_progress: ProgressCallback = lambda value: None) -> Result:
        """Run `request` in the worker process and return its result. `on_progress` is called on this thread.

        Raises InputError if the request does, and WorkerCrashedError if the process exits.
        """
        try:
            process, connection = self._wait_until_ready()
            connection.send(request)
            while isinstance(message := _receive_message(process, connection), _ProgressMessage):
                reply = on_progress(message.value)
                if isinstance(message.value, Query):
                    connection.send(reply)
        except BaseException as error:
            self._kill_process()  # Otherwise the next call would read the remaining messages of this one.
            if isinstance(error, EOFError | OSError):
                raise WorkerCrashedError from None
            raise
        if isinstance(message, _ErrorResponse):
            raise InputError(message.error_message)
        return message.value

    def start(self) -> None:
        """Start the process unless it is running, without blocking. After a failure, the next `call` retries."""
        with self._lock, suppress(OSError):
            if self._is_stopped or (self._endpoint and self._endpoint[0].is_alive()):
                return
            context = multiprocessing.get_context("spawn")
            parent_connection, child_connection = context.Pipe()
            process = context.Process(target=_serve_requests, args=(child_connection, self._initializer), daemon=True)
            process.start()
            child_connection.close()
            self._endpoint = (process, parent_connection)
            self._is_ready = False

    def _wait_until_ready(self) -> tuple[BaseProcess, Connection]:
        self.start()
        endpoint = self._endpoint
        if self._is_stopped or endpoint is None:
            raise EOFError
        # On Windows the parent holds a duplicate of the child's pipe handle until the child has taken it. If the child
        # dies before that, the pipe does not break and a large `send` blocks forever, so wait for `_ReadyMessage`.
        if not self._is_ready:
            _receive_message(*endpoint)
            self._is_ready = True
        return endpoint

    def _kill_process(self) -> None:
        with self._lock:
            if self._endpoint:
                process, _ = self._endpoint
                process.kill()
                process.join()
                self._endpoint = None

    def stop(self) -> None:
        """Kill the process. The running `call`, and every later one, raises WorkerCrashedError."""
        self._is_stopped = True
        self._kill_process()


def _receive_message(process: BaseProcess, connection: Connection) -> Any:
    """Return the next message on `connection`. Raises EOFError if `process` exits first."""
    if connection not in wait([connection, process.sentinel]):
        raise EOFError
    return connection.recv()


def _lower_process_priority() -> None:
    import psutil

    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(process.nice(), _POSIX_NICENESS)))


def _serve_requests(connection: Connection, initializer: Callable[[], object] | None) -> None:
    """The worker's main loop. It ends when `connection` closes, which includes the death of the parent."""
    _lower_process_priority()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        connection.send(_ReadyMessage())
        if initializer:
            with suppress(Exception):  # The first request raises the same error, and reports it.
                initializer()
        while True:
            connection.send(_run_request(connection.recv(), connection))
    except EOFError, ConnectionError:
        pass
    except Exception as error:
        log_unexpected_error(error)


def _run_request(request: Request, connection: Connection) -> _Response | _ErrorResponse:
    def report_progress(value: Any) -> Any:
        connection.send(_ProgressMessage(value))
        return connection.recv() if isinstance(value, Query) else None

    try:
        return _Response(request.run(report_progress))
    except (InputError, OSError, MemoryError) as error:
        return _ErrorResponse(format_error_message(error))
