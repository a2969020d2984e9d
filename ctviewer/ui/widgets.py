"""Factory functions and small subclasses for standard widgets. Text is never interpreted as rich text."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from psygnal import SignalInstance
from PySide6.QtCore import QBuffer, QObject, Qt
from PySide6.QtGui import QDropEvent, QPixmap, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QInputDialog,
    QLabel,
    QLayout,
    QListWidget,
    QListWidgetItem,
    QMessageBox,
    QProgressBar,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

LayoutItem = QWidget | QLayout | int | None
"""An item of a row or column. An int is a spacing in pixels, and None is a stretch."""

MAX_TABLE_ROWS = 2000
"""Dialogs truncate longer lists, because a `Table` creates an item for every row."""


def create_label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """Return a plain-text label. `role` selects its rule in the style sheet."""
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setProperty("role", role)
    widget.setWordWrap(wrap)
    return widget


def set_role(widget: QWidget, role: str) -> None:
    """Set the `role` property that selects the style of `widget`, and restyle it."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().polish(widget)


def create_button(text: str, on_click: Callable[[], object], role: str = "") -> QPushButton:
    """Return a button that calls `on_click`. `role` selects its rule in the style sheet."""
    widget = QPushButton(text)
    widget.setProperty("role", role)
    widget.setAutoDefault(False)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.clicked.connect(lambda: on_click())
    return widget


def create_progress_bar() -> QProgressBar:
    """Return a progress bar with a range of 0 to 1000 and no text."""
    bar = QProgressBar()
    bar.setRange(0, 1000)
    bar.setTextVisible(False)
    return bar


class ValueComboBox(QComboBox):
    """A combo box of arbitrary values. It never takes the focus, so the arrow keys continue to page."""

    def __init__(self, on_select: Callable[..., object], options: dict | None = None, tooltip: str = "") -> None:
        super().__init__()
        self._options: dict = {}
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setToolTip(tooltip)
        self.setAccessibleName(tooltip)
        self.activated.connect(lambda: on_select(self.value))
        self.set_options(options or {})

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # Scrolling a panel must not change a value under the pointer.

    @property
    def value(self) -> object:
        return list(self._options)[self.currentIndex()] if self.currentIndex() >= 0 else None

    def set_options(self, options: dict) -> None:
        """Replace the items with `options`, which maps each value to its title."""
        if options != self._options:
            self._options = options
            self.clear()
            self.addItems(list(options.values()))

    def set_value(self, value: object) -> None:
        """Select `value` without calling `on_select`."""
        self.setCurrentIndex(list(self._options).index(value) if value in self._options else -1)


class Table(QTreeWidget):
    """A flat table with the columns `headings`."""

    def __init__(self, *headings: str) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setHeaderLabels(headings)

    def set_rows(self, rows: Iterable[Sequence[object]], max_column_width: int = 420) -> None:
        """Replace the content with `rows`, and resize the columns to fit."""
        self.clear()
        self.addTopLevelItems([QTreeWidgetItem(list(map(str, cells))) for cells in rows])
        for index in range(self.columnCount()):
            self.resizeColumnToContents(index)
            if index < self.columnCount() - 1:  # The last column stretches.
                self.setColumnWidth(index, min(self.columnWidth(index) + 14, max_column_width))

    def show_rows(self, rows: Sequence[Sequence[str]], max_column_width: int = 420) -> Table:
        """Use `rows[0]` as the headings and the remaining rows as the content, and return this table."""
        self.setColumnCount(len(rows[0]))
        self.setHeaderLabels(rows[0])
        self.set_rows(rows[1:], max_column_width)
        return self

    @property
    def selected_row_indices(self) -> list[int]:
        """The indices of the selected rows."""
        return sorted(index.row() for index in self.selectionModel().selectedRows())


