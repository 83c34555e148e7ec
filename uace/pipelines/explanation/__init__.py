"""The stages of an explanation. `pipeline.py` runs them in order."""
