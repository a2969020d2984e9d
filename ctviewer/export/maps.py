"""The maps that `export --what` writes, each on the pixel grid of its series."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ctviewer.analysis import dwt
from ctviewer.analysis.annotations import get_corrections
from ctviewer.analysis.label_volumes import get_label_volume
from ctviewer.analysis.lungs import LUNG_SEGMENTS, LUNGS
from ctviewer.analysis.opacities import flatten_opacities
from ctviewer.analysis.resampling import resample_map
from ctviewer.analysis.segmentation_edits import apply_segmentation_edits
from ctviewer.analysis.texture import SliceMaps, TextureSettings
from ctviewer.errors import InputError
from ctviewer.export.content import ReportContent
from ctviewer.export.marks import encode_mark, list_mark_export_names, select_marks
from ctviewer.export.nodules import NODULES_NOT_ASSESSED, create_nodule_labels, encode_nodule
from ctviewer.imaging.segmentation import Segmentation, select_labels
from ctviewer.imaging.series import PADDING_HU, ImageType, Series, SliceOverlays
from ctviewer.imaging.spatial_map import SpatialMap
from ctviewer.inference.active_models import NODULES
from ctviewer.inference.preprocessing import get_canonical_slice
from ctviewer.inference.radiograph_anatomy import segment_radiograph
from ctviewer.inference.results.marks import rasterize_marks
from ctviewer.inference.results.scope import format_not_assessed
from ctviewer.inference.results.series_result import SeriesResult
from ctviewer.inference.tasks.radiograph_segmentation import create_radiograph_segmentation
from ctviewer.inference.tasks.task import list_export_names
from ctviewer.parallel import map_in_threads

HEATMAP_SCALE = 1000
"""The value of a probability or a score of 1 in an exported heat map."""


@dataclass(frozen=True, eq=False)
class ExportedMap:
    """A value for each pixel of a series, to be written as a volume or an image."""

    values: np.ndarray
    padding_value: float = 0
    """The value of voxels outside the scanned volume."""
    value_range: tuple[float, float] | None = None
    """For floating-point maps: the values that map to 0 and 65535 in a PNG."""
    metadata: dict = field(default_factory=dict)
    """Measurements for the command's JSON output."""


def _stack_slice_maps(
    series: Series,
    dtype: type,
    get_slice_map: Callable[[int], SpatialMap | None],
    scale: float = 1,
    extend: bool = True,
) -> np.ndarray:
    """Return a volume of `get_slice_map(index)` for each slice, resampled and multiplied by `scale`."""
    volume: np.ndarray = np.zeros(series.pixels.shape, dtype)

    def fill_slice(index: int) -> None:
        if slice_map := get_slice_map(index):
            rows, columns = series.get_slice(index).shape
            values = resample_map(SpatialMap(slice_map.values * scale, slice_map.box), (rows, columns), extend=extend)
            volume[index, :rows, :columns] = values if dtype is np.float32 else np.rint(values, out=values)

    map_in_threads(fill_slice, range(len(series)))
    return volume


def create_image_map(series: Series) -> ExportedMap:
    """Return the pixels of `series`. A single image with a non-linear window or overlays is returned as displayed."""
    window = series.window
    overlay_mask = series.overlays.get(0, SliceOverlays()).overlay_mask
    if len(series) == 1 and overlay_mask is not None and not series.header.hounsfield:
        return ExportedMap(
            np.where(overlay_mask, 1, window.compute_brightness(series.pixels)).astype(np.float32), value_range=(0, 1)
        )
    if len(series) == 1 and not window.is_linear:
        return ExportedMap(window.compute_brightness(series.pixels), value_range=(0, 1))
    return ExportedMap(series.pixels, PADDING_HU if series.header.hounsfield else 0)


def _segment_radiograph_lungs(series: Series, index: int, image_type: ImageType | None) -> np.ndarray | None:
    if image_type != "xray":
        return None
    return segment_radiograph(get_canonical_slice(series, index)).lungs


def create_body_map(series: Series, image_type: ImageType | None, _settings: TextureSettings) -> ExportedMap:
    """Return the body mask of `series`."""
    return ExportedMap(
        _stack_slice_maps(
            series,
            np.uint8,
            lambda index: SliceMaps(series, index, image_type).compute_body_mask(
                _segment_radiograph_lungs(series, index, image_type)
            ),
        )
    )


