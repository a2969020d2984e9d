"""Datasets, splits, the training loop, recipes and evaluation."""
