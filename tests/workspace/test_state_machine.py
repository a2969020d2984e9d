"""Across replaced files, labels, measurements, exports and restarts, no two patients mix and no change is lost."""

import io
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ctviewer.export.results import encode_dicom_files
from ctviewer.records.patients import get_patient_key
from ctviewer.workspace.viewer.report_content import build_report_content

from factories import write_noise_series
from headless import HeadlessSession

NAMES = ("Anna", "Bert", "Anon", "Anon")
"""Four scans with the same UIDs. Only their pixels tell the last two apart."""
PIXELS = [np.random.default_rng(scan).integers(-1000, 1000, (6, 8, 8), np.int16) for scan in range(len(NAMES))]
SCANS = st.integers(0, len(NAMES) - 1)
DIRECTORY_NAMES = st.sampled_from("ab")
requires_open_series = precondition(lambda self: self.view_model is not None)


class IdentityMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.original_home = os.environ["CTVIEWER_HOME"]
        os.environ["CTVIEWER_HOME"] = str(self.directory / "home")
        self.app = HeadlessSession()
        self.scan_by_directory = {}
        self.app.session.settings.change(label_names=("sick", "well"))
        self.expected = defaultdict(lambda: {"label": None, "lengths": [], "impression": "", "slice": None})

    def teardown(self):
        self.app.session.close()
        os.environ["CTVIEWER_HOME"] = self.original_home
        shutil.rmtree(self.directory)

    @property
    def view_model(self):
        return self.app.session.viewports.active_view_model

    @property
    def scan(self):
        """The index of the scan whose pixels are displayed."""
        (scan,) = (
            index
            for index, pixels in enumerate(PIXELS)
            if np.array_equal(pixels[-5:], self.view_model.series.pixels[-5:])
        )
        return scan

    @initialize()
    def write_initial_scans(self):
        self.replace_files("a", 0, False)
        self.replace_files("b", 2, False)
        self.open_directory("a")

    @rule(directory_name=DIRECTORY_NAMES, scan=SCANS, trimmed=st.booleans())
    def replace_files(self, directory_name, scan, trimmed):
        self.scan_by_directory[directory_name] = scan
        write_noise_series(self.directory / directory_name, scan, PatientName=NAMES[scan])
        if trimmed:
            (self.directory / directory_name / "0.dcm").unlink()

    @rule(directory_name=DIRECTORY_NAMES)
    def open_directory(self, directory_name):
        self.app.open_paths(self.directory / directory_name)
        assert self.scan == self.scan_by_directory[directory_name]

    @rule(directory_name=DIRECTORY_NAMES, scan=SCANS)
    def open_replaced_files(self, directory_name, scan):
        self.replace_files(directory_name, scan, False)
        self.open_directory(directory_name)

    @precondition(lambda self: self.app.session.studies.sources)
    @rule(index=st.integers(0, 7))
    def select_in_browser(self, index):
        sources = self.app.session.studies.sources
        self.app.session.series_opener.show_series([sources[index % len(sources)]])
        self.app.wait_until_idle()

    @requires_open_series
    @rule(index=st.integers(0, 1))
    def toggle_label(self, index):
        name = ("sick", "well")[index]
        expected = self.expected[self.scan]
        self.app.session.label_controller.toggle_label(index, False)
        expected["label"] = None if expected["label"] == name else name

    @requires_open_series
    @rule(length=st.integers(1, 5), from_top=st.integers(1, 5))
    def add_ruler(self, length, from_top):
        self.view_model.cursor.set_slice_index(len(self.view_model.series) - from_top)
        self.app.add_ruler(length)
        self.expected[self.scan]["lengths"].append((from_top, length))
        self.expected[self.scan]["slice"] = from_top

    @precondition(lambda self: self.view_model and self.view_model.annotations.items)
    @rule()
    def delete_annotation(self):
        self.view_model.annotations.select(self.view_model.annotations.items[0].id)
        self.view_model.annotations.delete_selected()
        del self.expected[self.scan]["lengths"][0]

    @requires_open_series
    @rule(impression=st.sampled_from(["", "Stable", "Grown"]))
    def set_impression(self, impression):
        self.view_model.report.set_impression(impression)
        self.expected[self.scan]["impression"] = impression

    @requires_open_series
    @rule()
    def export_report(self):
        self.app.wait_until_idle(wait_for_analysis=True)
        (content,) = encode_dicom_files(build_report_content(self.view_model, "gradcam++"), "sr")
        assert pydicom.dcmread(io.BytesIO(content)).PatientName == NAMES[self.scan]
        assert [word for word in ("Stable", "Grown") if word.encode() in content] == self.expected[self.scan][
            "impression"
        ].split()

    @rule()
    def restart(self):
        self.app.session.close()
        self.app = HeadlessSession()

    @requires_open_series
    @rule()
    def delete_patient(self):
        header = self.view_model.series.header
        name = NAMES[self.scan]
        self.app.session.delete_records([get_patient_key(header.metadata.patient, header.source)])
        for scan in (scan for scan, scan_name in enumerate(NAMES) if scan_name == name):
            self.expected.pop(scan, None)

    @invariant()
    def check_displayed_records(self):
        if view_model := self.view_model:
            expected = self.expected[self.scan]
            count = len(view_model.series)
            assert view_model.series.header.metadata.patient_name == NAMES[self.scan]
            assert (self.app.session.label_controller.get_label(False), view_model.report.value.impression) == (
                expected["label"],
                expected["impression"],
            )
            assert [
                (count - item.position, item.points[1][0] - item.points[0][0]) for item in view_model.annotations.items
            ] == expected["lengths"]
            assert expected["slice"] in (None, count - view_model.cursor.slice_index)


TestIdentityMachine = IdentityMachine.TestCase
TestIdentityMachine.settings = settings(max_examples=30, stateful_step_count=30)
