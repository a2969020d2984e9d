"""Labeled datasets: discovering, validating, grouping and splitting cases."""
