"""The result of analyzing a series, its parts, and its summary. No module here imports torch or a backend."""
