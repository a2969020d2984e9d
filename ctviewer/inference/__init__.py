"""Models, backends, preprocessing, the tasks that a study runs, and their result."""
