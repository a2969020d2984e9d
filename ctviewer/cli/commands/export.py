"""`ctviewer export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args, get_type_hints

from ctviewer.analysis.texture import TextureSettings
from ctviewer.cli.inputs import read_each_series, serialize_skipped_files
from ctviewer.cli.model_selection import create_pipeline
from ctviewer.cli.options import (
    add_each_option,
    add_json_option,
    add_modality_option,
    add_model_option,
    add_nodule_threshold_option,
    add_paths_argument,
)
from ctviewer.cli.output import print_message, print_result
from ctviewer.cli.qt import render_pdf
from ctviewer.errors import InputError
from ctviewer.export import maps
from ctviewer.export.content import ReportContent
from ctviewer.export.files import write_map
from ctviewer.export.marks import list_mark_export_names
from ctviewer.export.report import create_report_document
from ctviewer.export.results import DICOM_FORMATS, encode_dicom_files, save_results
from ctviewer.imaging.series import BURNED_IN_WARNING, Series
from ctviewer.inference.active_models import NODULES
from ctviewer.inference.models.card import SALIENCY_METHODS
from ctviewer.inference.pipeline import Pipeline
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.results.slice_result import DEFAULT_SALIENCY_METHOD
from ctviewer.inference.tasks.task import list_export_names
from ctviewer.readers.dicom.reader import read_file_headers
from ctviewer.readers.discovery import scan_paths
from ctviewer.readers.series_reader import SeriesReader
from ctviewer.reporting.study_report import StudyReport

_TYPES_WITH_HEATMAP = {"heatmap", "pdf", "sr", "sc"}
_TYPES_WITH_NODULES = {"nodules", "pdf", "sr", "sc", "seg"}
_TYPES_WITH_SOURCE_PIXELS = {"image", "pdf", "sc"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_paths_argument(parser)
    parser.add_argument("--what", required=True, metavar="W[,W]", help=f"any of {', '.join(_list_export_types())}")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the output directory")
    add_each_option(parser)
    add_model_option(parser)
    add_nodule_threshold_option(parser)
    add_modality_option(parser)
    parser.add_argument("--comment", default="", metavar="TEXT", help="the reader's impression, for pdf and sr")
    parser.add_argument(
        "--class",
        dest="class_name",
        metavar="C",
        help="the heat map's class or finding (default: the most probable abnormal class)",
    )
    parser.add_argument("--method", choices=SALIENCY_METHODS, default=DEFAULT_SALIENCY_METHOD, help="for heat maps")
    choices = {name: get_args(literal_type) for name, literal_type in get_type_hints(TextureSettings).items()}
    defaults = TextureSettings()
    parser.add_argument("--feature", choices=choices["feature"], default=defaults.feature, help="for glcm")
    parser.add_argument("--levels", type=int, choices=choices["levels"], default=defaults.levels, help="for glcm")
    parser.add_argument("--wavelet", choices=choices["wavelet"], default=defaults.wavelet, help="for dwt")
    parser.add_argument("--band", choices=choices["band"], default=defaults.band, help="for dwt")
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Write the export types in `arguments.what` for each series. Raises InputError if no file can be written."""
    export_types = _parse_export_types(arguments.what)
    pipeline = create_pipeline(arguments, detects_nodules=not _TYPES_WITH_NODULES.isdisjoint(export_types))
    scan_result = scan_paths(arguments.paths, arguments.each)
    written_files = []
    error_messages = []
    has_burned_in_text = False
    for source, series in read_each_series(scan_result):
        content = _build_content(source, series, pipeline, arguments, set(export_types))
        for export_type in export_types:
            try:
                paths, measurements = _write_export(content, export_type, arguments)
            except InputError as error:
                reason = str(error)
                error_messages.append(f"No {export_type} for {series.source}: {reason[0].lower()}{reason[1:]}")
                continue
            written_files += [
                {"source": series.source, "what": export_type, "path": str(path), "lossy": series.header.lossy}
                | measurements
                for path in paths
            ]
            has_burned_in_text |= export_type in _TYPES_WITH_SOURCE_PIXELS and series.header.burned_in
    if not written_files:
        raise InputError(error_messages[0])
    for message in error_messages:
        print_message(message)
    if has_burned_in_text:
        print_message(BURNED_IN_WARNING)
    result = {"written": written_files, "skipped": serialize_skipped_files(scan_result)}
    print_result(arguments, result, (str(file["path"]) for file in written_files))


def _list_export_types() -> tuple[str, ...]:
    return (*maps.list_map_names(), "pdf", *DICOM_FORMATS)


def _parse_export_types(text: str) -> list[str]:
    export_types = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    for export_type in export_types:
        if export_type not in _list_export_types():
            raise InputError(f"Cannot export {export_type}; --what takes {', '.join(_list_export_types())}.")
    return export_types


def _build_content(
    source: SeriesReader, series: Series, pipeline: Pipeline, arguments: Namespace, export_types: set[str]
) -> ReportContent:
    """Return the content of the exports of `series`. The model runs only if one of `export_types` needs it."""
    image_type = pipeline.get_image_type(series.header)
    headers = read_file_headers(source, series)
    result = SeriesResult()
    needs_heatmap = bool(export_types & _TYPES_WITH_HEATMAP)
    needs_findings = bool(export_types & {*list_mark_export_names(), NODULES, "seg"})
    needs_segmentation = bool(export_types & {*list_export_names()}) and image_type != "xray"
    if needs_heatmap or needs_findings or needs_segmentation:
        result = pipeline.analyze_series(series, [arguments.method] if needs_heatmap else [])
    study_report = StudyReport(impression=arguments.comment)
    return ReportContent(
        headers, series, image_type, result, arguments.method, arguments.class_name, report=study_report
    )


def _write_export(content: ReportContent, export_type: str, arguments: Namespace) -> tuple[list[Path], dict]:
    """Write `content` as `export_type`, and return the paths and the measurements for the JSON output."""
    series = content.series
    result = content.result
    if export_type not in maps.list_map_names():
        contents = (
            [render_pdf(create_report_document(content))]
            if export_type == "pdf"
            else encode_dicom_files(content, export_type)
        )
        return save_results(content, export_type, contents, arguments.out), {}
    if export_type == "heatmap":
        if not (result.model and result.included_slice_indices):
            raise InputError(result.reason)
        if content.saliency_method not in result.model.card.saliency_methods:
            raise InputError(f"The model {result.model.name} gives no {SALIENCY_METHODS[content.saliency_method]}.")
        layer = maps.create_heatmap(series, result, content.saliency_method, content.class_name)
    elif export_type in list_export_names():
        layer = maps.create_label_map(content, export_type)
    elif export_type == NODULES and content.image_type != "xray":
        layer = maps.create_nodule_map(content)
    elif export_type in list_mark_export_names():
        layer = maps.create_mark_map(content, export_type)
    elif export_type == "image":
        layer = maps.create_image_map(series)
    else:
        settings = TextureSettings(arguments.feature, arguments.levels, arguments.wavelet, arguments.band)
        layer = maps.TEXTURE_MAP_FACTORIES[export_type](series, content.image_type, settings)
    return [write_map(layer, series, arguments.out, export_type)], layer.metadata
