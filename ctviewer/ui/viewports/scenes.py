"""Builds the scene that each type of pane displays for a series."""

from typing import Literal

import cv2
import numpy as np
from PySide6.QtGui import QColor, QPainterPath

from ctviewer.analysis import dwt, glcm
from ctviewer.analysis.annotations import get_corrections
from ctviewer.analysis.colormaps import get_color_table
from ctviewer.analysis.hu_ranges import compute_range_map
from ctviewer.analysis.reformat import SLICE
from ctviewer.analysis.resampling import downscale_image, resize_image
from ctviewer.imaging.segmentation import select_labels
from ctviewer.imaging.spatial_map import BoundingBox, SpatialMap
from ctviewer.imaging.windows import Window
from ctviewer.readers.color import compute_luminance
from ctviewer.ui import theme
from ctviewer.ui.viewports.layers import (
    ColorBar,
    Inset,
    Layer,
    Scene,
    create_colormap_layer,
    create_contour_path,
    create_gray_image,
    create_heatmap_layer,
    create_indexed_image,
    create_lung_masked_layer,
    create_rgb_image,
)
from ctviewer.ui.viewports.nodule_painter import create_saliency_layers
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel

Content = Literal["image", "second", "body", "glcm", "dwt"]
_MAX_UNCROPPED_PIXEL_COUNT = 1536**2
"""Of a larger image, only the visible region is windowed."""
_LUNG_RANGE_FRACTION = 0.5
"""GLCM contrast and wavelet detail in the lungs reach about this fraction of their values at the skin."""
_RADIOGRAPH_CONTRAST_FRACTION = 0.25
"""A radiograph has no sharp edges, so its GLCM contrast spans this fraction of the full range."""
_SLICES_PER_REFORMAT_UPDATE = 32
_MAX_INSET_SIZE_PX = 256


def _has_no_lungs(view_model: SeriesViewModel) -> bool:
    return view_model.analysis.result is not None and view_model.layers.lung_segmentation is None


def _is_editing_segmentation(view_model: SeriesViewModel) -> bool:
    selected_item = view_model.annotations.selected_item
    return bool(selected_item and selected_item.correction)


def _create_gray_layer(windowed: SpatialMap) -> Layer:
    return Layer(create_gray_image(windowed.values), windowed.box)


