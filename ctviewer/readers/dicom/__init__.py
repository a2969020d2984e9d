"""DICOM input: header parsing, grouping of frames into series, decoding and pixel transforms."""
