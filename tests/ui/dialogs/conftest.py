import pytest

from ctviewer.imaging.phantom import create_phantom_radiograph

from factories import save_series, write_radiograph
from qt_events import drop_paths, press_keys


@pytest.fixture(scope="session")
def studies_directory(tmp_path_factory, phantom):
    """Two frontal radiographs, a lateral one, a CT and a truncated file. Path order differs from time order."""
    directory = tmp_path_factory.mktemp("studies")
    image = create_phantom_radiograph()

    def create_attributes(study_number, patient_name, study_time):
        return {
            "StudyInstanceUID": f"1.{study_number}",
            "PatientName": patient_name,
            "StudyDate": "20240301",
            "StudyTime": study_time,
        }

    write_radiograph(directory / "a" / "1.dcm", image, **create_attributes(1, "=Late", "1500"))
    write_radiograph(directory / "b" / "1.dcm", image[:, ::-1] // 2, **create_attributes(2, "Early", "0700"))
    write_radiograph(directory / "c" / "1.dcm", image, **create_attributes(3, "Side", "0900"), ViewPosition="LL")
    save_series(directory / "d", phantom, **create_attributes(4, "Scan", "1200"))
    truncated_path = write_radiograph(directory / "e" / "1.dcm", image, **create_attributes(5, "Broken", "0600"))
    truncated_path.write_bytes(truncated_path.read_bytes()[:3000])
    (directory / "readme.txt").write_text("Not an image")
    return directory


@pytest.fixture
def open_worklist(qtbot):
    """Opens the worklist panel of `window`, analyzes the studies at `paths`, and returns the panel."""

    def open_panel(window, *paths):
        press_keys(window, "W")
        panel = window.tool_windows.worklist
        if paths:
            drop_paths(panel, *paths)
            qtbot.waitUntil(lambda: not window.session.worklist.running, timeout=120_000)
        return panel

    return open_panel


@pytest.fixture
def wait_for_status(qtbot):
    """Waits until the background task of `dialog` has ended, and returns its status message."""

    def wait(dialog):
        qtbot.waitUntil(lambda: not dialog.task_runner.running, timeout=60_000)
        return dialog.status_label.text()

    return wait


@pytest.fixture
def write_site_config(user_data_directory):
    def write(text):
        (user_data_directory / "machine").mkdir(exist_ok=True)
        (user_data_directory / "machine" / "settings.toml").write_text(text, "utf-8-sig")

    return write
