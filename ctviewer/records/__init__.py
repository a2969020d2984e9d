"""The one database: labels, study reports, the worklist, cached results and settings, with its migrations."""
