"""The study report: its stored values, and the growth and text that are derived from them."""