def get_segmentations(content: ReportContent) -> dict[str, Segmentation]:
    """Return the segmentations to export. The lungs of a radiograph are segmented even if no model accepted it."""
    if content.image_type != "xray":
        return content.result.segmentations
    series = content.series
    lung_masks = [segment_radiograph(get_canonical_slice(series, index)).lungs for index in range(len(series))]
    labels = get_label_volume(create_radiograph_segmentation(series, lung_masks), series)
    if not labels.any():
        return content.result.segmentations
    labels = apply_segmentation_edits(labels, get_corrections(content.annotations))
    others = {name: segmentation for name, segmentation in content.result.segmentations.items() if name != LUNGS}
    return {LUNGS: Segmentation(labels, LUNG_SEGMENTS)} | others


def create_label_map(content: ReportContent, export_name: str) -> ExportedMap:
    """Return the segments that have `export_name`, numbered from 1. Raises InputError if there are none."""
    segmentations = get_segmentations(content)
    for segmentation in segmentations.values():
        descriptions = [item for item in segmentation.descriptions if item.export_name == export_name]
        if descriptions:
            labels = select_labels(get_label_volume(segmentation, content.series), *descriptions)
            return ExportedMap(labels, metadata=_get_lung_metadata(content).get(export_name, {}))
    if segmentations:
        raise InputError(f"No model segments {export_name} on this type of image.")
    raise InputError(content.result.reason or "No lungs were found.")


def create_nodule_map(content: ReportContent) -> ExportedMap:
    """Return the label map of the detected nodules. Raises InputError if they were not assessed."""
    if content.result.nodules is None:
        raise InputError(content.result.rejection_reason or NODULES_NOT_ASSESSED)
    nodules = content.detected_nodules
    labels = create_nodule_labels(nodules, content.series.pixels.shape)
    return ExportedMap(labels, metadata={"nodules": list(map(encode_nodule, nodules))})


def create_mark_map(content: ReportContent, export_name: str) -> ExportedMap:
    """Return the label map of the marks with `export_name`, which is empty if their finding was not detected."""
    marks = select_marks(content.result, export_name)
    shape = content.series.pixels.shape
    labels = get_label_volume(rasterize_marks(marks, shape), content.series) if marks else np.zeros(shape, np.uint8)
    metadata = {"marks": list(map(encode_mark, marks)), "note": format_not_assessed(content.result)}
    return ExportedMap(labels, metadata=metadata)


def _get_lung_metadata(content: ReportContent) -> dict[str, dict]:
    """Return the JSON values that accompany a CT's label maps, by export name."""
    if content.image_type == "xray":
        return {}
    measurements = content.lung_measurements
    densities = {
        laterality: {"volume_ml": density.volume_ml, "mean_hu": density.mean_hu, "shares": density.range_fractions}
        for laterality, density in measurements.densities.items()
    }
    missing = {"reason": measurements.reason}
    return {
        "lungs": {"lungs": densities, "acquisition": content.series.header.acquisition} if densities else missing,
        "opacities": {"measures": flatten_opacities(measurements.opacities)} if measurements.opacities else missing,
    }


def create_glcm_map(series: Series, image_type: ImageType | None, settings: TextureSettings) -> ExportedMap:
    """Return the map of the GLCM feature `settings.feature`."""
    value_ranges = {
        "contrast": (0, (settings.levels - 1) ** 2),
        "correlation": (-1, 1),
        "entropy": (0, 2 * np.log(settings.levels)),
    }
    values = _stack_slice_maps(
        series, np.float32, lambda index: SliceMaps(series, index, image_type).compute_glcm_map(settings)
    )
    return ExportedMap(values, value_range=value_ranges.get(settings.feature, (0, 1)))


def create_wavelet_map(series: Series, image_type: ImageType | None, settings: TextureSettings) -> ExportedMap:
    """Return the map of the wavelet subband `settings.band`."""
    values = _stack_slice_maps(
        series, np.float32, lambda index: SliceMaps(series, index, image_type).compute_dwt_map(settings)
    )
    return ExportedMap(values, value_range=(-512, 512) if dwt.get_display_range(settings.band)[0] < 0 else (0, 1024))


def create_heatmap(series: Series, result: SeriesResult, method: str, class_name: str | None) -> ExportedMap:
    """Return the `method` heatmap of the class or finding `class_name`, scaled by `HEATMAP_SCALE`."""
    return ExportedMap(
        _stack_slice_maps(
            series, np.uint16, lambda index: result.get_heatmap(series, index, method, class_name), HEATMAP_SCALE, False
        )
    )


TEXTURE_MAP_FACTORIES = {"body": create_body_map, "glcm": create_glcm_map, "dwt": create_wavelet_map}


def list_map_names() -> list[str]:
    """Return the values of `export --what` that write a map."""
    label_map_names = dict.fromkeys((*list_export_names(), NODULES, *list_mark_export_names()))
    return ["image", "heatmap", *label_map_names, *TEXTURE_MAP_FACTORIES]
