import os
import subprocess
import sys
import threading
import time
from multiprocessing import connection

import pytest

from ctviewer import InputError
from ctviewer.services.worker_process import WorkerCrashedError, WorkerProcess

from worker_requests import EchoRequest, ExitRequest, FailingRequest, QueryRequest


@pytest.fixture
def process():
    worker_process = WorkerProcess()
    yield worker_process
    worker_process.stop()


def test_call_returns_result_after_progress_values(process):
    progress_values = []
    assert process.call(EchoRequest("a"), progress_values.append) == "a"
    assert progress_values == ["working"]


def test_call_replies_to_query(process):
    assert process.call(QueryRequest(), lambda query: 42) == 42


def test_call_raises_input_error_of_request(process):
    with pytest.raises(InputError, match="Invalid input"):
        process.call(FailingRequest())
    assert process.call(EchoRequest("again")) == "again"


def test_call_restarts_process_after_crash(process):
    with pytest.raises(WorkerCrashedError):
        process.call(ExitRequest())
    assert process.call(EchoRequest("again")) == "again"


def test_call_fails_after_stop(process):
    process.call(EchoRequest("a"))
    process.stop()
    with pytest.raises(WorkerCrashedError):
        process.call(EchoRequest("late"))


@pytest.mark.skipif(os.name == "nt", reason="Windows duplicates the pipe handle without the simulation")
def test_stop_during_startup_ends_call_while_child_connection_is_open(process, monkeypatch):
    create_pipe = connection.Pipe
    duplicate_descriptors = []
    errors = []

    def create_pipe_as_on_windows(duplex=True):
        parent_connection, child_connection = create_pipe(duplex)
        duplicate_descriptors.append(os.dup(child_connection.fileno()))
        return parent_connection, child_connection

    def send_large_request():
        with pytest.raises(WorkerCrashedError) as exception_info:
            process.call(EchoRequest("x" * 2**23))
        errors.append(exception_info.value)

    monkeypatch.setattr(connection, "Pipe", create_pipe_as_on_windows)
    calling_thread = threading.Thread(target=send_large_request, daemon=True)
    calling_thread.start()
    while not duplicate_descriptors:
        time.sleep(0.001)
    process.stop()
    calling_thread.join(20)
    os.close(*duplicate_descriptors)
    assert errors


def test_get_predictors_does_not_import_backend():
    script = (
        "import sys; from ctviewer.services.inference_process import get_predictors; get_predictors(); "
        "print('onnxruntime' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
