"""`ctviewer features`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from ctviewer.analysis.features import FEATURE_DESCRIPTIONS, compute_radiomic_features, format_extraction_settings
from ctviewer.analysis.lungs import LUNGS
from ctviewer.cli.inputs import read_each_series, serialize_skipped_files
from ctviewer.cli.options import add_csv_option, add_json_option, add_paths_argument, parse_positive_number
from ctviewer.cli.output import print_message, print_result
from ctviewer.errors import InputError
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series
from ctviewer.readers.discovery import ScanResult, scan_paths
from ctviewer.readers.segmentations.label_maps import LabelMap
from ctviewer.readers.volumes.reader import VolumeReader
from ctviewer.storage import validate_output_path, write_csv


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_paths_argument(parser)
    parser.add_argument("--mask", type=Path, metavar="FILE", help="a label map, RTSTRUCT or SEG (default: each lung)")
    parser.add_argument(
        "--bin-width", type=parse_positive_number, default=25, metavar="W", help="intensity bin width (default: 25)"
    )
    add_csv_option(parser)
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Print the texture features of each region of `arguments.mask` or, without a mask, of each lung."""
    if arguments.csv:
        validate_output_path(arguments.csv, arguments.overwrite, [*arguments.paths, *filter(None, [arguments.mask])])
    scan_result = scan_paths(arguments.paths)
    settings = format_extraction_settings(arguments.bin_width)
    regions = _read_mask_regions(scan_result, arguments.mask) if arguments.mask else _segment_lungs(scan_result)
    rows = [
        (series.source, name, compute_radiomic_features(series, region, arguments.bin_width))
        for series, name, region in regions
        if region.mask.size
    ]
    if not rows:
        raise InputError("There is no region to measure.")
    if arguments.csv:
        csv_rows = ([source, name, *features.values(), settings] for source, name, features in rows)
        write_csv(arguments.csv, [["source", "region", *FEATURE_DESCRIPTIONS, "settings"], *csv_rows])
    lines = [settings]
    for source, name, features in rows:
        lines.append(f"{source}, {name}")
        lines += [f"  {key}: {value:.5g}" for key, value in features.items() if value is not None]
    result = {
        "settings": settings,
        "regions": [{"source": source, "region": name, "features": features} for source, name, features in rows],
        "skipped": serialize_skipped_files(scan_result),
    }
    print_result(arguments, result, lines)


def _segment_lungs(scan_result: ScanResult) -> Iterator[tuple[Series, str, CroppedMask]]:
    """Yield the name and mask of each lung of each CT in `scan_result`, from the bundled model."""
    from ctviewer.inference.models.repository import get_default_model
    from ctviewer.inference.pipeline import Pipeline

    pipeline = Pipeline.from_model(get_default_model("ct"))
    for _, series in read_each_series(scan_result):
        result = pipeline.analyze_series(series) if series.header.hounsfield else None
        if result and (lungs := result.segmentations.get(LUNGS)):
            for segment in lungs.segments:
                if not segment.description.is_abnormal:
                    yield series, segment.title.lower(), segment.compute_mask()
        else:
            reason = result.reason if result else "It is not a CT in HU."
            print_message(f"No lungs in {series.source}. {reason}")


def _read_mask_regions(scan_result: ScanResult, mask_path: Path) -> Iterator[tuple[Series, str, CroppedMask]]:
    """Yield the name and mask of each segment in `mask_path`, for each series of `scan_result` that it overlaps."""
    mask_scan_result = scan_paths([mask_path])
    label_maps = [LabelMap(source) for source in mask_scan_result.sources if isinstance(source, VolumeReader)]
    mask_files = [*mask_scan_result.dicom_segmentation_files, *label_maps]
    if len(mask_files) != 1:
        raise InputError(f"--mask {mask_path} is not one NIfTI, NRRD, RTSTRUCT or SEG file.")
    (mask_file,) = mask_files
    scan_result.sources = [
        source
        for source in scan_result.sources
        if Path(source.header.source).resolve() != mask_path.resolve() and mask_file.score_match(source.header)
    ]
    if not scan_result.sources:
        raise InputError(f"--mask {mask_path} does not lie on any of the input series.")
    for _, series in read_each_series(scan_result):
        for segment in mask_file.read_segments(series.header, scan_result.skipped):
            yield series, segment.title, segment.compute_mask()
