"""Edits: changing one thing in each probe image, and running the classifier on the result."""
