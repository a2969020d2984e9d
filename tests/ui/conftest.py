import pytest
from PySide6.QtCore import QEvent

from ctviewer.ui.app import get_application
from ctviewer.ui.shell.main_window import MainWindow

from factories import save_series
from qt_events import drop_paths


@pytest.fixture(scope="session")
def themed_application(qapp):
    return get_application()


@pytest.fixture
def create_window(themed_application, qtbot):
    windows = []

    def show_window(**preferences):
        window = MainWindow()
        windows.append(window)
        window.resize(1366, 740)
        if preferences:
            window.session.settings.change(**preferences)
        window.show()
        qtbot.waitExposed(window)
        return window

    yield show_window
    for window in windows:
        window.close()
        window.deleteLater()
    # Without a running event loop, the windows of all tests would accumulate.
    themed_application.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def window(create_window):
    return create_window()


@pytest.fixture
def open_paths(qtbot):
    def drop_and_wait(window, *paths, wait_for_analysis=False, **drop_options):
        drop_paths(window, *paths, **drop_options)
        component = window.session if wait_for_analysis else window.session.series_opener.loader
        qtbot.waitUntil(lambda: not component.busy, timeout=120_000)
        qtbot.wait(30)
        return window.session.viewports.active_view_model

    return drop_and_wait


@pytest.fixture(scope="session")
def ct_series_directory(tmp_path_factory, phantom):
    directory = tmp_path_factory.mktemp("scan")
    return save_series(
        directory,
        phantom,
        StudyDate="20240301",
        AccessionNumber="A77",
        PatientBirthDate="19600102",
        FrameOfReferenceUID="1.2.9",
        WindowCenter=30,
        WindowWidth=350,
    )
