"""Lines, text and the frame of a key image. Images are BGR, as OpenCV draws them."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ctviewer.imaging.orientation import DirectionCosines, format_direction
from ctviewer.imaging.windows import Window

IMAGE_SIZE_PX = 768
GREEN = (135, 231, 126)
_WHITE = (230, 230, 230)
_AMBER = (77, 181, 240)
_BAND_HEIGHT_PX = 30


def compute_image_shape(shape: ArrayLike, pixel_shape: ArrayLike) -> np.ndarray:
    """Return the rows and columns that show `shape` pixels of `pixel_shape` undistorted, within `IMAGE_SIZE_PX`."""
    extent = np.asarray(shape) * np.asarray(pixel_shape)
    return np.rint(extent * IMAGE_SIZE_PX / extent.max()).clip(1).astype(int)


def draw_polylines(
    image: np.ndarray,
    polylines: Iterable[ArrayLike],
    scale: ArrayLike,
    width: int = 3,
    color: tuple = GREEN,
    is_closed: bool = False,
) -> None:
    """Draw `polylines`, multiplied by `scale`, in `color` with a black border."""
    points = [(np.asarray(polyline) * np.asarray(scale)).round().astype(np.int32) for polyline in polylines]
    for line_color, thickness in (((0, 0, 0), width + 3), (color, width)):
        cv2.polylines(image, points, is_closed, line_color, thickness, cv2.LINE_AA)


def draw_text(image: np.ndarray, text: str, x: int, y: int, color: tuple = _WHITE, align_right: bool = False) -> None:
    """Draw ASCII `text` on the baseline `y`, starting at `x` or, if `align_right`, ending there."""
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.72
    if align_right:
        x -= cv2.getTextSize(text, *font, 1)[0][0]
    cv2.putText(image, text, (x, y), *font, color, 1, cv2.LINE_AA)


def add_frame(image: np.ndarray, directions: DirectionCosines | None, window: Window, is_lossy: bool) -> np.ndarray:
    """Return `image` between two bands of text, with the orientation letters for `directions`."""
    padding = IMAGE_SIZE_PX - image.shape[1]
    image = cv2.copyMakeBorder(
        image, _BAND_HEIGHT_PX, _BAND_HEIGHT_PX, padding // 2, padding - padding // 2, cv2.BORDER_CONSTANT
    )
    draw_text(image, "RESEARCH USE ONLY", IMAGE_SIZE_PX - 8, 21, _AMBER, align_right=True)
    window_text = f"W {window.width:.0f}  L {window.level:.0f}"
    draw_text(image, f"{window_text}  LOSSY" if is_lossy else window_text, 8, len(image) - 9)
    if directions:
        draw_text(image, format_direction(-directions[0]), 8, len(image) // 2, _AMBER)
        draw_text(image, format_direction(directions[0]), IMAGE_SIZE_PX - 8, len(image) // 2, _AMBER, align_right=True)
    return image
