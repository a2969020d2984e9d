import os
import shutil
import threading
from copy import replace
from pathlib import Path

import pytest
from hypothesis import settings

from ctviewer import storage
from ctviewer.imaging.phantom import create_chest_phantom
from ctviewer.workspace.settings.site import read_site_config

from headless import HeadlessSession
from onnx_cache import install_output_cache

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
if os.name == "nt":  # Qt's offscreen platform does not search the Windows font directory.
    os.environ.setdefault("QT_QPA_FONTDIR", os.path.join(os.environ["WINDIR"], "Fonts"))
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

APP_THREAD_PREFIXES = (
    "scan",
    "read",
    "analyze",
    "lungs",
    "thumbnails",
    "decode",
    "check",
    "run",
    "worklist",
    "task",
    "save",
    "confirm",
    "align",
)


def pytest_xdist_setupnodes():
    """Give each worker one compute thread. OpenBLAS reads its limit on import, so it is set before they start."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


@pytest.fixture(scope="session", autouse=True)
def onnx_output_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onnx-outputs")
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_output_cache(monkeypatch.setattr, directory)
        yield
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def user_data_directory(tmp_path_factory, monkeypatch):
    """An isolated user data directory. The test fails if it leaves one of the app's threads running."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CTVIEWER_HOME", str(directory))
    monkeypatch.setattr(storage, "get_site_config_directory", lambda: directory / "machine")
    initial_threads = set(threading.enumerate())
    yield directory
    new_threads = set(threading.enumerate()) - initial_threads
    assert not [thread.name for thread in new_threads if thread.name.startswith(APP_THREAD_PREFIXES)]


@pytest.fixture(autouse=True)
def site_model_names(monkeypatch):
    """Defaults for the `models` table of the site's settings. Detection takes seconds a scan, so it is turned off."""
    model_names = {"nodules": "none"}

    def read_config_with_defaults():
        config, error_message = read_site_config()
        return replace(config, models=model_names | config.models), error_message

    monkeypatch.setattr("ctviewer.workspace.settings.user.read_site_config", read_config_with_defaults)
    return model_names


@pytest.fixture
def default_detector(site_model_names):
    """Restores the product's default, in which the bundled nodule detector runs."""
    site_model_names.clear()


@pytest.fixture
def create_session(user_data_directory):
    """A factory of headless sessions, which are closed at teardown."""
    drivers = []

    def create_driver(**options):
        drivers.append(HeadlessSession(**options))
        return drivers[-1]

    yield create_driver
    for driver in drivers:
        driver.session.close()


@pytest.fixture(scope="session")
def real_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs ../shared/data")
    return directory


@pytest.fixture(scope="session")
def phantom():
    return create_chest_phantom(40, 192)


@pytest.fixture(autouse=True)
def disable_tracing(request, monkeypatch):
    """Tracing a new model takes several seconds, so it is enabled only for tests marked `traced`."""
    if "training" in request.path.parts and not request.node.get_closest_marker("traced"):
        monkeypatch.setattr("ctviewer.training.run.trace_model", lambda model: False)
