"""Segmentations that accompany a series: RT Structure Sets, DICOM Segmentations and label maps."""
