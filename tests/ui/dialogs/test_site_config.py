import shutil

import pytest
from PySide6.QtWidgets import QInputDialog

from ctviewer import InputError
from ctviewer.inference.models.repository import find_model, get_model_scope
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY

from factories import run_cli_json
from qt_events import press_keys


@pytest.fixture
def shared_window(create_window, open_paths, studies_directory, write_site_config):
    """A window on a shared login, with a radiograph open."""
    write_site_config("shared_login = true")
    window = create_window()
    open_paths(window, studies_directory / "b")
    return window


def enter_initials(window, initials):
    dialog = window.findChild(QInputDialog)
    dialog.setTextValue(initials)
    dialog.accept()


def test_shared_login_stores_label_only_with_initials(shared_window, capsys):
    press_keys(shared_window, "F1")
    assert not len(shared_window.session.records.labels)
    enter_initials(shared_window, "AB")
    shared_window.close()
    assert run_cli_json(capsys, "labels")["labels"][0]["reader"] == "AB"


def test_shared_login_corrects_label_only_with_new_initials(shared_window):
    labeling = shared_window.session.label_controller
    label_store = shared_window.session.records.labels
    typed_initials = ["AB", " ", "CD"]
    labeling.initials_needed.disconnect()
    labeling.initials_needed.connect(lambda on_initials: on_initials(typed_initials.pop(0)))
    press_keys(shared_window, "F1")
    for expected in ((labeling.label_names[0], "AB"), ("other", "CD")):
        labeling.update_labels(label_store.list_labels(), "other")
        assert [(label.label, label.reader) for _, label in label_store.list_labels()] == [expected]


def test_shared_login_stores_no_worklist_or_retrieved_study(
    shared_window, open_worklist, studies_directory, user_data_directory
):
    open_worklist(shared_window, studies_directory / "c")
    press_keys(shared_window, "F1")
    enter_initials(shared_window, "AB")
    retrieved_directory = shared_window.session.retrieval_directory
    retrieved_directory.mkdir()
    shared_window.close()
    assert {path.name for path in user_data_directory.iterdir()} == {"machine", "records.sqlite"}
    assert b"Side" not in (user_data_directory / "records.sqlite").read_bytes()
    assert not retrieved_directory.exists()


def test_site_config_sets_active_model(create_window, user_data_directory, write_site_config):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "xray", user_data_directory / "machine" / "models" / "site-model")
    write_site_config('models.xray = "site-model"')
    assert create_window().session.settings.get_active_models()["xray"].name == "site-model"
    assert get_model_scope(find_model("site-model")) == "This machine"


def test_site_server_cannot_be_removed(create_window, write_site_config):
    write_site_config('[[servers]]\nname = "Main"\nhost = "127.0.0.1"\nport = 1\nae_title = "A"')
    with pytest.raises(InputError, match="administrator"):
        create_window().session.settings.servers.set_server(None, "Main")


def test_invalid_site_config_enables_shared_login(create_window, write_site_config):
    write_site_config("shared_logon = true")
    window = create_window()
    assert window.session.settings.site.shared_login
    assert "shared_logon" in window.notification_label.text()
