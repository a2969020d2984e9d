"""Model cards and their task configurations, the model repository, and the text that accompanies results."""
