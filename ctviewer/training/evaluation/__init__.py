"""Calibrating a model, and computing its metrics on labeled cases."""
