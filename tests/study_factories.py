"""A patient's current study with a thin and a thick series, and a prior study, with helpers that edit their reports."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ctviewer.analysis.annotations import Annotation
from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.export.results import encode_dicom_files
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.reporting.text import format_findings

from factories import write_dicom

THIN_PIXELS = np.random.default_rng(0).integers(-1000, 1000, (16, 12, 12), np.int16)
SERIES_UIDS = {"thin": "1.7.1.2", "thick": "1.7.1.3", "prior": "1.7.2.2"}


def _write_series(directory, pixels, step_mm, first_z_mm, **attributes):
    series_uid = SERIES_UIDS[directory.name]
    for index, plane in enumerate(pixels):
        write_dicom(
            directory / f"{index}.dcm",
            plane,
            first_z_mm + step_mm * index,
            SeriesInstanceUID=series_uid,
            SeriesNumber=series_uid[-1],
            SeriesDescription=directory.name,
            SOPInstanceUID=f"{series_uid}.{index}",
            InstanceNumber=index + 1,
            SliceThickness=step_mm,
            BodyPartExamined="HEAD",
            **attributes,
        )


def write_patient(directory: Path) -> Path:
    """Write `current/thin` (1 mm), `current/thick` (4 mm) and `earlier/prior`, on which no model runs.

    The prior shares 12 of its 16 slices with the thin series.
    """
    current = {"StudyInstanceUID": "1.7.1", "StudyDate": "20240410", "FrameOfReferenceUID": "1.7.1.1"}
    earlier = {"StudyInstanceUID": "1.7.2", "StudyDate": "20240101", "FrameOfReferenceUID": "1.7.2.1"}
    thick_pixels = THIN_PIXELS.reshape(4, 4, 12, 12).mean(1).astype(np.int16)
    _write_series(directory / "current" / "thin", THIN_PIXELS, 1, 0, **current)
    _write_series(directory / "current" / "thick", thick_pixels, 4, 1.5, **current)
    _write_series(
        directory / "earlier" / "prior", np.concatenate([THIN_PIXELS[:12], THIN_PIXELS[12:] // 2]), 1, 0, **earlier
    )
    return directory


def show_series(app, name, viewport_index=0):
    """Display the open series `name` in a viewport of the headless `app`, and return its view model."""
    (source,) = (source for source in app.session.studies.sources if source.header.metadata.description == name)
    app.session.series_opener.show_series([source], viewport_index)
    app.wait_until_idle()
    return app.session.viewports.view_models[viewport_index]


def put_lesion(view_model, width_px, lesion_id=None):
    """Add a lesion of 2 slices of `width_px` x `width_px` pixels, or resize the lesion `lesion_id`. Return its ID."""
    region = CroppedMask((1, 2, 2), np.ones((2, width_px, width_px), bool))
    item = Annotation("lesion", 0, 0, ())
    item = replace(item, id=lesion_id or item.id).replace_lesion(
        Lesion(region, compute_lesion_measurements(region, view_model.series))
    )
    view_model.annotations.commit(item)
    return item.id


def list_findings(view_model):
    return format_findings(view_model.report.value, view_model.series.header.metadata.study_date)


def export_report(app, view_model, directory, kinds=("sr", "seg")):
    """Write the reader's part of the study of `view_model` into `directory`, as the export dialog does."""
    content = app.session.get_report_content(view_model)
    other_series = app.session.prepare_series_reader(view_model)()
    content = replace(content, other_series=other_series, with_model=False)
    directory.mkdir(exist_ok=True)
    for kind in kinds:
        for file_content in encode_dicom_files(content, kind):
            (directory / f"{kind}-{len(list(directory.iterdir()))}.dcm").write_bytes(file_content)
