import pytest
from PySide6.QtWidgets import QMessageBox


@pytest.fixture
def failed_window(window):
    """A window to which two errors with patient names in their messages have been reported."""
    for patient_name in ("Secret", "Hidden"):
        try:
            {}[patient_name]
        except KeyError as error:
            window.report_unexpected_error(error)
    return window


def test_unexpected_errors_show_one_dialog(failed_window):
    (message_box,) = failed_window.findChildren(QMessageBox)
    assert "errors.log" in message_box.text()


def test_error_log_omits_exception_message(failed_window, user_data_directory):
    log_text = (user_data_directory / "errors.log").read_text()
    assert "KeyError" in log_text
    assert "test_unexpected_error" in log_text
    assert "Secret" not in log_text
