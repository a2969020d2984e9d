"""Segmentation of a nodule or a mass from one seed point, and its editing and measurement."""
