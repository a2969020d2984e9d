"""Distinguishes color images from grayscale stored as RGB, and a color overlay from a uniform tint."""

import numpy as np


def compute_luminance(rgb: np.ndarray) -> np.ndarray:
    """Return the Rec. 601 luma of `rgb` in the same dtype, which matches other programs' grayscale conversion."""
    weights = np.array([0.299, 0.587, 0.114], np.float32)
    luminance = rgb[..., :3] @ weights
    return np.rint(luminance).astype(rgb.dtype)


def _sample_pixels(rgb: np.ndarray) -> np.ndarray:
    """Return an (n, 3) subsample of `rgb`, scaled to the range 0 to 1."""
    stride = max(rgb.shape) // 200 + 1
    return rgb[::stride, ::stride, :3].reshape(-1, 3) / np.float32(255 if rgb.itemsize == 1 else max(rgb.max(), 1))


def get_rgb_if_colored(rgb: np.ndarray) -> np.ndarray | None:
    """Return the first three channels of `rgb`, or None if they differ only by compression noise."""
    red, green, blue = _sample_pixels(rgb).T
    colored_fraction = (np.abs(red - green) + np.abs(blue - green) > 0.06).mean()
    return rgb[..., :3] if colored_fraction > 0.0003 else None


def has_color_overlay(rgb: np.ndarray) -> bool:
    """Return whether over 1% of `rgb` has a color that a uniform tint does not explain, as under a heatmap.

    The blue base of X-ray film is a uniform tint, and an arrow or a line of text covers less than 1%.
    """
    colors = _sample_pixels(rgb)
    design_matrix = np.column_stack([colors.mean(1), np.ones(len(colors))])
    fitted_colors = design_matrix @ np.linalg.lstsq(design_matrix, colors)[0]
    return bool((np.ptp(colors - fitted_colors, axis=1) > 0.18).mean() > 0.01)
