"""Window width and level: the presets, and the mapping from pixel values to display brightness."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Window:
    """A mapping from pixel values to display brightness (PS3.3 C.11.2). The field names are stored keys."""

    width: float
    level: float
    name: str = ""
    curve: tuple[float, ...] = field(default=(0.0, 1.0), repr=False)
    """Brightness at uniform steps over `width`. A VOI LUT or sigmoid is stored here, so that it stays adjustable."""

    @property
    def is_linear(self) -> bool:
        return len(self.curve) == 2

    def compute_brightness(self, values: np.ndarray) -> np.ndarray:
        """Return the brightness of `values`, from 0 (black) to 1 (white)."""
        fraction = (values.astype(np.float32) - np.float32(self.level)) / np.float32(self.width) + 0.5
        if self.is_linear:
            return np.clip(fraction, 0, 1, out=fraction)
        return np.interp(fraction, np.linspace(0, 1, len(self.curve)), self.curve)

    def to_uint8(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as 8-bit grayscale. Integers of up to 16 bits use a LUT, which is several times faster."""
        if values.size > 2**18 and len(values) > 1:  # The 64-bit LUT indices of a chunk fit in the CPU cache.
            return np.concatenate([self.to_uint8(chunk) for chunk in np.array_split(values, 2 + values.size // 2**17)])
        if values.dtype == np.int16:
            return self._signed_lut.take(values.view(np.uint16))
        if values.dtype.kind == "u" and values.itemsize <= 2:
            return self._unsigned_lut.take(values)
        return self._compute_uint8(values)

    def _compute_uint8(self, values: np.ndarray) -> np.ndarray:
        return (self.compute_brightness(values) * 255 + 0.5).astype(np.uint8)

    @cached_property
    def _signed_lut(self) -> np.ndarray:
        return self._compute_uint8(np.arange(65536, dtype=np.uint16).view(np.int16))

    @cached_property
    def _unsigned_lut(self) -> np.ndarray:
        return self._compute_uint8(np.arange(65536))

    def invert_around(self, pivot: float) -> Window:
        """Return the window that displays `pivot - value` as the negative of what this one displays for `value`."""
        return replace(self, level=pivot - self.level, curve=tuple(1 - y for y in self.curve[::-1]))

    @classmethod
    def from_range(cls, minimum: float, maximum: float, name: str = "") -> Window:
        """Return the linear window from `minimum` to `maximum`."""
        return cls(float(maximum - minimum) or 1.0, float(maximum + minimum) / 2, name)


LUNG_WINDOW = Window(1500, -600, "Lung")
MEDIASTINUM_WINDOW = Window(400, 40, "Mediastinum")
WINDOW_PRESETS = (LUNG_WINDOW, MEDIASTINUM_WINDOW, Window(2000, 350, "Bone"))
