"""Background work without Qt or signals: worker threads and processes, and the analysis queue."""
