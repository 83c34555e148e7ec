"""Probe images: decoding them, passing them through networks, and making thumbnails of them."""
