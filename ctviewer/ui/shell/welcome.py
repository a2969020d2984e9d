"""The page that the window shows while no study is open."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QLabel, QWidget

from ctviewer.ui import theme
from ctviewer.ui.actions import file_menu
from ctviewer.ui.actions.context import ActionContext
from ctviewer.ui.widgets import (
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
    escape_mnemonics,
)

_MAX_RECENT_LINKS = 5


class WelcomePage(QWidget):
    """A drop target with the Open buttons and links to recent paths."""

    def __init__(self, context: ActionContext) -> None:
        super().__init__()
        self._session = context.session
        logo = QLabel()
        logo.setPixmap(theme.load_icon("app").pixmap(84, 84))
        headings = [
            logo,
            create_label("Drop a chest CT or X-rays here", "title"),
            create_label("DICOM folders, discs and archives; NIfTI, NRRD and MHA; PNG, JPEG and TIFF", "muted"),
        ]
        for heading in headings:
            heading.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.sample_button = create_button("Open sample", partial(file_menu.open_sample, context))
        button_row = create_row(
            None,
            create_button("Open folder\u2026", partial(file_menu.open_directory, context), "primary"),
            create_button("Open files\u2026", partial(file_menu.open_files, context)),
            self.sample_button,
            None,
        )
        self.recent_links = [
            create_button("", partial(self._open_recent, index), "link") for index in range(_MAX_RECENT_LINKS)
        ]
        recent_rows = [create_row(None, link, None) for link in self.recent_links]
        frame = QFrame()
        frame.setProperty("role", "drop")
        frame.setLayout(create_column(None, *headings, 14, button_row, 10, *recent_rows, None, spacing=10))
        self.setLayout(create_column(frame, margin=40))
        connect_signals(self._refresh, self._session.settings.changed)
        self._refresh()

    def _open_recent(self, index: int) -> None:
        self._session.series_opener.open_paths(self._session.settings.preferences.recent[index])

    def _refresh(self) -> None:
        titles = self._session.settings.preferences.recent_titles
        for index, link in enumerate(self.recent_links):
            link.setVisible(index < len(titles))
            link.setText(escape_mnemonics(titles[index]) if index < len(titles) else "")
