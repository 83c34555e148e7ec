"""Readers that need no torch. The API refuses with them, and the pipeline reads with them."""
