"""Export of results as volumes, images, tables, PDF reports and DICOM objects."""
