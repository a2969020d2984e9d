import pytest
from PySide6.QtWidgets import QApplication

from ctviewer.ui.actions import exports

from factories import create_constant_image, write_radiograph
from qt_events import press_keys


@pytest.fixture
def copy_screenshot(window, open_paths, tmp_path):
    """Opens a radiograph of the patient `patient_name`, copies it, and returns the clipboard's image."""

    def copy(patient_name):
        path = write_radiograph(
            tmp_path / f"{patient_name}.dcm",
            create_constant_image(5, (64, 64)),
            PatientName=patient_name,
            ViewPosition="LL",
        )
        open_paths(window, path)
        press_keys(window, "Ctrl+C")
        return QApplication.clipboard().image()

    window.session.settings.change(layout="reading")
    return copy


def test_screenshot_warns_of_burned_in_text(window, copy_screenshot):
    copy_screenshot("First")
    assert "burned" in window.notification_label.text()
    assert window.notification_label.isVisible()


def test_screenshot_omits_patient_details_by_default(window, copy_screenshot):
    copy_screenshot("First")  # The first notice changes the size of the viewport.
    assert copy_screenshot("Anna") == copy_screenshot("Bert")
    assert not window.session.settings.preferences.hide_patient


def test_screenshot_includes_patient_details_on_request(window, copy_screenshot):
    copy_screenshot("First")
    window.menus.get_action("Patient details in screenshots").trigger()
    assert copy_screenshot("Anna") != copy_screenshot("Bert")


def test_screenshot_is_saved_as_png(window, copy_screenshot, tmp_path, monkeypatch):
    copy_screenshot("First")
    monkeypatch.setattr(exports, "ask_output_path", lambda *_: tmp_path / "screenshot.png")
    press_keys(window, "Ctrl+S")
    assert (tmp_path / "screenshot.png").read_bytes().startswith(b"\x89PNG")
