"""The type of a nodule, its solid part and its calcification, from the densities inside its mask.

Solid and subsolid nodules are separated by a logistic regression, which `tools/evaluate_nodule_types.py` fits.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series

NoduleType = Literal["solid", "part-solid", "non-solid"]

SOLID_WEIGHTS = (-2.94, 10.54, 10.34, 3.38, -12.07)
"""The coefficients of `DensityPatch.compute_solid_features`."""
SOLID_INTERCEPT = -7.15
MIN_CALCIFIED_HU = 250
"""The threshold of `DensityPatch.peak_hu`."""

_SMOOTHING_MM = 0.5
_MAX_PATCH_SIZE = 48
"""A mask with more voxels along an axis is subsampled."""
_SURROUNDING_VOXELS = (1, 3, 3)
MIN_SOLID_HU = -300
_LUNG_RANGE_HU = (-1000, -700)
MAX_AERATED_HU = -450
_MIN_AERATED_FRACTION = 0.03
_MIN_CONTRAST_HU = 80
"""A voxel that is not this much denser than the surrounding lung is a cavity, or lung inside a generous mask."""
_MIN_SOLID_RADIUS_MM = 1.3
_MAX_VESSEL_RADIUS_MM = 2.5
_MIN_VESSEL_ELONGATION = 2.8
_MIN_CORE_AREA_MM2 = 20
_BLUR_MM = 1.1
_MIN_RIM_FRACTION = 0.25
"""A dense core with this much ground glass around it is part-solid, however large it is."""
_IN_PLANE = np.ones((1, 3, 3), bool)


@dataclass(frozen=True, eq=False)
class Composition:
    """What a lesion consists of."""

    nodule_type: NoduleType
    is_calcified: bool
    solid_part: CroppedMask | None
    """Only for a part-solid lesion."""
    touches_lung: bool


class DensityPatch:
    """The smoothed densities in and around the non-empty `region` of a CT `series`."""

    def __init__(self, region: CroppedMask, series: Series) -> None:
        from scipy import ndimage

        self._region = region
        self._strides = -(-np.array(region.mask.shape) // _MAX_PATCH_SIZE)
        if not region.mask[tuple(slice(None, None, stride) for stride in self._strides)].any():
            self._strides[:] = 1
        mask = region.mask[tuple(slice(None, None, stride) for stride in self._strides)]
        padded_shape = [size + 2 * margin for size, margin in zip(mask.shape, _SURROUNDING_VOXELS, strict=True)]
        self.mask = np.zeros(padded_shape, bool)
        self._mask_box = CroppedMask(_SURROUNDING_VOXELS, mask).box
        self.mask[self._mask_box] = mask
        indices = [
            (start + (np.arange(count) - margin) * stride).clip(0, size - 1)
            for start, count, margin, stride, size in zip(
                region.origin, self.mask.shape, _SURROUNDING_VOXELS, self._strides, series.pixels.shape, strict=True
            )
        ]
        geometry = series.header.geometry
        self.slice_step_mm = (geometry.step_mm if geometry else None) or 1.0
        self.spacing_mm = np.array([self.slice_step_mm, *series.header.pixel_shape]) * self._strides
        values_hu = series.pixels[np.ix_(*indices)].astype(np.float32).clip(-1000, 1500)
        self.values_hu = ndimage.gaussian_filter(values_hu, _SMOOTHING_MM / self.spacing_mm[1:], axes=(1, 2))
        self.surrounding_hu = self.values_hu[ndimage.binary_dilation(self.mask, _IN_PLANE, 2) & ~self.mask]
        self.lung_hu = float(np.clip(np.percentile(self.surrounding_hu, 25), *_LUNG_RANGE_HU))
        tissue = self.mask & (self.values_hu > self.lung_hu + _MIN_CONTRAST_HU)
        self.tissue = tissue if tissue.any() else self.mask
        """The lesion without its cavities."""

    @property
    def peak_hu(self) -> float:
        """The 90th percentile of the lesion's density."""
        return float(np.percentile(self.values_hu[self.tissue], 90))

    def compute_solid_features(self) -> np.ndarray:
        """Return the ground-glass fraction, the upper quartile, two measures of partial volume, and the lung's density.

        A voxel beside a solid one is not ground glass. Densities are in 1000 HU.
        """
        from scipy.ndimage import binary_dilation

        is_near_solid = binary_dilation(self.values_hu > MIN_SOLID_HU)
        area_mm2 = np.count_nonzero(self.tissue, (1, 2)).max() * self.spacing_mm[1:].prod()
        diameter_mm = np.sqrt(4 / np.pi * area_mm2)
        return np.array(
            [
                1 - is_near_solid[self.tissue].mean(),
                min(np.percentile(self.values_hu[self.tissue], 75), 50) / 1000,
                1 / diameter_mm,
                self.slice_step_mm / diameter_mm,
                self.lung_hu / 1000,
            ]
        )

    def compute_rim_fraction(self) -> float:
        """Return the fraction of the lesion's widest slice that is ground glass beyond the blur of a solid core."""
        from scipy.ndimage import distance_transform_edt

        index = np.count_nonzero(self.tissue, (1, 2)).argmax()
        is_solid = self.values_hu[index] > MIN_SOLID_HU
        if np.count_nonzero(is_solid & self.tissue[index]) * self.spacing_mm[1:].prod() < _MIN_CORE_AREA_MM2:
            return 0.0
        distances_mm = distance_transform_edt(~is_solid, self.spacing_mm[1:])
        return float(np.mean(distances_mm[self.tissue[index]] > _BLUR_MM))

    def _is_vessel(self, component: np.ndarray, radius_mm: float) -> bool:
        extents_mm = np.ptp(np.argwhere(component), axis=0) * self.spacing_mm
        return bool(
            radius_mm < _MAX_VESSEL_RADIUS_MM and np.linalg.norm(extents_mm) > _MIN_VESSEL_ELONGATION * 2 * radius_mm
        )

    def find_solid_part(self) -> CroppedMask | None:
        """Return the thickest solid component that is not a vessel, without attached vessels, if there is one."""
        from scipy import ndimage

        solid = self.mask & (self.values_hu > MIN_SOLID_HU)
        if not solid.any():
            return None
        depths_mm = ndimage.distance_transform_edt(solid, self.spacing_mm)
        opening_radius_mm = max(_MIN_SOLID_RADIUS_MM, 0.6 * depths_mm.max())
        cores, core_count = ndimage.label(depths_mm > opening_radius_mm, np.ones((3, 3, 3)))
        radii_mm = ndimage.maximum(depths_mm, cores, np.arange(1, core_count + 1)) if core_count else []
        for index in np.argsort(radii_mm)[::-1]:
            distances_mm = ndimage.distance_transform_edt(cores != index + 1, self.spacing_mm)
            component = solid & (distances_mm <= opening_radius_mm + self.spacing_mm[1:].max())
            if not self._is_vessel(component, radii_mm[index]):
                return self._restore_grid(component)
        return None

    def _restore_grid(self, mask: np.ndarray) -> CroppedMask:
        """Return `mask`, which has the shape of the patch, on the voxel grid of the series."""
        region = self._region
        indices = [np.arange(size) // stride for size, stride in zip(region.mask.shape, self._strides, strict=True)]
        return CroppedMask.from_mask(mask[self._mask_box][np.ix_(*indices)], region.origin)


def analyze_composition(region: CroppedMask, series: Series) -> Composition:
    """Return the composition of the non-empty `region` of the CT `series`."""
    patch = DensityPatch(region, series)
    is_solid = patch.compute_solid_features() @ SOLID_WEIGHTS + SOLID_INTERCEPT > 0
    solid_part = patch.find_solid_part() if not is_solid or patch.compute_rim_fraction() > _MIN_RIM_FRACTION else None
    uniform_type: NoduleType = "solid" if is_solid else "non-solid"
    return Composition(
        "part-solid" if solid_part else uniform_type,
        patch.peak_hu > MIN_CALCIFIED_HU,
        solid_part,
        bool(np.mean(patch.surrounding_hu < MAX_AERATED_HU) >= _MIN_AERATED_FRACTION),
    )
