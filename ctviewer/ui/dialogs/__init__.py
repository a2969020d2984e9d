"""Every window but the main one and the wizard."""
