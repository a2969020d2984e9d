"""Generate the manual's screenshots in docs/ from the phantom: `python tools/generate_screenshots.py`."""

import os
import tempfile
import time
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QWidget

from ctviewer.imaging.coordinates import to_voxel_coordinates
from ctviewer.imaging.phantom import NODULE_CENTER_MM, create_chest_phantom
from ctviewer.storage import MANUAL_DIRECTORY, write_csv
from ctviewer.ui.app import get_application
from ctviewer.ui.shell.main_window import MainWindow
from ctviewer.ui.widgets import encode_pixmap


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        QApplication.processEvents()
        time.sleep(0.02)
    QTest.qWait(300)


def save_screenshot(widget: QWidget, name: str) -> None:
    Image.open(BytesIO(encode_pixmap(widget.grab()))).convert("RGB").save(MANUAL_DIRECTORY / name, optimize=True)


def capture_viewer(window: MainWindow) -> None:
    session = window.session
    session.series_opener.open_sample()
    wait_until(lambda: session.viewports.active_view_model and not session.busy and not window.browser.busy)
    save_screenshot(window, "window.png")
    view_model = session.viewports.active_view_model
    index, row, column = to_voxel_coordinates(view_model.series.header, np.array([NODULE_CENTER_MM]))[0]
    view_model.cursor.set_slice_index(round(index))
    session.settings.change(layout="planes")
    window.menus.get_action("Segment a lesion").trigger()
    QTest.qWait(300)
    pane = window.viewport_grid.active_pane
    QTest.mouseClick(
        pane, Qt.MouseButton.LeftButton, pos=pane.get_screen_transform(view_model).map(QPointF(column, row)).toPoint()
    )
    QTest.qWait(2500)
    save_screenshot(window, "first-lesion.png")


def write_synthetic_dataset(directory: Path) -> Path:
    """Write phantom slices, half with an opacity in one lung, and their labels to `directory`; return it."""
    phantom = create_chest_phantom(60, 256)
    rng = np.random.default_rng(0)
    rows = [("File", "MRN", "Sex", "Diagnosis")]
    directory.mkdir()
    for index in range(120):
        opacity = np.zeros((256, 256))
        cv2.circle(
            opacity,
            (rng.integers(70, 90).item(), rng.integers(100, 150).item()),
            12,
            rng.uniform(5, 90) * (index % 2),
            -1,
        )
        image = phantom.get_windowed_slice(int(rng.integers(20, 28))) + cv2.GaussianBlur(
            opacity + rng.normal(0, 25, opacity.shape), (0, 0), 1.2
        )
        cv2.imwrite(str(directory / f"slice-{index}.png"), image.clip(0, 255).astype(np.uint8))
        rows.append((f"slice-{index}.png", 1000 + index, "MF"[index // 2 % 2], ("Normal", "Opacity")[index % 2]))
    write_csv(directory / "labels.csv", rows)
    return directory


def capture_training_wizard(window: MainWindow, directory: Path) -> None:
    window.tool_windows.open_wizard()
    wizard = window.tool_windows.wizard
    wizard.state.loader.add_paths([write_synthetic_dataset(directory)])
    for page in (wizard.data_page, wizard.labels_page, wizard.check_page, wizard.split_page, wizard.method_page):
        wait_until(wizard.next_button.isEnabled)
        if page is wizard.labels_page:
            save_screenshot(wizard, "first-labels.png")
        wizard.next_button.click()
    wait_until(lambda: wizard.state.report or wizard.state.error_message)
    save_screenshot(wizard, "first-results.png")


def main() -> None:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["CTVIEWER_HOME"] = temporary_directory
        get_application()
        window = MainWindow()
        window.resize(1440, 900)
        window.show()
        capture_viewer(window)
        capture_training_wizard(window, Path(temporary_directory, "slices"))
        window.close()


if __name__ == "__main__":
    main()
