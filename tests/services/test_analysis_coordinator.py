from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from ctviewer.errors import CancelledError
from ctviewer.services.analysis_coordinator import AnalysisCoordinator
from ctviewer.services.study_messages import AnalysisProgress
from ctviewer.services.worker_thread import CancellationToken

TIMEOUT_S = 60


@pytest.fixture
def coordinator():
    return AnalysisCoordinator()


@pytest.fixture
def token():
    return CancellationToken(lambda callback: callback())


@pytest.fixture
def submit_blocked(coordinator, token):
    """Calls a function on another thread, asserts that it blocks, and returns its future."""

    def submit(function, *arguments):
        future = executor.submit(function, *arguments)
        assert not wait([future], timeout=0.1).done
        return future

    with ThreadPoolExecutor(1) as executor:
        yield submit
        token.is_cancelled = True
        coordinator.notify_cancellation()


def test_checkpoint_blocks_while_another_series_is_visible(coordinator, token, submit_blocked):
    coordinator.claim_series("study", token)
    with coordinator.preempt_worklist(["visible"]):
        future = submit_blocked(coordinator.wait_at_checkpoint, token)
    assert future.result(TIMEOUT_S) is None


def test_claim_receives_result_of_visible_series(coordinator, token, submit_blocked):
    with coordinator.preempt_worklist(["key"]):
        future = submit_blocked(coordinator.claim_series, "key", token)
        coordinator.add_progress("key", AnalysisProgress(encoded_result=b"result"))
    assert future.result(TIMEOUT_S).encoded_result == b"result"


def test_cancellation_unblocks_claim(coordinator, token, submit_blocked):
    with coordinator.preempt_worklist(["visible"]):
        future = submit_blocked(coordinator.claim_series, "study", token)
        token.is_cancelled = True
        coordinator.notify_cancellation()
        assert isinstance(future.exception(TIMEOUT_S), CancelledError)


def test_progress_is_discarded_when_series_is_no_longer_visible(coordinator):
    with coordinator.preempt_worklist(["first", "second"]):
        coordinator.add_progress("first", AnalysisProgress({0: "a"}))
        coordinator.add_progress("second", AnalysisProgress({0: "b"}))
    with coordinator.preempt_worklist(["second"]):
        assert coordinator.get_progress("first").slice_results == {}
        assert coordinator.get_progress("second").slice_results == {0: "b"}
