"""NIfTI, NRRD, MetaImage and other volume files."""
