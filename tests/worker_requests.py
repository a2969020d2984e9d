"""Requests and entry points for worker processes, in a module that those processes can import."""

import os
import threading
from dataclasses import dataclass
from unittest import mock

from ctviewer import InputError
from ctviewer.services import worker_process
from ctviewer.services.worker_process import Query, Request


@dataclass
class EchoRequest(Request):
    text: str

    def run(self, report_progress):
        report_progress("working")
        return self.text


class QueryRequest(Request):
    def run(self, report_progress):
        return report_progress(Query())


class FailingRequest(Request):
    def run(self, report_progress):
        raise InputError("Invalid input.")


class ExitRequest(Request):
    def run(self, report_progress):
        os._exit(1)


def serve_at_normal_priority(connection, initializer):
    """Replaces `_serve_requests`. At its usual low priority, a worker gets almost no CPU time on a busy machine."""
    with mock.patch.object(worker_process, "_lower_process_priority"):
        worker_process._serve_requests(connection, initializer)


def serve_until_first_epoch(connection, initializer):
    """Replaces `_serve_requests`. It blocks after reporting an epoch, so training cannot end before it is canceled."""
    send_message = connection.send

    def send_and_block(message):
        send_message(message)
        if getattr(getattr(message, "value", None), "history", None):
            threading.Event().wait()

    connection.send = send_and_block
    serve_at_normal_priority(connection, initializer)
