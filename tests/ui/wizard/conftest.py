import pytest

from ctviewer.services import worker_process

from worker_requests import serve_at_normal_priority

TIMEOUT_MS = 600_000


@pytest.fixture(autouse=True)
def normal_worker_priority(monkeypatch):
    monkeypatch.setattr(worker_process, "_serve_requests", serve_at_normal_priority)


@pytest.fixture
def wait_until(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)
