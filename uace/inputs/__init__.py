"""Readers of input files that need no torch. The API checks uploads with them, and the pipeline reads with them."""
