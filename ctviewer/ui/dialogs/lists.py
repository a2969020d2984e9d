"""Read-only lists: DICOM tags, skipped files and keyboard shortcuts."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QGridLayout, QLineEdit, QWidget

from ctviewer.ui.widgets import Table, create_column, create_label, create_row

type ShortcutSections = dict[str, list[tuple[str, str]]]
"""For each heading, pairs of an input and its action."""

_SHORTCUT_COLUMN_COUNT = 3


class ListDialog(QDialog):
    """A table of `rows` with a search field."""

    def __init__(self, parent: QWidget, title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(860, 560)
        self._rows = rows
        self.search_edit = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.search_edit.textChanged.connect(self._apply_filter)
        self.table = Table(*headings)
        self.table.set_rows(rows)
        self.setLayout(create_column(self.search_edit, self.table, margin=12))

    def _apply_filter(self, query: str) -> None:
        self.table.set_rows(cells for cells in self._rows if query.casefold() in " ".join(cells).casefold())


def _append_section(grid: QGridLayout, title: str, shortcuts: list[tuple[str, str]]) -> None:
    heading = create_label(title.upper(), "heading")
    heading.setContentsMargins(0, 10, 0, 2)
    grid.setVerticalSpacing(1)
    grid.addWidget(heading, grid.rowCount(), 0, 1, 2)
    is_mouse = title == "Mouse"
    for shortcut, action_title in shortcuts:
        text = shortcut if is_mouse else QKeySequence(shortcut).toString(QKeySequence.SequenceFormat.NativeText)
        row_index = grid.rowCount()
        grid.addWidget(create_label(text, "warning", wrap=is_mouse), row_index, 0)
        grid.addWidget(create_label(action_title), row_index, 1)


class ShortcutsDialog(QDialog):
    """Lists every keyboard shortcut and mouse control."""

    def __init__(self, parent: QWidget, sections: ShortcutSections) -> None:
        super().__init__(parent)
        self.setWindowTitle("Keys and mouse")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        total_row_count = sum(len(shortcuts) + 1 for shortcuts in sections.values())
        max_row_count = total_row_count / _SHORTCUT_COLUMN_COUNT + 4
        grids = [QGridLayout()]
        for title, shortcuts in sections.items():
            if grids[-1].rowCount() + len(shortcuts) > max_row_count:
                grids.append(QGridLayout())
            _append_section(grids[-1], title, shortcuts)
        self.setLayout(create_row(*(create_column(grid, None) for grid in grids), margin=16, spacing=30))
