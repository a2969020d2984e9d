from pathlib import Path

from ctviewer.ui.bindings import MENUS, format_key_sheet_markdown
from ctviewer.ui.dialogs.lists import ShortcutsDialog

from qt_events import press_keys

KEYS = [key for bindings in MENUS.values() for binding in bindings for key in binding.keys]
WINDOW_CHANGING_KEYS = ("Ctrl+O", "Ctrl+Shift+O", "Ctrl+Q", "Ctrl+T", "Ctrl+L", "?")


def test_keys_are_unique():
    assert len(KEYS) == len(set(KEYS))


def test_keys_document_matches_bindings():
    document = (Path(__file__).parents[3] / "docs" / "keys.md").read_text("utf-8")
    assert document.strip() == format_key_sheet_markdown()


def test_window_fits_laptop_screen_after_every_key(window):
    """pytest-qt also fails this test if any handler raises an exception."""
    press_keys(window, *(key for key in KEYS if key not in WINDOW_CHANGING_KEYS), "?")
    assert window.findChild(ShortcutsDialog).height() < 740
    assert window.minimumSizeHint().width() <= 1366
