"""The valid values of the GLCM and DWT options. Model cards and training settings import them without OpenCV."""

from typing import Literal

GlcmFeatureName = Literal["contrast", "homogeneity", "energy", "correlation", "entropy"]
GlcmLevelCount = Literal[4, 8, 12, 16]
Wavelet = Literal["haar", "sym2", "dmey"]
Subband = Literal["approximation", "detail", "horizontal", "vertical", "diagonal"]
