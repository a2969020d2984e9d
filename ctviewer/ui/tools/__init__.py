"""The mouse tools of a viewport."""
