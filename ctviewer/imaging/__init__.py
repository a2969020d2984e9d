"""Series, geometry and windows. NumPy only."""
