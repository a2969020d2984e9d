"""The panels to the right of the images."""
