"""Results as new series of the source's study."""
