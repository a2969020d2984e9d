"""The state of the app and its background workers, without Qt."""
