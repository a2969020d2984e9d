"""The window. It draws the state in `workspace` and sends it commands."""
