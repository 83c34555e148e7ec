"""Generates `docs/reference` from the descriptions in the code: `python -m tools.reference`."""
