"""One module for each task. A module placed here is imported and registered automatically."""
