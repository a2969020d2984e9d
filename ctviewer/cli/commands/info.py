"""`ctviewer info`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ctviewer.cli.inputs import format_skipped_files, serialize_skipped_files
from ctviewer.cli.options import add_each_option, add_json_option, add_paths_argument
from ctviewer.cli.output import print_result
from ctviewer.imaging.series import SeriesHeader
from ctviewer.readers.discovery import scan_paths

_SegmentVolumes = list[tuple[str, float | None]]
"""The name of each segment, and its volume in mL if the series has a voxel size."""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_paths_argument(parser)
    add_each_option(parser)
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Read and list every series at `arguments.paths`."""
    scan_result = scan_paths(arguments.paths, arguments.each)
    segmentation_files = scan_result.match_segmentations().segmentation_files
    json_series = []
    lines: list[str] = []
    try:
        for source, series in scan_result.read_all():
            header = series.header
            segment_volumes = [
                (segment.title, segment.compute_mask().compute_volume_ml(header))
                for file in segmentation_files.get(source, ())
                for segment in file.read_segments(header, scan_result.skipped)
            ]
            json_series.append(_serialize_series(header, segment_volumes))
            lines += _format_series(header, segment_volumes)
    finally:
        if json_series or arguments.json:
            result = {"series": json_series, "skipped": serialize_skipped_files(scan_result)}
            print_result(arguments, result, lines + format_skipped_files(scan_result))


def _serialize_series(header: SeriesHeader, segment_volumes: _SegmentVolumes) -> dict:
    return {
        "source": header.source,
        "modality": header.modality,
        "description": header.metadata.description,
        "shape": header.shape,
        "spacing_mm": header.spacing_mm,
        "at_detector": header.at_detector,
        "plane": header.plane,
        "hounsfield": header.hounsfield,
        "decoder": header.decoder,
        "warnings": header.warnings,
        "outlines": [{"name": name, "volume_ml": volume_ml} for name, volume_ml in segment_volumes],
    }


def _format_series(header: SeriesHeader, segment_volumes: _SegmentVolumes) -> Iterator[str]:
    shape = " x ".join(map(str, header.shape))
    spacing = " x ".join(f"{step_mm:.3g}" for step_mm in header.spacing_mm or () if step_mm)
    properties = (header.modality, shape, f"{spacing} mm" if spacing else "", header.metadata.description)
    yield f"{header.source}: {', '.join(filter(None, properties))}"
    for warning in header.warnings:
        yield f"  {warning}"
    for name, volume_ml in segment_volumes:
        yield f"  Segment {name}, {volume_ml:,.1f} mL" if volume_ml else f"  Segment {name}"
