"""A finished job as JSON, CSV, HTML, NumPy arrays or a plot."""
