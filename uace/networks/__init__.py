"""Classifiers, encoders, image decoding, and the cache of their outputs."""
