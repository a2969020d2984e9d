"""The state of the training wizard."""
