"""File discovery, grouping of files into series, and pixel data decoding."""
