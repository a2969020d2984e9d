"""Image analysis on NumPy arrays: segmentation, texture, reformats, registration and measurements."""
