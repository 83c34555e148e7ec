"""The studies behind `docs/evidence.md`: `python -m benchmarks`."""
