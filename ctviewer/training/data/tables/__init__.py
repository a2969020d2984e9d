"""Label tables: reading their cells, mapping their columns to roles, and matching their rows to images."""