class CheckBoxList(QListWidget):
    """A list of check boxes. A click passes the new set of checked names to `on_change`."""

    def __init__(self, on_change: Callable[[tuple[str, ...]], object], tip: str) -> None:
        super().__init__()
        self.setAccessibleName(tip)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self._names: list[str] = []
        self.itemClicked.connect(lambda item: on_change(self._get_names_after_toggle(item)))

    def _get_names_after_toggle(self, clicked_item: QListWidgetItem) -> tuple[str, ...]:
        items = map(self.item, range(self.count()))
        return tuple(
            item.text() for item in items if (item.checkState() == Qt.CheckState.Checked) != (item is clicked_item)
        )

    def set_names(self, names: list[str], checked_names: Sequence[str]) -> None:
        """List `names`, and check those in `checked_names`."""
        if names != self._names:
            self._names = names
            self.clear()
            self.addItems(names)
        for item in map(self.item, range(self.count())):
            item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            item.setCheckState(Qt.CheckState.Checked if item.text() in checked_names else Qt.CheckState.Unchecked)


def ask_text(parent: QWidget, title: str, prompt: str, text: str, on_answer: Callable[[str], object]) -> None:
    """Ask for a line of text, initially `text`, and pass it to `on_answer`. This does not block."""
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText(prompt)
    dialog.setTextValue(text)
    dialog.textValueSelected.connect(on_answer)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()


def _populate_layout(layout: QBoxLayout, items: Sequence[LayoutItem], margin: int, spacing: int) -> QBoxLayout:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, int):
            layout.addSpacing(item)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def create_row(*items: LayoutItem, margin: int = 0, spacing: int = 6) -> QBoxLayout:
    """Return a horizontal layout of `items`."""
    return _populate_layout(QHBoxLayout(), items, margin, spacing)


def create_column(*items: LayoutItem, margin: int = 0, spacing: int = 6) -> QBoxLayout:
    """Return a vertical layout of `items`."""
    return _populate_layout(QVBoxLayout(), items, margin, spacing)


def wrap_layout(layout: QLayout) -> QWidget:
    """Return a QWidget that contains `layout`."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


class Placeholder(QWidget):
    """A column whose content is replaced as a whole."""

    def __init__(self) -> None:
        super().__init__()
        self.content = QWidget()
        self._layout = create_column(self.content)
        self.setLayout(self._layout)

    def set_parts(self, parts: Sequence[LayoutItem]) -> None:
        """Show `parts`, and hide the placeholder if there are none."""
        previous_content = self.content
        self.content = wrap_layout(create_column(*parts, spacing=8))
        self._layout.replaceWidget(previous_content, self.content)
        previous_content.hide()
        previous_content.deleteLater()
        self.setVisible(bool(parts))


def show_message_box(parent: QWidget, title: str, text: str, on_yes: Callable[[], object] | None = None) -> None:
    """Show `text` in a message box, as a confirmation if `on_yes` is given. This does not block."""
    buttons = QMessageBox.StandardButton.Ok
    if on_yes:
        buttons = QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.Cancel
    box = QMessageBox(QMessageBox.Icon.NoIcon, title, "", buttons, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if on_yes:
        box.button(QMessageBox.StandardButton.Yes).clicked.connect(lambda: on_yes())
    box.open()


def connect_signals(slot: Callable[[], object], *signals: SignalInstance) -> None:
    """Connect `signals` to `slot`, without their arguments, until the QObject that owns `slot` is destroyed."""
    for signal in signals:
        signal.connect(slot, max_args=0)
        if isinstance(receiver := getattr(slot, "__self__", None), QObject):
            receiver.destroyed.connect(lambda _=None, signal=signal: signal.disconnect(slot))


def escape_mnemonics(text: str) -> str:
    """Escape the ampersands in `text`, which a button or menu would treat as mnemonics."""
    return text.replace("&", "&&")


def accept_dropped_paths(event: QDropEvent) -> list[Path]:
    """Return the local paths in `event`, and accept it as a copy, because a file manager deletes moved files."""
    paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
    event.setDropAction(Qt.DropAction.CopyAction)
    event.setAccepted(bool(paths))
    return paths


def encode_pixmap(pixmap: QPixmap) -> bytes:
    """Encode `pixmap` as PNG."""
    buffer = QBuffer()
    pixmap.save(buffer, "PNG")
    return bytes(buffer.data().data())


def ask_output_path(parent: QWidget, title: str, default_filename: str) -> Path | None:
    """Return the selected output path, or None if the user cancels.

    The dialog appends the extension of `default_filename`, so its overwrite confirmation covers the final path.
    """
    extension = Path(default_filename).suffix[1:]
    dialog = QFileDialog(parent, title, default_filename, f"{extension.upper()} (*.{extension})")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(extension)
    output_path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return output_path