class SceneBuilder:
    """Builds scenes of the type `content`, and caches the last one until one of its inputs changes."""

    def __init__(self, session: Session, content: Content) -> None:
        self._session = session
        self._content = content
        self.clear()

    def clear(self) -> None:
        """Release the cached scene and image."""
        self._cache_key: object = None
        self._scene = Scene()
        self._downsampled_cache: tuple[object, np.ndarray] | None = None

    def get_window(self, view_model: SeriesViewModel) -> Window:
        """Return the window of `view_model` that this pane displays."""
        return view_model.display.secondary_window if self._content == "second" else view_model.display.window

    def build_scene(self, view_model: SeriesViewModel, axis: int, scale: float, visible_box: BoundingBox) -> Scene:
        """Return the scene for the current reformat along `axis`.

        `scale` is in device pixels per reformat pixel, and `visible_box` is in reformat pixels.
        """
        values = view_model.cursor.get_reformat(axis).values
        downsampling_factor = 2 ** max(int(np.log2(1 / scale) + 0.3), 0)
        is_cropped = values.size > _MAX_UNCROPPED_PIXEL_COUNT * downsampling_factor**2
        crop_box = visible_box if is_cropped else BoundingBox.from_shape(values.shape)
        cache_key = self._get_cache_key(view_model, axis, downsampling_factor, crop_box)
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._scene = self._create_scene(view_model, axis, downsampling_factor, crop_box)
        return self._scene

    def _get_cache_key(
        self, view_model: SeriesViewModel, axis: int, downsampling_factor: int, crop_box: BoundingBox
    ) -> tuple:
        preferences = self._session.settings.preferences
        cursor = view_model.cursor
        analysis = view_model.analysis
        is_editing = _is_editing_segmentation(view_model)
        cache_key: tuple = (
            cursor.get_reformat(axis),
            view_model.image_type,
            preferences,
            get_corrections(view_model.annotations.items),
            is_editing,
            is_editing and view_model.annotations.pending_item is not None,
            analysis,
            cursor.slice_index in analysis.results
            if axis == SLICE
            else len(analysis.results) // _SLICES_PER_REFORMAT_UPDATE,
            analysis.latest_result,
            view_model.layers.heatmap_class,
            view_model.nodules.shows_saliency,
            view_model.nodules.visible_items,
            view_model.nodules.selected_index,
            self._session.viewports.is_ai_visible,
        )
        if self._content in ("glcm", "dwt") and preferences.full_image_texture:
            return cache_key
        return (
            *cache_key,
            self.get_window(view_model),
            view_model.display.is_inverted,
            cursor.get_screen_orientation(axis),
            downsampling_factor,
            crop_box,
            view_model.layers.imported_segments,
        )

    def _create_scene(
        self, view_model: SeriesViewModel, axis: int, downsampling_factor: int, crop_box: BoundingBox
    ) -> Scene:
        preferences = self._session.settings.preferences
        is_texture = self._content in ("glcm", "dwt")
        if is_texture and (preferences.full_image_texture or not preferences.use_color or _has_no_lungs(view_model)):
            return self._create_texture_scene(view_model, None)
        windowed = self._apply_window(view_model, axis, downsampling_factor, crop_box)
        if is_texture:
            return self._create_texture_scene(view_model, windowed)
        if self._content == "image":
            return self._create_image_scene(view_model, axis, windowed)
        if self._content == "body":
            return self._create_body_scene(view_model, windowed)
        return Scene([_create_gray_layer(windowed)])

    def _apply_window(
        self, view_model: SeriesViewModel, axis: int, downsampling_factor: int, crop_box: BoundingBox
    ) -> SpatialMap:
        """Return `crop_box` of the reformat as uint8. It is first downsampled by averaging, to prevent aliasing."""
        reformat = view_model.cursor.get_reformat(axis)
        cache_key = (reformat, downsampling_factor)
        if self._downsampled_cache is None or self._downsampled_cache[0] != cache_key:
            shape = [max(size // downsampling_factor, 1) for size in reformat.values.shape]
            downsampled = reformat.values if downsampling_factor == 1 else resize_image(reformat.values, *shape)
            self._downsampled_cache = cache_key, downsampled
        values = self._downsampled_cache[1]
        row_scale, column_scale = np.divide(values.shape, reformat.values.shape).tolist()
        box = crop_box.scale_coordinates(row_scale, column_scale)
        box = BoundingBox(int(box.top), int(box.left), int(np.ceil(box.bottom - 1e-6)), int(np.ceil(box.right - 1e-6)))
        gray = view_model.series.apply_window(
            box.crop_image(values), self.get_window(view_model), view_model.display.is_inverted
        )
        return SpatialMap(gray, box.scale_coordinates(1 / row_scale, 1 / column_scale))

    def _create_base_layer(self, view_model: SeriesViewModel, axis: int, windowed: SpatialMap) -> Layer:
        """Return `windowed`, or the slice with its stored colors or overlay planes if it has any."""
        display = view_model.display
        slice_index = view_model.cursor.slice_index
        slice_overlays = view_model.series.overlays.get(slice_index)
        if slice_overlays and axis == SLICE and not display.slab.mode:
            use_color = slice_overlays.colors is not None and self._session.settings.preferences.use_color
            if use_color or slice_overlays.overlay_mask is not None:
                rgb = view_model.series.render_rgb(slice_index, display.window, display.is_inverted)
                return Layer(
                    create_rgb_image(rgb) if use_color else create_gray_image(compute_luminance(rgb)),
                    BoundingBox.from_shape(rgb.shape),
                )
        return _create_gray_layer(windowed)

    def _create_image_scene(self, view_model: SeriesViewModel, axis: int, windowed: SpatialMap) -> Scene:
        preferences = self._session.settings.preferences
        is_ai_visible = self._session.viewports.is_ai_visible
        layers = view_model.layers
        scene = Scene([self._create_base_layer(view_model, axis, windowed)])
        for segment, is_visible in layers.imported_segments.items():
            if is_visible and preferences.show_contours and (labels := layers.get_labels(segment.segmentation, axis)):
                scene.contours.append((create_contour_path(labels.values, labels.box), QColor(*segment.color)))
        if preferences.use_color and is_ai_visible:
            self._add_heatmap(scene, view_model, axis)
        has_three_planes = preferences.layout == "planes" and view_model.cursor.volume is not None
        if _is_editing_segmentation(view_model) or (has_three_planes and is_ai_visible):
            scene.contours += self._get_model_contours(view_model, axis)
        return scene

    def _add_heatmap(self, scene: Scene, view_model: SeriesViewModel, axis: int) -> None:
        """The detector's map covers its nodule, so it is drawn only in the layout that also has a plain image."""
        preferences = self._session.settings.preferences
        analysis = view_model.analysis
        class_name = view_model.layers.heatmap_class
        card = analysis.model.card if analysis.model and analysis.results else None
        if view_model.nodules.shows_saliency:
            if preferences.layout == "analysis" and axis == SLICE:
                scene.bar = ColorBar("heat", 0, 1, "Nodules")
                scene.layers += create_saliency_layers(view_model, preferences.opacity)
        elif card and card.saliency_methods and class_name:
            maximum = card.get_heatmap_maximum(class_name, view_model.layers.resolve_heatmap_method(preferences.method))
            scene.bar = ColorBar("heat", 0, maximum, card.get_heatmap_title(class_name))
            if heatmap := view_model.layers.get_heatmap(axis, preferences.method):
                scene.layers.append(create_heatmap_layer(heatmap, 1, preferences.opacity))

    def _get_model_contours(self, view_model: SeriesViewModel, axis: int) -> list[tuple[QPainterPath, QColor]]:
        """Return a contour of each segmentation's anatomy and, if the AI is visible, of each abnormality."""
        if not self._session.settings.preferences.show_contours:
            return []
        contours = []
        for labels, descriptions in view_model.layers.get_model_labels(axis):
            anatomy = [description for description in descriptions if not description.is_abnormal]
            contours.append((create_contour_path(select_labels(labels.values, *anatomy), labels.box), theme.LUNGS))
            for description in descriptions:
                if description.is_abnormal and self._session.viewports.is_ai_visible:
                    path = create_contour_path(select_labels(labels.values, description), labels.box)
                    contours.append((path, QColor(*description.color)))
        return contours

    def _create_body_scene(self, view_model: SeriesViewModel, windowed: SpatialMap) -> Scene:
        preferences = self._session.settings.preferences
        layers = view_model.layers
        body = layers.texture_maps.compute_body_mask(layers.radiograph_lung_mask)
        mask = np.ascontiguousarray(body.values)
        visible_mask = windowed.box.scale_coordinates(
            mask.shape[0] / body.box.height, mask.shape[1] / body.box.width
        ).crop_image(mask)
        if not visible_mask.size:
            return Scene()
        masked = windowed.values * cv2.resize(
            visible_mask, windowed.values.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
        scene = Scene([Layer(create_gray_image(masked), windowed.box)])
        scene.contours = [
            (create_contour_path(mask, body.box), theme.ACCENT),
            *self._get_model_contours(view_model, SLICE),
        ]
        nodule = view_model.nodules.selected_item if self._session.viewports.is_ai_visible else None
        is_proposed = nodule is not None and nodule.status == "undecided" and preferences.show_contours
        if nodule and is_proposed and (section := layers.get_region_mask(nodule.lesion.region, SLICE)):
            scene.contours.append((create_contour_path(section.values, section.box, exact=True), theme.NODULE))
        if preferences.insets:
            orientation = view_model.cursor.get_screen_orientation(SLICE)
            left, top, width, height = cv2.boundingRect(masked)
            cropped = masked[top : top + height, left : left + width] if width else masked
            for caption, image in (("Mask", mask * np.uint8(255)), ("Cropped", cropped)):
                scene.insets.append(
                    Inset(create_gray_image(orientation.apply(downscale_image(image, _MAX_INSET_SIZE_PX))), caption)
                )
        shows_hu_ranges = preferences.densities and preferences.use_color and view_model.series.header.hounsfield
        if shows_hu_ranges and (lung_labels := layers.get_lung_labels()):
            range_indices = compute_range_map(
                view_model.series.get_slice(view_model.cursor.slice_index), lung_labels.values
            )
            scene.layers.append(Layer(create_indexed_image(range_indices, theme.get_hu_range_lut()), lung_labels.box))
        return scene

    def _create_texture_color_bar(self, view_model: SeriesViewModel, is_lung_only: bool) -> ColorBar:
        preferences = self._session.settings.preferences
        settings = preferences.texture
        range_fraction = _LUNG_RANGE_FRACTION if is_lung_only else 1
        if self._content == "dwt":
            low, high = dwt.get_display_range(settings.band)
            colormap_name = "signed" if low < 0 else "dwt"
            if settings.band != "approximation":
                low *= range_fraction
                high *= range_fraction
        else:
            low, high = glcm.FEATURES[settings.feature].get_display_range(settings.levels)
            colormap_name = "glcm"
            if settings.feature == "contrast":
                high *= _RADIOGRAPH_CONTRAST_FRACTION if view_model.image_type == "xray" else range_fraction
        return ColorBar(colormap_name if preferences.use_color else "grey", low, high)

    def _create_texture_scene(self, view_model: SeriesViewModel, windowed: SpatialMap | None) -> Scene:
        """Draw the texture map over `windowed` inside the lungs or, if `windowed` is None, alone and unmasked."""
        preferences = self._session.settings.preferences
        texture_maps = view_model.layers.texture_maps
        color_bar = self._create_texture_color_bar(view_model, is_lung_only=windowed is not None)
        scene = Scene([_create_gray_layer(windowed)] if windowed else [], color_bar)
        lung_labels = view_model.layers.get_lung_labels() if windowed else None
        if lung_labels or not windowed:
            if self._content == "glcm":
                scene.values = texture_maps.compute_glcm_map(
                    preferences.texture, lung_labels.values if lung_labels else None
                )
            else:
                scene.values = texture_maps.compute_dwt_map(preferences.texture)
            if lung_labels:
                scene.layers.append(create_lung_masked_layer(scene.values, color_bar, lung_labels))
            else:
                scene.layers.append(create_colormap_layer(scene.values, color_bar))
        if self._content == "glcm" and preferences.insets:
            matrix_image = create_indexed_image(
                texture_maps.render_glcm_matrices(preferences.texture), get_color_table(color_bar.colormap_name)
            )
            scene.insets = [
                Inset(matrix_image, "Matrices, log", smooth=False, bar=ColorBar(color_bar.colormap_name, 1e-5, 1))
            ]
        return scene
