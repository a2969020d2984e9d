"""The dark theme, and the colors for custom painting."""

from functools import cache

import numpy as np
from PySide6.QtCore import QDir
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from ctviewer.storage import RESOURCES_DIRECTORY

PANEL = QColor("#171a1f")
LINE = QColor("#343b46")
TEXT = QColor("#d5dae2")
MUTED = QColor("#8d96a3")
ACCENT = QColor("#5ba0f5")
WARNING = QColor("#f0b54d")
MEASURE = QColor("#7ee787")
LUNGS = QColor("#56d4dd")
NODULE = QColor("#ff8ad8")
SHADOW = QColor(0, 0, 0, 170)
PLOT_COLORS = ("#5ba0f5", "#f0b54d", "#7ee787", "#e87ab8", "#b392f0", "#56d4dd", "#e5483d")
HU_RANGE_COLORS = ("#56d4dd", "#3f6fb5", "#f0b54d", "#e5483d")
_RANGE_ALPHA = 0.6


def apply_theme(app: QApplication) -> None:
    """Set the style, palette, style sheet and icon of `app`."""
    QDir.setSearchPaths("icons", [str(RESOURCES_DIRECTORY / "icons")])
    app.setStyle("Fusion")
    palette = QPalette(QColor("#282e37"), PANEL)
    palette.setColor(QPalette.ColorRole.Base, QColor("#13161a"))
    palette.setColor(QPalette.ColorRole.Highlight, QColor("#2b4a73"))
    palette.setColor(QPalette.ColorRole.PlaceholderText, MUTED)
    app.setPalette(palette)
    app.setStyleSheet((RESOURCES_DIRECTORY / "style.qss").read_text("utf-8"))
    app.setWindowIcon(load_icon("app"))


def load_icon(name: str) -> QIcon:
    """Return the bundled SVG icon `name`."""
    return QIcon(str(RESOURCES_DIRECTORY / "icons" / f"{name}.svg"))


@cache
def get_hu_range_lut() -> np.ndarray:
    """Return a (256, 4) lookup table of premultiplied BGRA colors for the HU range indices. Index 0 is transparent."""
    lut = np.zeros((256, 4), np.uint8)
    for range_index, color in enumerate(map(QColor, HU_RANGE_COLORS), 1):
        lut[range_index] = np.multiply((color.blue(), color.green(), color.red(), 255), _RANGE_ALPHA)
    return lut
