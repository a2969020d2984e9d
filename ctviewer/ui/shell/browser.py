"""The series browser: patients, their studies, and series with thumbnails."""

from contextlib import suppress
from functools import partial

import numpy as np
from PySide6.QtCore import QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QIcon, QPixmap, QResizeEvent
from PySide6.QtWidgets import QMenu, QTreeWidget, QTreeWidgetItem

from ctviewer.analysis.resampling import resize_image
from ctviewer.imaging.fingerprint import Fingerprint
from ctviewer.imaging.series import DicomMetadata, SeriesHeader, format_date
from ctviewer.inference.preprocessing import get_canonical_slice
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.services.worker_thread import CancellationToken, WorkerThread
from ctviewer.ui import theme
from ctviewer.ui.viewports.layers import create_gray_image
from ctviewer.ui.widgets import connect_signals
from ctviewer.workspace.session import Session

_ICON_SIZE_PX = 48
_THUMBNAIL_SIZE_PX = 2 * _ICON_SIZE_PX
"""Twice the icon size, for high-DPI screens."""
_THUMBNAIL_DEBOUNCE_MS = 120


def _render_thumbnail(source: SeriesReader) -> tuple[np.ndarray, Fingerprint | None]:
    """Return a square thumbnail of `source`, black if it is unreadable, and the fingerprint of its slice."""
    thumbnail = np.zeros((_THUMBNAIL_SIZE_PX, _THUMBNAIL_SIZE_PX), np.uint8)
    fingerprint = None
    with suppress(Exception):  # The error is reported when the series is opened.
        series = source.read_preview()
        fingerprint = series.fingerprint
        image = get_canonical_slice(series, 0) if series.header.geometry else series.get_windowed_slice(0)
        row_count, column_count = (max(size * _THUMBNAIL_SIZE_PX // max(image.shape), 1) for size in image.shape)
        top = (_THUMBNAIL_SIZE_PX - row_count) // 2
        left = (_THUMBNAIL_SIZE_PX - column_count) // 2
        thumbnail[top : top + row_count, left : left + column_count] = resize_image(image, row_count, column_count)
    return thumbnail, fingerprint


def _format_series_name(header: SeriesHeader, is_patient_hidden: bool) -> str:
    details = header.metadata
    if details.description:
        return details.description
    if details.series_uid:
        return f"Series {details.series_number}"
    # A file name often contains the patient's name.
    return header.name if header.name and not is_patient_hidden else "Series"


def _format_series_text(header: SeriesHeader, is_patient_hidden: bool) -> str:
    slice_count, row_count, column_count = header.shape
    view_name = header.plane if header.geometry else header.metadata.view_position
    modality_and_view = " ".join(filter(None, (header.modality, "scout" if header.is_localizer else view_name)))
    if slice_count == 1:
        size_text = f"{column_count} \u00d7 {row_count}"
    elif header.geometry and header.geometry.step_mm:
        size_text = f"{slice_count} slices, {header.geometry.step_mm:.3g} mm"
    else:
        size_text = f"{slice_count} slices"
    return f"{_format_series_name(header, is_patient_hidden)}\n{modality_and_view}\n{size_text}"


class SeriesBrowser(QTreeWidget):
    """Clicking a series displays it in the active viewport."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._worker = WorkerThread("thumbnails", session.dispatcher)
        self.items: dict[SeriesReader, QTreeWidgetItem] = {}
        self._sources_by_item: dict[QTreeWidgetItem, SeriesReader] = {}
        self._icons: dict[SeriesReader, QIcon] = {}
        self._fingerprints: dict[SeriesReader, Fingerprint] = {}
        """The fingerprint of each thumbnail's slice, which is the key to the series' label."""
        self._is_patient_hidden = session.settings.preferences.hide_patient
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setItemsExpandable(False)
        self.setIndentation(0)
        self.setDragEnabled(True)
        self.setIconSize(QSize(_ICON_SIZE_PX, _ICON_SIZE_PX))
        self.setMinimumWidth(150)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setVerticalScrollMode(QTreeWidget.ScrollMode.ScrollPerPixel)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self._thumbnail_timer = QTimer(self, singleShot=True, interval=_THUMBNAIL_DEBOUNCE_MS)
        self._thumbnail_timer.timeout.connect(self._load_thumbnails)
        self.verticalScrollBar().valueChanged.connect(lambda: self._thumbnail_timer.start())
        self.itemClicked.connect(self._on_item_clicked)
        self.customContextMenuRequested.connect(self._show_context_menu)
        session.studies.changed.connect(self._rebuild_items)
        connect_signals(self._update_visible_texts, session.label_controller.changed)
        connect_signals(self._refresh, session.viewports.series_changed, session.settings.changed)

    def _on_item_clicked(self, item: QTreeWidgetItem) -> None:
        if source := self._sources_by_item.get(item):
            self._session.series_opener.show_series([source])

    def _create_heading(self, text: str, is_patient: bool) -> QTreeWidgetItem:
        item = QTreeWidgetItem([text])
        item.setFlags(Qt.ItemFlag.ItemIsEnabled)
        font = self.font()
        font.setBold(is_patient)
        item.setFont(0, font)
        item.setForeground(0, theme.TEXT if is_patient else theme.MUTED)
        return item

    def _format_patient_title(self, details: DicomMetadata, patient_number: int) -> str:
        name = f"Patient {patient_number}" if self._is_patient_hidden else details.patient_name or details.patient_id
        return name if any(details.patient) and name else "No patient details"

    def _format_study_title(self, details: DicomMetadata) -> str:
        if self._is_patient_hidden:  # The description may contain an ID or a date.
            return "Study"
        return f"{format_date(details.study_date)}  {details.study_description}".strip()

    def _rebuild_items(self) -> None:
        self.clear()
        self.items = {}
        rows = []
        listed_patients = set()
        black_pixmap = QPixmap(_ICON_SIZE_PX, _ICON_SIZE_PX)
        black_pixmap.fill(Qt.GlobalColor.black)
        placeholder_icon = QIcon(black_pixmap)
        for study in self._session.studies.studies:
            details = study.metadata
            if details.patient not in listed_patients:
                listed_patients.add(details.patient)
                patient_title = self._format_patient_title(details, len(listed_patients))
                rows.append(self._create_heading(patient_title, is_patient=True))
            if details.study_uid and (study_title := self._format_study_title(details)):
                rows.append(self._create_heading(study_title, is_patient=False))
            for source in study.sources:
                item = QTreeWidgetItem([_format_series_text(source.header, self._is_patient_hidden)])
                item.setIcon(0, self._icons.get(source, placeholder_icon))
                self.items[source] = item
                rows.append(item)
        self._sources_by_item = {item: source for source, item in self.items.items()}
        self._icons = {source: icon for source, icon in self._icons.items() if source in self.items}
        self._fingerprints = {
            source: fingerprint for source, fingerprint in self._fingerprints.items() if source in self.items
        }
        self.addTopLevelItems(rows)
        self._refresh()
        self._thumbnail_timer.start()

    def _refresh(self) -> None:
        if self._is_patient_hidden != self._session.settings.preferences.hide_patient:
            self._is_patient_hidden = not self._is_patient_hidden
            self._rebuild_items()
        view_model = self._session.viewports.active_view_model
        if view_model and view_model.source in self.items:
            self._update_text(view_model.source)
            self.setCurrentItem(self.items[view_model.source])
        else:
            self.clearSelection()

    def _update_text(self, source: SeriesReader) -> None:
        view_model = self._session.viewports.active_view_model
        if view_model and view_model.source is source:
            header = view_model.series.header
            label = self._session.label_controller.get_label(False)
        else:
            header = source.header
            fingerprint = self._fingerprints.get(source)
            label = (
                self._session.records.labels.find_label_by_slice(fingerprint, header.shape[0]) if fingerprint else None
            )
        text = _format_series_text(header, self._is_patient_hidden)
        self.items[source].setText(0, f"{text}\nLabel: {label}" if label else text)

    def _get_visible_sources(self) -> list[SeriesReader]:
        items = (self.itemAt(4, y) for y in range(0, self.viewport().height(), 16))
        return list(dict.fromkeys(source for item in items if item and (source := self._sources_by_item.get(item))))

    def _update_visible_texts(self) -> None:
        for source in self._get_visible_sources():
            self._update_text(source)

    @property
    def dragged_sources(self) -> list[SeriesReader]:
        """The series whose thumbnail is being dragged, if there is one."""
        return [self._sources_by_item[item] for item in self.selectedItems() if item in self._sources_by_item]

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._thumbnail_timer.start()

    @property
    def busy(self) -> bool:
        return self._thumbnail_timer.isActive() or self._worker.busy

    def _load_thumbnails(self) -> None:
        """Load only the visible rows' thumbnails, because a drop may contain thousands of radiographs."""
        self._update_visible_texts()
        pending_sources = [source for source in self._get_visible_sources() if source not in self._icons]

        def render_thumbnails(token: CancellationToken) -> None:
            for source in pending_sources:
                token.dispatch(partial(self._set_thumbnail, source, *_render_thumbnail(source)))

        self._worker.submit(render_thumbnails)

    def _set_thumbnail(self, source: SeriesReader, thumbnail: np.ndarray, fingerprint: Fingerprint | None) -> None:
        if source not in self.items:
            return
        pixmap = QPixmap.fromImage(create_gray_image(thumbnail).copy())
        icon = QIcon(pixmap)
        icon.addPixmap(pixmap, QIcon.Mode.Selected)
        self._icons[source] = icon
        self.items[source].setIcon(0, icon)
        if fingerprint:
            self._fingerprints[source] = fingerprint
            self._update_text(source)

    def _show_context_menu(self, position: QPoint) -> None:
        if (item := self.itemAt(position)) and (source := self._sources_by_item.get(item)):
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Compare with the open series", lambda: self._compare_series(source))
            menu.popup(self.viewport().mapToGlobal(position))

    def _compare_series(self, source: SeriesReader) -> None:
        self._session.settings.change(layout="compare")
        self._session.series_opener.show_series([source], 1)

    def stop(self) -> None:
        """Stop loading thumbnails."""
        self._thumbnail_timer.stop()
        self._worker.close()
