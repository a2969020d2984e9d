"""The user's settings, and those that IT has made for the machine."""
