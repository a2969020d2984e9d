"""Saves the study's report and DICOM results, or sends the DICOM ones to a PACS."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QGuiApplication, QPixmap, QTextCursor
from PySide6.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QPlainTextEdit, QScrollArea, QWidget

from ctviewer.errors import InputError
from ctviewer.export.content import AnnotatedSeries, ReportContent
from ctviewer.export.report import ReportDocument, create_report_document
from ctviewer.export.results import DICOM_FORMATS, encode_dicom_files, save_results
from ctviewer.imaging.series import BURNED_IN_WARNING
from ctviewer.readers.discovery import ProgressCallback
from ctviewer.ui import pdf
from ctviewer.ui.dialogs.task import TaskDialog
from ctviewer.ui.widgets import (
    LayoutItem,
    ValueComboBox,
    connect_signals,
    create_button,
    create_column,
    create_label,
    create_row,
    show_message_box,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

_HIDDEN_RESULT_TEXT = "The model's result is hidden here. The report and the key slices include it."
_PENDING_RESULT_TEXT = "The model is still analysing. Your own findings can be exported now."
_PREVIEW_DELAY_MS = 400

Outputs = dict[str, ReportDocument | list[bytes]]
"""The PDF's content or the DICOM files, by output format."""


class ExportDialog(TaskDialog):
    """It exports the study that it was opened for, whatever happens to the files or the viewer meanwhile."""

    def __init__(self, parent: QWidget, session: Session, view_model: SeriesViewModel) -> None:
        super().__init__(parent, session, "Export results")
        self._view_model = view_model
        self._read_other_series = cache(session.prepare_series_reader(view_model))
        self._other_series: tuple[AnnotatedSeries, ...] = ()
        self._servers = {
            server: name for name, server in session.settings.servers.get_servers().items() if server.may_send
        }
        self._create_widgets()
        self._create_layout()
        self.resize(1120, min(parent.height() - 40, 880))

        self._preview_timer = QTimer(self, singleShot=True)
        self._preview_timer.timeout.connect(self._show_preview)
        for signal in (self.impression.textChanged, self.reader.textChanged, self.with_model.toggled):
            signal.connect(lambda *_: self._preview_timer.start(_PREVIEW_DELAY_MS))
        self._preview_timer.start(0)
        connect_signals(self._on_analysis_progress, session.analyses.progressed)
        self._on_analysis_progress()
        if not all(entry.is_local for entry in view_model.report.value.entries):
            self.task_runner.start(
                "Reading the study's other series", lambda _: self._read_other_series(), self._set_other_series
            )

    def _create_widgets(self) -> None:
        settings = self.session.settings
        titles = {"pdf": "PDF report"} | {name: f"DICOM: {title.lower()}" for name, title in DICOM_FORMATS.items()}
        self.boxes = {name: QCheckBox(title) for name, title in titles.items()}
        self.boxes["pdf"].setChecked(True)
        for box in self.boxes.values():
            box.toggled.connect(self.refresh)
        self.impression = QPlainTextEdit(self._view_model.report.value.impression, tabChangesFocus=True)
        self.impression.setPlaceholderText("It goes into the PDF and the structured report.")
        self.impression.setFixedHeight(96)
        self.impression.textChanged.connect(self._save_impression)
        self.reader = QLineEdit(settings.preferences.reader, placeholderText="Your name", maxLength=60)
        if not settings.site.shared_login:
            self.reader.editingFinished.connect(lambda: settings.change(reader=self.reader.text().strip()))
        self.with_model = QCheckBox("Include the model's result")
        self.with_model.setEnabled(False)
        self.summary = create_label(_PENDING_RESULT_TEXT, "muted", wrap=True)
        self.preview = create_label()
        self.preview.setAlignment(Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignHCenter)
        self.server = ValueComboBox(lambda _: None, self._servers, "The server to send to")
        self.send = create_button("Send\u2026", self._confirm_sending)
        self.save = create_button("Save to a folder\u2026", self._choose_directory, "primary")

    def _list_notes(self) -> list[str]:
        header = self._view_model.series.header
        notes = ["All of these name the patient."]
        if header.burned_in:
            notes.append(BURNED_IN_WARNING)
        if not header.metadata.study_uid:
            notes.append("DICOM results need a DICOM source.")
        elif not self._servers:
            notes.append("No PACS has sending switched on.")
        return notes

    def _create_layout(self) -> None:
        metadata = self._view_model.series.header.metadata
        is_patient_hidden = self.session.settings.preferences.hide_patient
        title = "" if is_patient_hidden else f"{metadata.patient_name}  {metadata.study_datetime}".strip()
        assertions = self._view_model.report.value.assertions.values()
        unconfirmed_titles = ", ".join(assertion.title for assertion in assertions if assertion.status == "unconfirmed")
        unconfirmed = create_label(
            f"Left out until you confirm it in Your assessment: {unconfirmed_titles}.", "warning", wrap=True
        )
        copy = create_button(
            "Copy as text", lambda: QGuiApplication.clipboard().setText(self._get_content().plain_text)
        )
        parts: tuple[LayoutItem, ...] = (
            create_label(title or metadata.description or "The open series", "verdict"),
            self.summary,
            6,
            *self.boxes.values(),
            6,
            self.with_model,
            6,
            create_label("YOUR IMPRESSION", "heading"),
            self.impression,
            create_row(self.reader, copy),
            unconfirmed,
            create_label(" ".join(self._list_notes()), "muted", wrap=True),
            None,
            self.status_bar,
            create_row(self.server, self.send, None, create_button("Close", self.close), self.save),
        )
        pages = QScrollArea(widgetResizable=True)
        pages.setWidget(self.preview)
        pages.setFixedWidth(620)
        self.setLayout(create_row(create_column(*parts), pages, margin=16, spacing=16))
        unconfirmed.setVisible(bool(unconfirmed_titles))
        self.server.setVisible(bool(self._servers))

    def _get_content(self) -> ReportContent:
        content = self.session.get_report_content(self._view_model)
        return replace(
            content,
            report=replace(content.report, impression=self.impression.toPlainText()),
            other_series=self._other_series,
            reader=self.reader.text().strip(),
            with_model=content.with_model and self.with_model.isChecked(),
        )

    @property
    def _is_result_visible(self) -> bool:
        return self.session.viewports.is_ai_visible and not self._view_model.nodules.is_withholding

    def _on_analysis_progress(self) -> None:
        """Offer the model's part once its result is complete."""
        content = self.session.get_report_content(self._view_model)
        if content.with_model and not self.with_model.isEnabled():
            self.with_model.setEnabled(True)
            self.with_model.setChecked(True)
            self.summary.setText(content.result.summary if self._is_result_visible else _HIDDEN_RESULT_TEXT)
        is_dicom = bool(content.series.header.metadata.study_uid)
        has_lesions = any(entry.annotation.lesion_mask for entry in content.report.entries)
        for name in DICOM_FORMATS:
            self.boxes[name].setEnabled(
                is_dicom
                and (name != "seg" or has_lesions or (content.with_model and bool(content.result.segmentations)))
            )
        self.refresh()

    def _set_other_series(self, other_series: tuple[AnnotatedSeries, ...]) -> str:
        self._other_series = other_series
        self._preview_timer.start(0)
        content = self._get_content()
        numbers = [
            str(number)
            for number, entry in enumerate(content.report.entries, 1)
            if not content.find_annotation(entry.id)
        ]
        if numbers:
            return f"These findings have no image or segment, as their series is not open: {', '.join(numbers)}."
        return ""

    def _show_preview(self) -> None:
        """It hides whatever the viewer hides."""
        if self.session.settings.preferences.hide_patient:
            self.preview.setText("There is no preview while patient details are hidden.")
            return
        content = self._get_content()
        content = replace(content, with_model=content.with_model and self._is_result_visible)
        try:
            pixmap = QPixmap.fromImage(
                pdf.render_preview(create_report_document(content), 2 * self.devicePixelRatioF())
            )
        except InputError as error:
            self.preview.setText(str(error))
        else:
            pixmap = pixmap.scaledToWidth(pixmap.width() // 2, Qt.TransformationMode.SmoothTransformation)
            pixmap.setDevicePixelRatio(self.devicePixelRatioF())
            self.preview.setPixmap(pixmap)

    def _save_impression(self) -> None:
        model = self._view_model.report
        model.set_impression(self.impression.toPlainText())
        if model.value.impression != self.impression.toPlainText():  # Another window's text has been merged in.
            self.impression.setPlainText(model.value.impression)
            self.impression.moveCursor(QTextCursor.MoveOperation.End)

    @property
    def _selected_formats(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isChecked()]

    def refresh(self) -> None:
        super().refresh()
        is_idle = not self.task_runner.running
        self.save.setEnabled(is_idle and bool(self._selected_formats))
        self.send.setEnabled(is_idle and bool(self._servers and DICOM_FORMATS.keys() & self._selected_formats))

    def _prepare_export(self, formats: list[str]) -> Callable[[ProgressCallback], Outputs]:
        """Return a job that creates `formats` from the present content."""
        content = self._get_content()

        def create_outputs(progress: ProgressCallback) -> Outputs:
            complete_content = replace(content, other_series=self._read_other_series())
            outputs: Outputs = {}
            for name in formats:
                outputs[name] = (
                    create_report_document(complete_content)
                    if name == "pdf"
                    else encode_dicom_files(complete_content, name)
                )
                progress(len(outputs), len(formats) + 1)
            return outputs

        return create_outputs

    def _choose_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Save the results in"):
            job = self._prepare_export(self._selected_formats)
            self.task_runner.start("Preparing the results", job, partial(self._save_outputs, Path(directory)))

    def _save_outputs(self, directory: Path, outputs: Outputs) -> str:
        files = {
            name: [pdf.render_pdf(output)] if isinstance(output, ReportDocument) else output
            for name, output in outputs.items()
        }
        content = self._get_content()
        paths = [path for name in files for path in save_results(content, name, files[name], directory)]
        return f"Saved {paths[0]}" if len(paths) == 1 else f"Saved {len(paths)} files, starting with {paths[0]}"

    def _confirm_sending(self) -> None:
        formats = [name for name in self._selected_formats if name in DICOM_FORMATS]
        server_name = self.server.currentText()
        titles = ", ".join(DICOM_FORMATS[name].lower() for name in formats)
        question = f"Add these to the patient's study on {server_name}, marked as research output: {titles}?"
        show_message_box(self, "Send to the PACS", question, partial(self._send_outputs, formats, server_name))

    def _send_outputs(self, formats: list[str], server_name: str) -> None:
        from ctviewer.pacs.sending import send_results

        servers = self.session.settings.servers
        connection = servers.connect(servers.find_server(server_name))
        create_outputs = self._prepare_export(formats)

        def send_files(progress: ProgressCallback) -> int:
            files = [
                file for output in create_outputs(progress).values() if isinstance(output, list) for file in output
            ]
            send_results(connection, files)
            return len(files)

        def format_outcome(count: int) -> str:
            noun = "object" if count == 1 else "objects"
            return f"Sent {count} {noun} to {server_name}. {connection.encryption_message}"

        self.task_runner.start(f"Sending to {server_name}", send_files, format_outcome, connection.cancel)
