"""The text in the corners of a pane."""

from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.series import DicomMetadata, format_date
from ctviewer.imaging.windows import Window
from ctviewer.ui.viewports.layers import Scene
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def _join_lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def format_patient(details: DicomMetadata, is_patient_hidden: bool) -> str:
    """Return the patient's name, ID, birth date and sex, unless `is_patient_hidden` is True."""
    if is_patient_hidden:
        return "Patient details hidden" if any(details.patient) else ""
    id_text = f"ID {details.patient_id}" if details.patient_id else ""
    birth_text = f"Born {format_date(details.birth_date)}" if details.birth_date else ""
    return _join_lines(details.patient_name, id_text, f"{birth_text}  {details.sex}".strip())


def format_study(details: DicomMetadata, is_patient_hidden: bool) -> str:
    """Return the series description, after the study time and accession number unless `is_patient_hidden` is True."""
    if is_patient_hidden:
        return details.description
    accession_text = f"Acc. {details.accession}" if details.accession else ""
    return _join_lines(details.study_datetime, accession_text, details.description)


def format_position(view_model: SeriesViewModel, axis: int) -> str:
    """Return the slab and the position along `axis`, and for an acquired slice its instance number and location."""
    header = view_model.series.header
    cursor = view_model.cursor
    position_count = cursor.get_position_count(axis)
    index_text = ""
    if position_count > 1:
        directions = cursor.get_reformat(axis).directions
        plane_name = directions.plane.capitalize() if directions else "Slice"
        index_text = f"{plane_name} {cursor.get_display_index(axis, cursor.position[axis]) + 1}/{position_count}"
    location_text = ""
    if axis == SLICE and (position_count > 1 or header.geometry):
        instance_number = header.instance_numbers[cursor.slice_index] if header.instance_numbers else None
        if instance_number is not None:
            location_text = f"Im {instance_number}"
        if header.geometry and header.pixel_mm:
            patient_axis = abs(header.geometry.normal).argmax()
            location_mm = header.geometry.positions_mm[cursor.slice_index, patient_axis]
            location_text += f"  {'xyz'[patient_axis]} {location_mm:.1f} mm"
    slab_text = view_model.display.slab.title if cursor.volume else ""
    return _join_lines(slab_text, index_text, location_text.strip())


def format_display(view_model: SeriesViewModel, axis: int, scene: Scene, window: Window) -> str:
    """Return the value under the pointer, any mirroring or inversion, and the width and level of `window`."""
    pointer = view_model.cursor.pointer
    value_text = ""
    if pointer and pointer[0] == axis:
        value_text = scene.format_value(*pointer[1]) or view_model.cursor.format_value(*pointer)
    orientation = view_model.display.cameras[axis].orientation
    is_mirrored = orientation.transpose ^ orientation.flip_rows ^ orientation.flip_columns
    format_spec = ".0f" if window.width >= 20 else ".3g"
    return _join_lines(
        value_text,
        "Mirrored" if is_mirrored else "",
        "Inverted" if view_model.display.is_inverted else "",
        f"W {window.width:{format_spec}}  L {window.level:{format_spec}}",
    )
