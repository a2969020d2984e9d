"""The model's key images: a slice in display orientation with its heatmap, and no patient identifier."""

import cv2
import numpy as np

from ctviewer.analysis.colormaps import create_heatmap_color_table, get_color_table
from ctviewer.analysis.measurements import locate_plane
from ctviewer.analysis.reformat import SLICE
from ctviewer.analysis.resampling import resample_map, resize_image
from ctviewer.export.content import ReportContent
from ctviewer.export.drawing import IMAGE_SIZE_PX, add_frame, compute_image_shape, draw_polylines, draw_text
from ctviewer.imaging.cropped_mask import Color
from ctviewer.imaging.orientation import DirectionCosines, OrientationTransform
from ctviewer.imaging.series import SeriesHeader
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.inference.models.card import SALIENCY_METHODS


def get_display_orientation(header: SeriesHeader) -> tuple[OrientationTransform, DirectionCosines | None]:
    """Return the display transform and its directions. Radiographs stay as stored: their markers are burned in."""
    transform = header.canonical_transform if header.geometry else OrientationTransform()
    return transform, header.directions.apply_transform(transform) if header.directions else None


def _draw_contours(image: np.ndarray, mask: SpatialMap, slice_shape: tuple[int, ...], color: Color) -> None:
    """Draw the border of `mask` in the RGB `color` on the BGR `image`, which shows a slice of `slice_shape`."""
    slice_mask = np.zeros(slice_shape, np.uint8)
    region = mask.box.crop_image(slice_mask)
    region[:] = resize_image(mask.values * np.uint8(255), *region.shape)
    contours = cv2.findContours(
        resize_image(slice_mask, *image.shape[:2]) >> 7, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )[0]
    cv2.drawContours(image, contours, -1, color[::-1], 1, cv2.LINE_AA)


def render_key_image(content: ReportContent, index: int, class_name: str | None = None) -> np.ndarray:
    """Return slice `index` with the heatmap and the marks of `class_name`, as RGB with square pixels and captions."""
    series = content.series
    result = content.result
    gray_slice = series.get_windowed_slice(index)
    shape = compute_image_shape(gray_slice.shape, series.header.pixel_shape).tolist()
    image = np.ascontiguousarray(resize_image(series.render_rgb(index, series.window), *shape)[..., ::-1])
    heatmap = result.get_heatmap(series, index, content.saliency_method, class_name)
    name = class_name or ""
    title = ""
    maximum = 1
    if heatmap and result.card and result.card.logit_names:
        name = result.card.logit_names[result.get_logit_index(class_name)]
        title = result.card.get_heatmap_title(name)
        if name in result.findings:
            title += f": {result.findings[name].status_text}"
        maximum = result.card.get_heatmap_maximum(name, content.saliency_method)
        intensities = resample_map(heatmap, shape, BoundingBox.from_shape(gray_slice.shape)).clip(0, 1)
        colors = create_heatmap_color_table()[(intensities * 255).astype(np.uint8)]
        image = (image * (1 - colors[..., 3:] / np.float32(255)) + colors[..., :3]).astype(np.uint8)
    scale = np.divide(shape, gray_slice.shape)[::-1]
    if content.ratio_annotation:
        draw_polylines(image, content.ratio_annotation.polylines, scale)
    for segment in result.segments:
        is_outlined = segment.description.is_abnormal and segment.description.name not in result.marks
        if is_outlined and (mask := segment.get_slice(index, gray_slice.shape)):
            _draw_contours(image, mask, gray_slice.shape, segment.color)
    if marks := result.marks.get(name):
        polygons = [mark.polygon for mark in marks if mark.slice_index == index]
        color = result.segmentations[name].descriptions[0].color
        draw_polylines(image, polygons, scale, color=color[::-1], is_closed=True)
    transform, directions = get_display_orientation(series.header)
    image = np.ascontiguousarray(transform.apply(image.transpose(2, 0, 1)).transpose(1, 2, 0))
    image = add_frame(image, directions, series.window, series.header.lossy)
    bottom = len(image) - 9
    draw_text(image, locate_plane(series, SLICE, index).text or ("" if heatmap else "Image"), 8, 21)
    if heatmap:
        draw_text(
            image,
            title.encode("ascii", "ignore").decode()[: 20 if len(series) > 1 else 40],
            248 if len(series) > 1 else 8,
            21,
        )
        image[-22:-9, -174:-46] = get_color_table("heat")[::2, :3]
        draw_text(
            image, f"{SALIENCY_METHODS[content.saliency_method]}  0", IMAGE_SIZE_PX - 180, bottom, align_right=True
        )
        draw_text(image, str(maximum), IMAGE_SIZE_PX - 42, bottom)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
