"""Color lookup tables, used both on screen and in exported images."""

from functools import cache

import cv2
import numpy as np

_OPENCV_COLORMAPS = {"heat": cv2.COLORMAP_TURBO, "glcm": cv2.COLORMAP_VIRIDIS, "dwt": cv2.COLORMAP_MAGMA}
HEATMAP_OPACITY = 0.55


@cache
def get_color_table(name: str) -> np.ndarray:
    """Return the colormap `name` as 256 opaque BGRA colors.

    "signed" is a diverging colormap with a dark center. Any name without a colormap gives grayscale.
    """
    ramp = np.arange(256, dtype=np.uint8)[:, None]
    if name in _OPENCV_COLORMAPS:
        colors = cv2.applyColorMap(ramp, _OPENCV_COLORMAPS[name])[:, 0]
    elif name == "signed":
        colors = np.abs(ramp - 127.5) / 127.5 * np.where(ramp < 128, (255, 190, 90), (70, 170, 255))
    else:
        colors = ramp.repeat(3, 1)
    return np.column_stack([colors, np.full(256, 255)]).astype(np.uint8)


def create_heatmap_color_table(opacity: float = HEATMAP_OPACITY) -> np.ndarray:
    """Return the heatmap's colors with premultiplied alpha, which rises to `opacity`.

    Values under 12% of the range are transparent, so a slice with low saliency is displayed unchanged.
    """
    alpha = opacity * np.clip((np.arange(256) / 255 - 0.12) / 0.4, 0, 1)[:, None]
    return (get_color_table("heat") * alpha).astype(np.uint8)
