"""From uploaded bytes to models and pictures."""
